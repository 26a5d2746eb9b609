"""Opening a model file."""

import os

from tightknit.approximation.result import Approximation, rebuilt
from tightknit.encoding.text.sentences import Sentences
from tightknit.estimators.protocol import join_if_loaded
from tightknit.model.model import Model
from tightknit.model.task import Classification
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.settings import settings_of
from tightknit.storage import format as storage
from tightknit.tasks.classification.estimator import Classifier
from tightknit.tasks.regression.estimator import Regressor


def load(
    path: storage.PathOrFile, *, text_model: str | os.PathLike[str] | None = None
) -> Classifier | Regressor | Approximation:
    """Opens what `save` wrote, in this release or an earlier one. No code from the file is run.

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
    contents, name = storage.read(path)
    if "approximation" in contents:
        return rebuilt(contents, name)
    model = contents.get("model")
    if not (isinstance(model, Model) and isinstance(contents.get("settings"), dict)):
        raise ValueError(f"{name} is a tightknit file, but it holds no model.")
    kind = Classifier if isinstance(model.task, Classification) else Regressor
    if unknown := contents["settings"].keys() - settings_of(kind).keys():
        raise ValueError(f"{name} has settings that a {kind.__name__} lacks: {sorted(unknown)}.")
    join_if_loaded()
    estimator = kind(**contents["settings"])
    if sentences := model.encoder.block(Sentences):
        sentences.encoder.check(None if text_model is None else os.fspath(text_model))
    elif text_model:
        raise InputError(f"{option('text_model')} does not apply: {name} was trained without one.")
    estimator._model = model
    return estimator
