"""Making the estimators scikit-learn's own, but only once something needs that.

Importing any part of scikit-learn loads most of SciPy, and pandas. That takes longer than all else
that a process does to open a model and predict. So the estimators are defined without its base
classes, and gain them when a user names an estimator's class, opens a model with scikit-learn
loaded already, or asks a model for anything that those classes provide.
"""

import sys
import threading
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

_lock = threading.RLock()
_waiting: list[tuple[type, str]] = []


def with_bases(mixin: str) -> Callable[[Any], Any]:
    """Lists a class to gain that mixin of `sklearn.base`, with those of a transformer."""

    def register(kind: Any) -> Any:
        _waiting.append((kind, mixin))
        return kind

    return register


def join_scikit_learn() -> None:
    from sklearn import base

    with _lock:
        for kind, mixin in _waiting:
            first, last = getattr(base, mixin), (base.TransformerMixin, base.BaseEstimator)
            kind.__bases__ = (first, *kind.__bases__, *last)
            kind.transform = kind.transform  # type: ignore[attr-defined]  # it wraps only a class's own
            super(kind, kind).__init_subclass__()  # type: ignore[arg-type]
        _waiting.clear()


def join_if_loaded() -> bool:
    """Whether the classes have just changed."""
    if is_due := bool(_waiting) and "sklearn" in sys.modules:
        join_scikit_learn()
    return is_due


class JoinsOnDemand:
    def __init_subclass__(cls, **options: Any) -> None:
        if not cls.__module__.startswith("tightknit."):  # scikit-learn must see a user's class made
            join_scikit_learn()
        super().__init_subclass__(**options)

    if TYPE_CHECKING:
        get_params: Callable[..., dict[str, Any]]
        set_params: Callable[..., Any]
        fit_transform: Callable[..., Any]
        set_output: Callable[..., Any]
    else:

        def __getattr__(self, name: str) -> Any:
            if _waiting and not hasattr(type(self), name):
                join_scikit_learn()
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        join_scikit_learn()
        return super().__repr__()

    def __dir__(self) -> Any:
        join_scikit_learn()
        return super().__dir__()


class AvailableIf:
    """A method that an estimator lacks unless it meets a condition, as in scikit-learn."""

    def __init__(self, condition: Callable[[Any], bool], method: Callable[..., Any]) -> None:
        self._condition, self._method = condition, method

    def __get__(self, estimator: Any, kind: type | None = None) -> Any:
        if estimator is None:
            return self._method
        if not self._condition(estimator):
            owner, name = type(estimator).__name__, self._method.__name__
            raise AttributeError(f"This {owner!r} has no attribute {name!r}")
        return MethodType(self._method, estimator)


def available_if(condition: Callable[[Any], bool]) -> Callable[[Callable[..., Any]], Any]:
    return lambda method: AvailableIf(condition, method)
