"""Fast, accurate fully-connected neural networks for tables and feature vectors.

The names in `__all__` are public, and so are those of `tightknit.sklearn` and `tightknit.mlflow`.
Every other module is private.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tightknit.runtime.diagnostics import DataWarning as DataWarning
from tightknit.runtime.stored_names import _blank as _blank
from tightknit.runtime.version import __version__ as __version__
from tightknit.tasks import catalogue as _catalogue

if TYPE_CHECKING:
    from tightknit.approximation.result import Approximation as Approximation
    from tightknit.approximation.search import approximate as approximate
    from tightknit.files.options import Files as Files
    from tightknit.loading import load as load
    from tightknit.mathematics.minimize import Result as Result
    from tightknit.mathematics.minimize import minimize as minimize
    from tightknit.mathematics.network import Network as Network
    from tightknit.mathematics.objective import Objective as Objective
    from tightknit.precompiling import precompile as precompile
    from tightknit.serving import asgi_app as asgi_app
    from tightknit.tasks.autoencoding.estimator import Autoencoder as Autoencoder
    from tightknit.tasks.classification.estimator import Classifier as Classifier
    from tightknit.tasks.forecasting.estimator import Forecaster as Forecaster
    from tightknit.tasks.regression.estimator import Regressor as Regressor
    from tightknit.tasks.survival.estimator import SurvivalRegressor as SurvivalRegressor

# Imported on first use, so that `tightknit --help` loads neither LLVM nor scikit-learn.
_HOMES = {entry.public_name: entry.estimator for entry in _catalogue.TASKS} | {
    "Approximation": "tightknit.approximation.result:Approximation",
    "Files": "tightknit.files.options:Files",
    "Network": "tightknit.mathematics.network:Network",
    "Objective": "tightknit.mathematics.objective:Objective",
    "Result": "tightknit.mathematics.minimize:Result",
    "approximate": "tightknit.approximation.search:approximate",
    "asgi_app": "tightknit.serving:asgi_app",
    "load": "tightknit.loading:load",
    "minimize": "tightknit.mathematics.minimize:minimize",
    "precompile": "tightknit.precompiling:precompile",
}
__all__ = sorted(["DataWarning", *_HOMES])


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tightknit' has no attribute {name!r}")
    return resolve_name(_HOMES[name])


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
