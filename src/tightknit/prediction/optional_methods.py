"""Methods that exist only under a condition, as in scikit-learn but without importing it."""

from collections.abc import Callable
from types import MethodType
from typing import Any


class AvailableIf:
    """A descriptor for a method that `hasattr` finds only where the condition is true."""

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
