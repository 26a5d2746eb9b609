"""Fast, accurate fully-connected neural networks for tables and feature vectors.

The names in `__all__` and those of `tightknit.sklearn` are public. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tightknit.runtime.diagnostics import DataWarning as DataWarning
from tightknit.runtime.stored_names import _blank as _blank
from tightknit.runtime.version import __version__ as __version__

if TYPE_CHECKING:
    from tightknit.approximation.result import Approximation as Approximation
    from tightknit.approximation.search import approximate as approximate
    from tightknit.estimators.loading import load as load
    from tightknit.files.options import Files as Files
    from tightknit.mathematics.minimize import Result as Result
    from tightknit.mathematics.minimize import minimize as minimize
    from tightknit.mathematics.network import Network as Network
    from tightknit.mathematics.objective import Objective as Objective
    from tightknit.tasks.classification.estimator import Classifier as Classifier
    from tightknit.tasks.regression.estimator import Regressor as Regressor

# Imported on first use, so that `tightknit --help` loads neither LLVM nor scikit-learn.
_HOMES = {
    "Approximation": "approximation.result",
    "Classifier": "tasks.classification.estimator",
    "Files": "files.options",
    "Network": "mathematics.network",
    "Objective": "mathematics.objective",
    "Regressor": "tasks.regression.estimator",
    "Result": "mathematics.minimize",
    "approximate": "approximation.search",
    "load": "estimators.loading",
    "minimize": "mathematics.minimize",
}
__all__ = sorted(["DataWarning", *_HOMES])


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tightknit' has no attribute {name!r}")
    found = getattr(import_module(f"tightknit.{_HOMES[name]}"), name)
    if name in ("Classifier", "Regressor"):
        import_module("tightknit.estimators.protocol").join_scikit_learn()
    return found


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
