"""Opening a model file, as an estimator or as a predictor alone."""

import os
import sys
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tightknit.approximation.result import Approximation, rebuilt
from tightknit.encoding.text.sentences import Sentences
from tightknit.model.model import Model
from tightknit.prediction.fitted import FittedModel
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.settings import settings_of
from tightknit.storage import format as storage
from tightknit.tasks.catalogue import import_tasks
from tightknit.tasks.entry import TaskEntry

if TYPE_CHECKING:
    from tightknit import Autoencoder, Classifier, Forecaster, Regressor, SurvivalRegressor


def load(
    path: storage.PathOrFile, *, text_model: str | os.PathLike[str] | None = None
) -> "Classifier | Regressor | Forecaster | SurvivalRegressor | Autoencoder | Approximation":
    """Open what `save` wrote, in this release or an earlier one. No code from the file is run.

    Parameters
    ----------
    path : path or binary file object
    text_model : str or path, optional
        Where the model's pretrained text encoder is now: its folder, or its name on Hugging Face.
        Without this, nothing is downloaded.

    Returns
    -------
    Classifier, Regressor, Forecaster, SurvivalRegressor, Autoencoder or Approximation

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
    if isinstance(found, FittedModel):
        return as_estimator(found) if "sklearn" in sys.modules else _stand_in(found)
    return found


def load_predictor(
    path: storage.PathOrFile, text_model: str | os.PathLike[str] | None = None
) -> FittedModel | Approximation:
    """Load a saved file without importing scikit-learn.

    A model is returned as a predictor, which cannot be trained, and an approximation as itself.
    """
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
    predictor: FittedModel = resolve_name(entry.predictor)(**settings)
    predictor._model = model
    return predictor


def entry_of(predictor: FittedModel) -> TaskEntry:
    return import_tasks()[predictor._task_type]


def as_estimator(predictor: FittedModel) -> Any:
    """Return an estimator that shares the predictor's attributes, so a change reaches both."""
    estimator = object.__new__(resolve_name(entry_of(predictor).estimator))
    estimator.__dict__ = vars(predictor)
    return estimator


class _EstimatorOnDemand:
    """A mixin that makes a predictor act as its estimator, importing scikit-learn only if needed.

    Any attribute that the predictor lacks is looked up on the estimator. Importing scikit-learn
    takes longer than opening a model and predicting, so `load` returns such a predictor to a
    program that has not imported it.
    """

    def __getattr__(self: Any, name: str) -> Any:
        if hasattr(type(self), name):  # a property that has raised AttributeError
            return object.__getattribute__(self, name)
        return getattr(as_estimator(self), name)

    @property  # type: ignore[misc]
    def __class__(self: Any) -> type:  # for `isinstance`
        return type(as_estimator(self))

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return as_estimator(self).__reduce_ex__(protocol)

    def __repr__(self: Any) -> str:
        return repr(as_estimator(self))

    def __dir__(self: Any) -> list[str]:
        return dir(as_estimator(self))


def _stand_in(predictor: FittedModel) -> Any:
    doc = {"__doc__": property(lambda self: as_estimator(self).__doc__)}
    kind = type(entry_of(predictor).public_name, (_EstimatorOnDemand, type(predictor)), doc)
    stand_in: Any = object.__new__(kind)
    stand_in.__dict__ = vars(predictor)
    return stand_in
