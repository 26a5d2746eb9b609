"""A metric of the user's own: a function `f(y, predicted, sample_weight)`, or a scorer."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from inspect import Parameter, signature
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.metrics.intervals import Metric
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.stored_names import stored

_OPTION = option("metric")
_OTHER_KEYS = "rows", "positive", "against", "verdict"  # of `evaluate`
# What scikit-learn's metrics call their second argument, if it is not the output of `predict`.
_NOT_PREDICTIONS = "y_score", "y_prob", "y_proba", "pred_decision"


class MetricFunction(str):
    """The name of a user's metric, which carries the function for as long as it is in memory.

    Recipes, checkpoints and model files take it as plain text, so they never hold code.
    """

    function: Callable[..., Any]

    @classmethod
    def of(cls, function: Callable[..., Any], taken: Container[str]) -> Self:
        """Return the function under its own name, with `own_` in front if that is `taken`."""
        inner = getattr(function, "_score_func", function)
        inner = getattr(inner, "func", inner)  # of a `functools.partial`
        name = getattr(inner, "__name__", type(inner).__name__)
        name = name if name.isidentifier() else "metric"
        name = "neg_" * (getattr(function, "_sign", 1) < 0) + name
        named = cls("own_" * (name in taken or name in _OTHER_KEYS) + name)
        named.function = function
        return named

    def __reduce__(self) -> Any:
        return str, (str(self),)


class Answers(NamedTuple):
    """Some rows' true targets and predictions, in the forms that an estimator's user sees."""

    y: NDArray[Any]
    outputs: Mapping[str, NDArray[Any]]  # by the method that gives them, such as "predict"
    weights: Floats
    classes: NDArray[Any] | None = None

    def take(self, rows: Any) -> "Answers":
        outputs = {method: values[rows] for method, values in self.outputs.items()}
        return Answers(self.y[rows], outputs, self.weights[rows], self.classes)


@stored("own_metric", "name is_gain method")
@dataclass(frozen=True)
class OwnMetric:
    """A user's metric, with its direction and the kind of prediction that it scores."""

    name: str  # a `MetricFunction`, unless it was read from a file
    is_gain: bool = True
    method: str = "predict"

    @classmethod
    def probed(cls, name: MetricFunction, perfect: Answers, wrong: Answers) -> "OwnMetric":
        """Return the metric, after trying it on `perfect` and `wrong` predictions.

        A scorer is always a gain. A function is better in the direction of the perfect predictions.
        """
        if _is_scorer(name.function):
            asked: list[str] = []
            cls(name)._checked(lambda: _call_scorer(name.function, perfect, asked))
            return cls(name, True, asked[-1])
        _check_arguments(name)
        best, worst = map(cls(name), (perfect, wrong))
        if not (best > worst or best < worst):
            raise InputError(
                f"The {_OPTION} {name} gives {best:g} for perfect predictions and {worst:g} for "
                "wrong ones, so it is not clear which direction is better. Say so with "
                "scikit-learn's make_scorer(function, greater_is_better=...)."
            )
        return cls(name, best > worst)

    @property
    def metric(self) -> Metric:
        return Metric(str(self.name), is_gain=self.is_gain, is_bounded=False)

    @property
    def has_function(self) -> bool:
        return isinstance(self.name, MetricFunction)

    def bound_to(self, given: Any, taken: Container[str]) -> Self:
        """Return the metric with its function again, if that is what the setting `given` holds."""
        if self.has_function:
            return self
        given = MetricFunction.of(given, taken) if callable(given) else given
        is_ours = isinstance(given, MetricFunction) and given == self.name
        return replace(self, name=given) if is_ours else self

    def __call__(self, answers: Answers) -> float:
        assert isinstance(self.name, MetricFunction)
        if _is_scorer(function := self.name.function):
            return self._checked(lambda: _call_scorer(function, answers, []))
        # The function gets copies, since it may change its arguments.
        y, predicted, weights = map(
            np.array, (answers.y, answers.outputs["predict"], answers.weights)
        )
        if "sample_weight" in _parameters(function):
            return self._checked(lambda: function(y, predicted, sample_weight=weights))
        return self._checked(lambda: function(y, predicted, weights))

    def replicates(self, answers: Answers, groups: NDArray[np.intp]) -> Floats:
        """Return the metric on all the rows, and then with each of their groups left out."""

        def without(group: int) -> float:
            try:
                return self(answers.take(groups != group))
            except InputError:  # The group may hold a class's only rows.
                return math.nan

        return np.array([self(answers), *map(without, np.unique(groups))])

    @np.errstate(all="ignore")
    def _checked(self, call: Callable[[], Any]) -> float:
        """Return the number that `call` gives, or raise an error that names this metric."""
        try:
            value = np.asarray(call())
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"The {_OPTION} {self.name} failed with {cause}") from error
        if value.size != 1 or value.dtype.kind not in "biuf":
            found = f"an array of shape {value.shape}" if value.ndim else repr(value.item())
            raise InputError(f"The {_OPTION} {self.name} must return one number; got {found}.")
        return float(value.item())


def _is_scorer(function: Any) -> bool:
    return hasattr(function, "_score_func")


def _parameters(function: Callable[..., Any]) -> Mapping[str, Parameter]:
    try:
        return signature(function).parameters
    except ValueError:  # a compiled function
        return {}


def _check_arguments(name: MetricFunction) -> None:
    first, second, *_ = *_parameters(name.function), "", ""
    if second in _NOT_PREDICTIONS:
        raise InputError(
            f"The {_OPTION} {name} takes {second}, but a function is given the output of predict. "
            f"Give scikit-learn's make_scorer({name}, response_method='predict_proba')."
        )
    if first == "estimator" or second == "X":
        raise InputError(
            f"The {_OPTION} {name} takes an estimator and X, which do not exist during a fit. "
            "Write it as f(y, predicted, sample_weight), or use scikit-learn's make_scorer."
        )
    kinds = [each.kind for each in _parameters(name.function).values()]
    if 0 < len(kinds) < 3 and Parameter.VAR_POSITIONAL not in kinds:
        raise InputError(f"A function in {_OPTION} must take y, predicted and sample_weight.")


def _call_scorer(scorer: Callable[..., Any], answers: Answers, asked: list[str]) -> Any:
    """Return a scorer's value for ready predictions, and add the method that it used to `asked`."""
    from tightknit.metrics.stand_in import stand_in  # loads scikit-learn

    estimator, weights = stand_in(answers.outputs, answers.classes, asked), answers.weights
    # Many scorers' functions take no weights, so equal ones are left out.
    weighted = {"sample_weight": weights.copy()} if np.ptp(weights) else {}
    return scorer(estimator, np.empty((len(weights), 0)), answers.y.copy(), **weighted)
