"""Expression graphs for users' formulas, and the operations that a formula may use."""

import math
import operator
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tightknit.core import elementary
from tightknit.core.arrays import Array, Namespace
from tightknit.runtime.checks import check_limit
from tightknit.runtime.diagnostics import InputError


class UntraceableError(InputError):
    """An error for an operation that a formula may not use. Its message names the operation."""


def _refusing(operation: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise UntraceableError(operation)

    return refuse


def _swapped(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda first, second: function(second, first)


def apply(op: str, *operands: Any) -> Any:
    """Return the expression-graph node that applies the operation `op` to the operands.

    If all the operands are numbers, return the numeric result instead (constant folding).
    """
    operands = tuple(map(as_operand, operands))
    if any(isinstance(operand, Term) for operand in operands):
        return Term(op, operands)
    with np.errstate(all="ignore"):
        return float(OPERATIONS[op].value(np, *map(np.float64, operands)))


def as_operand(value: Any) -> Any:
    if isinstance(value, Term):
        return value
    if not isinstance(value, Real | np.bool_) and getattr(value, "shape", None) != ():
        raise UntraceableError(f"a value of the type {type(value).__name__}, in place of a number")
    return float(value)


def is_number(operand: Any, number: float) -> bool:
    return not isinstance(operand, Term) and operand == number


def add(a: Any, b: Any) -> Any:
    return b if is_number(a, 0) else a if is_number(b, 0) else apply("+", a, b)


def subtract(a: Any, b: Any) -> Any:
    if is_number(a, 1) and getattr(b, "op", "") == "sigmoid":  # sigmoid(-x) avoids cancellation
        return apply("sigmoid", negative(*b.operands))
    return negative(b) if is_number(a, 0) else a if is_number(b, 0) else apply("-", a, b)


def negative(a: Any) -> Any:
    return a.operands[0] if getattr(a, "op", "") == "negative" else apply("negative", a)


def multiply(a: Any, b: Any) -> Any:
    if is_number(a := as_operand(a), 0) or is_number(b := as_operand(b), 0):
        return 0.0
    return b if is_number(a, 1) else a if is_number(b, 1) else apply("*", a, b)


def divide(a: Any, b: Any) -> Any:
    """Return the term a / b, rewriting a / (1 + exp(x)) as a * sigmoid(-x).

    The original form would overflow, and its derivative would then be NaN.
    """
    if (x := _exponent_beside_one(b)) is not None:
        return multiply(a, apply("sigmoid", negative(x)))
    return a if is_number(b, 1) or is_number(a, 0) else apply("/", a, b)


def power(a: Any, b: Any) -> Any:
    if isinstance(b := as_operand(b), Term):
        return apply("exp", b * log(a))
    if b == 0.5:
        return apply("sqrt", a)
    return 1.0 if b == 0 else a if b == 1 else apply("**", a, b)


def log(a: Any) -> Any:
    if getattr(a, "op", "") == "sigmoid":
        return negative(apply("softplus", negative(*a.operands)))
    if (x := _exponent_beside_one(a)) is not None:
        return apply("softplus", x)
    exponent = _exponent(a) if isinstance(a, Term) else None
    return apply("log", a) if exponent is None else exponent


def log1p(a: Any) -> Any:
    if getattr(a, "op", "") == "negative" and a.operands[0].op == "sigmoid":
        return log(1 - a.operands[0])
    return apply("softplus", *a.operands) if getattr(a, "op", "") == "exp" else apply("log1p", a)


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return the term that selects `if_true` where the condition is non-zero, else `if_false`.

    A comparison is itself stored as a selection between 1 and 0, so the two merge into one term.
    """
    if not isinstance(condition, Term):
        return as_operand(if_true if condition else if_false)
    if is_number(if_true, 0) and is_number(if_false, 0):
        return 0.0
    op, operands = condition.op, condition.operands
    if op in ("<", "<=") and is_number(operands[2], 1) and is_number(operands[3], 0):
        return apply(op, *operands[:2], if_true, if_false)
    return apply("<", 0, abs(condition), if_true, if_false)


def less(a: Any, b: Any) -> Any:
    return apply("<", a, b, 1, 0)


def less_equal(a: Any, b: Any) -> Any:
    return apply("<=", a, b, 1, 0)


def _exponent_beside_one(term: Any) -> Any:
    """Return x if the term has the form 1 + exp(x), and otherwise None."""
    if getattr(term, "op", "") == "+":
        for one, other in (term.operands, term.operands[::-1]):
            if is_number(one, 1) and other.op == "exp":
                return other.operands[0]
    return None


def _exponent(term: Any, depth: int = 4) -> Any:
    """Return the logarithm of a sum, product or quotient of exponentials, or else None.

    The result holds none of those exponentials, so log(cosh(x)) stays finite where cosh(x) does
    not. The search ends `depth` operations down.
    """
    if not isinstance(term, Term):
        return math.log(term) if term > 0 else None
    if term.op == "exp":
        return term.operands[0]
    combine = {"+": _logaddexp, "*": add, "/": subtract}.get(term.op)
    if not (combine and depth):
        return None
    a, b = (_exponent(operand, depth - 1) for operand in term.operands)
    return None if a is None or b is None else combine(a, b)


def _logaddexp(a: Any, b: Any) -> Any:
    return a + apply("softplus", b - a)


class Term:
    """A node of an expression graph: an operation applied to other terms and to numbers.

    A term with no operands is the variable named `op`.
    """

    def __init__(self, op: str, operands: tuple[Any, ...] = ()) -> None:
        self.op, self.operands = op, operands

    __add__, __radd__ = add, _swapped(add)
    __sub__, __rsub__ = subtract, _swapped(subtract)
    __mul__, __rmul__ = multiply, _swapped(multiply)
    __truediv__, __rtruediv__ = divide, _swapped(divide)
    __pow__, __rpow__ = power, _swapped(power)
    __lt__, __gt__ = less, _swapped(less)
    __le__, __ge__ = less_equal, _swapped(less_equal)
    __neg__, __and__ = negative, multiply
    __hash__ = object.__hash__

    __bool__ = _refusing("`if`, `and`, `or`, or Python's max or min. Use xp.where or xp.maximum")
    __float__ = __int__ = _refusing("float(), or a function of `math`. Use those of xp")
    __getitem__ = __len__ = __iter__ = _refusing("indexing. It is given one number at a time")
    __mod__ = __rmod__ = _refusing("%")
    __floordiv__ = __rfloordiv__ = _refusing("//")
    __matmul__ = __rmatmul__ = _refusing("@")
    __round__ = _refusing("round")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """Trace NumPy's ufuncs too, so that np.exp(s) means the same as xp.exp(s)."""
        return function_named(ufunc.__name__ if method == "__call__" else method)(*operands)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        return function_named(function.__name__)(*operands, **options)

    def __abs__(self) -> Any:
        return apply("abs", self)

    def __pos__(self) -> "Term":
        return self

    def __invert__(self) -> Any:
        return where(self, 0, 1)

    def __or__(self, other: Any) -> Any:
        return where(self, 1, other)

    def __eq__(self, other: object) -> Any:
        return where(self <= other, self >= other, 0)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)


class Operation(NamedTuple):
    """The rules for evaluating and for differentiating one primitive operation."""

    value: Callable[..., Array]  # takes a namespace and the operands' values
    # Builds the derivative from the term itself, its operands, and then their derivatives.
    change: Callable[..., Any]


def _of_one(value: Callable[..., Array], slope: Callable[[Any, Any], Any]) -> Operation:
    """Return the `Operation` for a function of one argument, x.

    `value(xp, x)` evaluates the function. `slope(f, x)` builds its derivative, where f is the
    function's result.
    """
    return Operation(value, lambda f, x, dx: slope(f, x) * dx)


def _native(name: str) -> Callable[..., Array]:
    return lambda xp, x: getattr(xp, name)(x)


def _choice(symbol: str, compare: Callable[[Any, Any], Any]) -> Operation:
    """Return the `Operation` that compares two operands and selects one of two others.

    On the operands (a, b, first, second), it gives `first if compare(a, b) else second`. `symbol`
    is the comparison's name, "<" or "<=".
    """

    def value(xp: Namespace, a: Any, b: Any, first: Any, second: Any) -> Array:
        if type(first) is type(second) is float:  # two Python floats would give no dtype
            first = xp.ones_like(b if type(a) is float else a) * first
        return xp.where(compare(a, b), first, second)

    def change(f: Any, a: Any, b: Any, *rest: Any) -> Any:
        return where(apply(symbol, a, b, 1, 0), *rest[-2:])

    return Operation(value, change)


OPERATIONS = {
    "+": Operation(lambda xp, a, b: a + b, lambda f, a, b, da, db: da + db),
    "-": Operation(lambda xp, a, b: a - b, lambda f, a, b, da, db: da - db),
    "*": Operation(lambda xp, a, b: a * b, lambda f, a, b, da, db: da * b + a * db),
    "/": Operation(lambda xp, a, b: a / b, lambda f, a, b, da, db: (da - f * db) / b),
    "**": Operation(elementary.power, lambda f, a, b, da, db: b * a ** (b - 1) * da),
    "<": _choice("<", operator.lt),
    "<=": _choice("<=", operator.le),
    "negative": Operation(lambda xp, x: -x, lambda f, x, dx: -dx),
    "abs": _of_one(_native("abs"), lambda f, x: (x > 0) - (x < 0)),
    "sqrt": _of_one(_native("sqrt"), lambda f, x: 0.5 / f),
    "exp": _of_one(_native("exp"), lambda f, x: f),
    "tanh": _of_one(_native("tanh"), lambda f, x: 1 - f * f),
    "sin": _of_one(_native("sin"), lambda f, x: apply("cos", x)),
    "cos": _of_one(_native("cos"), lambda f, x: -apply("sin", x)),
    "log": _of_one(elementary.log, lambda f, x: 1 / x),
    "log1p": _of_one(elementary.log1p, lambda f, x: 1 / (1 + x)),
    "expm1": _of_one(elementary.expm1, lambda f, x: apply("exp", x)),
    "sigmoid": _of_one(elementary.sigmoid, lambda f, x: f * (1 - f)),
    "softplus": _of_one(elementary.softplus, lambda f, x: apply("sigmoid", x)),
    "atan": _of_one(elementary.atan, lambda f, x: 1 / (1 + x * x)),
    "erf": _of_one(elementary.erf, lambda f, x: 2 / math.sqrt(math.pi) * apply("exp", -x * x)),
}


def _maximum(a: Any, b: Any) -> Any:
    return where(less(a, b), b, a)


def _minimum(a: Any, b: Any) -> Any:
    return where(less(b, a), b, a)


def _clip(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else _maximum(x, low)
    return x if high is None else _minimum(x, high)


def _cosh(x: Any) -> Any:
    return (apply("exp", x) + apply("exp", -x)) / 2


def _asinh(x: Any) -> Any:
    size = where(less(x, 0), -x, x)
    value = log1p(size + size * size / (1 + apply("sqrt", 1 + size * size)))
    return where(less(x, 0), -value, value)


_ONE_OPERAND = (
    "abs",
    "sqrt",
    "exp",
    "expm1",
    "tanh",
    "sin",
    "cos",
    "atan",
    "erf",
    "sigmoid",
    "softplus",
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, name) for name in _ONE_OPERAND},
    "negative": negative,
    "log": log,
    "log1p": log1p,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "sinh": lambda x: (apply("expm1", x) - apply("expm1", -x)) / 2,
    "cosh": _cosh,
    "asinh": _asinh,
    "pow": power,
    "square": lambda x: x * x,
    "sign": lambda x: less(0, x) - less(x, 0),
    "where": where,
    "maximum": _maximum,
    "minimum": _minimum,
    "clip": _clip,
    "ones_like": lambda x: 1.0,
    "zeros_like": lambda x: 0.0,
}
# NumPy's names for the operators, and for some of the functions.
_OPERATORS = add, subtract, multiply, divide, power, less, less_equal
_OTHER_NAMES: dict[str, Callable[..., Any]] = {f.__name__: f for f in _OPERATORS}
_OTHER_NAMES |= {"greater": _swapped(less), "greater_equal": _swapped(less_equal)}
_ALIASES = {"absolute": "abs", "arctan": "atan", "arcsinh": "asinh", "expit": "sigmoid"}


def function_named(name: str) -> Callable[..., Any]:
    if not (found := FUNCTIONS.get(_ALIASES.get(name, name)) or _OTHER_NAMES.get(name)):
        raise UntraceableError(f"{name}, which is not among {', '.join(FUNCTIONS)}")
    return found


def in_order(root: Any) -> list[Term]:
    """Return a formula's distinct terms in topological order, each after its operands."""
    ordered, seen, waiting = [], set(), [(root, False)]
    while waiting:
        term, is_ready = waiting.pop()
        if is_ready:
            ordered.append(term)
        elif isinstance(term, Term) and id(term) not in seen:
            seen.add(id(term))
            waiting += [(term, True), *((operand, False) for operand in term.operands[::-1])]
    return ordered


def check_size(root: Any) -> None:
    check_limit("operations in one formula", len(in_order(root)))
