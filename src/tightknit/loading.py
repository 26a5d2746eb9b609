"""Opening a model file, as an estimator or as a predictor alone."""

import os
import sys
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

from tightknit.approximation.result import Approximation, rebuilt
from tightknit.encoding.text.sentences import Sentences
from tightknit.model.model import Model
from tightknit.prediction.predictor import Predictor
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.settings import settings_of
from tightknit.storage import format as storage
from tightknit.tasks.catalogue import import_tasks
from tightknit.tasks.entry import TaskEntry

if TYPE_CHECKING:
    from tightknit import Classifier, Regressor


def load(
    path: storage.PathOrFile, *, text_model: str | os.PathLike[str] | None = None
) -> "Classifier | Regressor | Approximation":
    """Open what `save` wrote, in this release or an earlier one. No code from the file is run.

    Parameters
    ----------
    path : path or binary file object
    text_model : str or path, optional
        Where the model's pretrained text encoder is now: its folder, or its name on Hugging Face.
        Without this, nothing is downloaded.

    Returns
    -------
    Classifier, Regressor or Approximation

    Examples
    --------
    >>> import io
    >>> from sklearn.datasets import load_wine
    >>> from tightknit import Classifier, load
    >>> file = io.BytesIO()
    >>> Classifier(preset="plain").fit(*load_wine(return_X_y=True)).save(file)
    >>> load(io.BytesIO(file.getvalue())).classes_.tolist()
    [0, 1, 2]
    """
    found = load_predictor(path, text_model)
    if isinstance(found, Predictor):
        return as_estimator(found) if "sklearn" in sys.modules else cast(Any, _LazyEstimator(found))
    return found


def load_predictor(
    path: storage.PathOrFile, text_model: str | os.PathLike[str] | None = None
) -> Predictor | Approximation:
    """Do as `load`, but return a model as its predictor, which does not import scikit-learn."""
    entries = import_tasks()
    contents, name = storage.read(path)
    if "approximation" in contents:
        return rebuilt(contents, name)
    model, settings = contents.get("model"), contents.get("settings")
    if not (isinstance(model, Model) and isinstance(settings, dict)):
        raise ValueError(f"{name} is a tightknit file, but it holds no model.")
    entry = entries[type(model.task)]
    if unknown := settings.keys() - settings_of(entry.settings).keys():
        lacking = f"that a {entry.public_name} lacks: {sorted(unknown)}"
        raise ValueError(f"{name} has settings {lacking}.")
    if sentences := model.encoder.block(Sentences):
        sentences.encoder.check(None if text_model is None else os.fspath(text_model))
    elif text_model:
        raise InputError(f"{option('text_model')} does not apply: {name} was trained without one.")
    predictor: Predictor = resolve_name(entry.predictor)(**settings)
    predictor._model = model
    return predictor


def entry_of(predictor: Predictor) -> TaskEntry:
    return import_tasks()[predictor._task_type]


def as_estimator(predictor: Predictor) -> Any:
    """Return an estimator with the predictor's model and settings."""
    estimator = resolve_name(entry_of(predictor).estimator)()
    vars(estimator).update(vars(predictor))
    return estimator


class _LazyEstimator:
    """A proxy for an estimator, which answers from a predictor until it is asked for more.

    Importing scikit-learn takes longer than opening a model and predicting, so `load` returns this
    to a program that has not imported it.
    """

    _target: Any

    def __init__(self, predictor: Predictor) -> None:
        vars(self)["_target"] = predictor

    def _estimator(self) -> Any:
        if not hasattr(self._target, "fit"):
            vars(self)["_target"] = as_estimator(self._target)
        return self._target

    def __getattr__(self, name: str) -> Any:
        is_known = name in vars(self._target) or hasattr(type(self._target), name)
        return getattr(self._target if is_known else self._estimator(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for `isinstance`
        return type(self._estimator())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._estimator().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self._estimator())

    def __dir__(self) -> list[str]:
        return dir(self._estimator())
