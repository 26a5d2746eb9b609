"""Opening a model file."""

from tightknit.approximation.result import Approximation, rebuilt
from tightknit.estimators.classifier import Classifier
from tightknit.estimators.regressor import Regressor
from tightknit.model import storage
from tightknit.model.model import Model
from tightknit.model.tasks import Classification


def load(path: storage.PathOrFile) -> Classifier | Regressor | Approximation:
    """Opens what `save` wrote, in this release or an earlier one. No code from the file is run.

    Parameters
    ----------
    path : path or binary file object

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
    estimator = kind().set_params(**contents["settings"])
    estimator._model = model
    return estimator
