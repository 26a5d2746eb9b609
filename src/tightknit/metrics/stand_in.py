"""An estimator that gives ready predictions, since a scikit-learn scorer needs one to call."""

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


class _Classifier(ClassifierMixin, BaseEstimator):
    pass


class _Regressor(RegressorMixin, BaseEstimator):
    pass


def stand_in(
    outputs: Mapping[str, NDArray[Any]], classes: NDArray[Any] | None, asked: list[str]
) -> Any:
    """Return an estimator with a method for each of `outputs`. Calls are noted in `asked`."""

    def method(name: str) -> Callable[[Any], NDArray[Any]]:
        def answer(X: Any) -> NDArray[Any]:
            asked.append(name)
            return outputs[name].copy()

        answer.__name__ = name  # A scorer tells the methods apart by it.
        return answer

    estimator: Any = _Regressor() if classes is None else _Classifier()
    vars(estimator).update({name: method(name) for name in outputs}, classes_=classes)
    return estimator
