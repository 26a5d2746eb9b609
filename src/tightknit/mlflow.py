"""An MLflow flavour, which stores a model as its safetensors file and never as a pickle.

It needs the optional extra `mlflow`. MLflow itself is imported on first use.
"""

import json
import os
import sys
import tempfile
import warnings
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from tightknit.loading import load
from tightknit.prediction.fitted import FittedModel
from tightknit.runtime.checks import check_choice, require
from tightknit.runtime.version import __version__
from tightknit.tables.rules import IGNORE

__all__ = ["load_model", "log_model", "save_model"]

_FLAVOUR = "tightknit"
_FILE = "data/model.safetensors"  # MLflow copies a pyfunc's file into `data`.
_PINNED = "numba", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy"
# A served model's clients choose the method, so only those that predict are offered.
_METHODS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "predict_survival",
    "predict_median",
    "score_samples",
    "transform",
    "impute",
)


def save_model(model: Any, path: str | os.PathLike[str], **options: Any) -> None:
    """Write a fitted estimator to a folder, as an MLflow model.

    Parameters
    ----------
    model : Classifier, Regressor, SurvivalRegressor, Forecaster or Autoencoder
    path : path
        A folder that is new or empty.
    **options : dict
        Those of `mlflow.pyfunc.save_model`. The default `signature` names the model's columns and
        accepts any types, and False gives none. The default `pip_requirements` name the place
        from which tightknit was installed. An `input_example` is stored only if you give one.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> from sklearn.datasets import load_wine
    >>> from tightknit import Classifier
    >>> from tightknit.mlflow import save_model
    >>> model = Classifier(preset="plain").fit(*load_wine(return_X_y=True))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_model(model, folder)
    ...     [file.name for file in Path(folder, "data").iterdir()]
    ['model.safetensors']
    """
    mlflow = _mlflow()
    if not isinstance(model, FittedModel):
        raise TypeError(
            "The model must be one of tightknit's own estimators, such as a Classifier; "
            f"got {type(model).__name__}."
        )
    with tempfile.TemporaryDirectory() as folder:
        model.save(file := Path(folder, Path(_FILE).name))
        manifest = options.pop("mlflow_model", None) or mlflow.models.Model()
        manifest.add_flavor(_FLAVOUR, data=_FILE, tightknit_version=__version__)
        # Passed as an option, a signature would make MLflow ask for an input example.
        signature = options.pop("signature", None)
        manifest.signature = _signature(model) if signature is None else signature or None
        if options.get("pip_requirements") is None and options.get("conda_env") is None:
            extra = options.pop("extra_pip_requirements", None) or []
            extra = [f"-r {extra}"] if isinstance(extra, str) else extra
            options["pip_requirements"] = [*_requirements(model), *extra]
        mlflow.pyfunc.save_model(
            os.fspath(path), __name__, str(file), mlflow_model=manifest, **options
        )


def log_model(model: Any, name: str = "model", **options: Any) -> Any:
    """Log a fitted estimator to MLflow's tracking store, under the active run if there is one.

    Parameters
    ----------
    model : Classifier, Regressor, SurvivalRegressor, Forecaster or Autoencoder
    name : str, default="model"
    **options : dict
        Those of `save_model`, and MLflow's usual ones for logging, such as
        `registered_model_name`, `tags` and `metadata`.

    Returns
    -------
    mlflow.models.model.ModelInfo
        Its `model_uri` is what `load_model` and `mlflow.pyfunc.load_model` take.

    Examples
    --------
    >>> import mlflow
    >>> from sklearn.datasets import load_wine
    >>> from tightknit import Classifier
    >>> from tightknit.mlflow import log_model
    >>> model = Classifier(preset="plain").fit(*load_wine(return_X_y=True))
    >>> with mlflow.start_run():  # doctest: +SKIP
    ...     logged = log_model(model, registered_model_name="wine")
    """
    flavour = sys.modules[__name__]
    return _mlflow().models.Model.log(None, flavour, name=name, model=model, **options)


def load_model(
    model_uri: str | os.PathLike[str],
    dst_path: str | os.PathLike[str] | None = None,
    *,
    text_model: str | os.PathLike[str] | None = None,
) -> Any:
    """Return the estimator that `log_model` or `save_model` stored. No stored code is run.

    Parameters
    ----------
    model_uri : str or path
        A folder, or any of MLflow's URIs, such as "models:/wine/1".
    dst_path : path, optional
        An existing folder to download the model to.
    text_model : str or path, optional
        Where the model's pretrained text encoder is now, as for `tightknit.load`.

    Returns
    -------
    Classifier, Regressor, SurvivalRegressor, Forecaster or Autoencoder

    Examples
    --------
    >>> import tempfile
    >>> from sklearn.datasets import load_wine
    >>> from tightknit import Classifier
    >>> from tightknit.mlflow import load_model, save_model
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_model(Classifier(preset="plain").fit(*load_wine(return_X_y=True)), folder)
    ...     load_model(folder).classes_.tolist()
    [0, 1, 2]
    """
    mlflow, uri = _mlflow(), os.fspath(model_uri)
    folder = mlflow.artifacts.download_artifacts(uri, dst_path=dst_path and os.fspath(dst_path))
    if _FLAVOUR not in (flavours := mlflow.models.Model.load(folder).flavors):
        raise ValueError(f"{uri} was not stored by tightknit. Its flavours are {list(flavours)}.")
    return load(Path(folder, _FILE), text_model=text_model)


class _PythonFunction:
    """An estimator behind MLflow's generic `predict(data, params)`."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def get_raw_model(self) -> Any:
        return self._model

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> Any:
        params = params or {}
        offered = [name for name in _METHODS if hasattr(self._model, name)]
        method = check_choice("method", params.get("method", "predict"), offered)
        times = params.get("times", [])
        return getattr(self._model, method)(data, **({"times": times} if len(times) else {}))


def _load_pyfunc(path: str) -> _PythonFunction:
    """Open a model file for `mlflow.pyfunc.load_model`. Stored models rely on this name."""
    return _PythonFunction(load(path))


def _mlflow() -> Any:
    require("mlflow")
    import mlflow

    return mlflow


def _signature(model: FittedModel) -> Any:
    """Return a signature that names the model's columns, and leaves their types to the model.

    MLflow's own types would refuse cells that the model reads: categoricals, dates with a time
    zone, and whole numbers in a column that had a gap in training, or the reverse.
    """
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

    params = [ParamSpec("method", "string", "predict")]
    if hasattr(model, "predict_survival"):
        params.append(ParamSpec("times", "double", [], (-1,)))
    inputs = None
    if hasattr(model, "feature_names_in_"):
        kinds = model.columns_.items()
        inputs = Schema([ColSpec(AnyType(), name, kind != IGNORE) for name, kind in kinds])
    return ModelSignature(inputs, Schema([ColSpec(AnyType())]), ParamSchema(params))


def _requirements(model: FittedModel) -> list[str]:
    """Return pip's requirements for the model, with tightknit given by its URL.

    tightknit is not on PyPI, so its bare name would install whatever a stranger uploads there.
    """
    pins = [f"{name}=={metadata.version(name)}" for name in _PINNED]
    extras = "[text]" if model.settings_.get("text_model") else ""
    if url := _installed_from():
        return [f"tightknit{extras} @ {url}", *pins]
    warnings.warn(
        "The model's requirements leave tightknit out, since it is not on PyPI and where it was "
        "installed from is not recorded. To include it, give "
        f'pip_requirements=["tightknit{extras} @ URL", "pandas"].',
        stacklevel=3,
    )
    return pins


def _installed_from() -> str | None:
    """Return the URL that the installer recorded for tightknit (PEP 610), with any commit."""
    origin = {}
    with suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution("tightknit").read_text("direct_url.json") or "{}")
    url: str | None = origin.get("url")
    if checkout := origin.get("vcs_info"):
        url = f"{checkout['vcs']}+{url}@{checkout['commit_id']}"
    return f"{url}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else url
