"""Fast, accurate fully-connected neural networks for tables and feature vectors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tightknit.core.version import __version__ as __version__

__all__ = [
    "Classifier",
    "Files",
    "Network",
    "Objective",
    "Regressor",
    "approximate",
    "load",
    "minimize",
]

if TYPE_CHECKING:
    from tightknit.approximation.search import approximate
    from tightknit.estimators.classifier import Classifier
    from tightknit.estimators.loading import load
    from tightknit.estimators.regressor import Regressor
    from tightknit.mathematics.minimize import minimize
    from tightknit.mathematics.network import Network
    from tightknit.mathematics.objective import Objective
    from tightknit.reading.files import Files

# Imported on first use, so that `tightknit --help` loads neither LLVM nor scikit-learn.
_HOMES = {
    "Classifier": "estimators.classifier",
    "Files": "reading.files",
    "Network": "mathematics.network",
    "Objective": "mathematics.objective",
    "Regressor": "estimators.regressor",
    "approximate": "approximation.search",
    "load": "estimators.loading",
    "minimize": "mathematics.minimize",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tightknit' has no attribute {name!r}")
    return getattr(import_module(f"tightknit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
