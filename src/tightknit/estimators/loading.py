"""Opening a model file."""

import os
from pathlib import Path

from tightknit.approximation.result import Approximation, rebuilt
from tightknit.estimators.classifier import Classifier
from tightknit.estimators.regressor import Regressor
from tightknit.models import storage
from tightknit.models.model import Model
from tightknit.models.tasks import Classification


def load(path: str | os.PathLike[str]) -> Classifier | Regressor | Approximation:
    """What `save` wrote. No code from the file is run."""
    contents = storage.from_bytes(Path(path).read_bytes(), os.fspath(path))
    if "approximation" in contents:
        return rebuilt(contents, os.fspath(path))
    model = contents.get("model")
    if not (isinstance(model, Model) and isinstance(contents.get("parameters"), dict)):
        raise ValueError(f"{os.fspath(path)} is a tightknit file, but it holds no model.")
    kind = Classifier if isinstance(model.task, Classification) else Regressor
    estimator = kind().set_params(**contents["parameters"])
    estimator._model = model
    return estimator
