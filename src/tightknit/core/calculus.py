"""Symbolic differentiation of users' formulas, and their evaluation in any array namespace."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tightknit.core.arrays import Array, Namespace
from tightknit.core.terms import OPERATIONS, Term, in_order, is_number


def derivative(root: Any, variable: str) -> Any:
    """Return the symbolic derivative of a formula with respect to the named variable."""
    changes: dict[int, Any] = {}
    for term in in_order(root):
        own = [changes[id(x)] if isinstance(x, Term) else 0.0 for x in term.operands]
        if all(is_number(change, 0) for change in own):
            changes[id(term)] = float(term.op == variable)
        else:
            changes[id(term)] = OPERATIONS[term.op].change(term, *term.operands, *own)
    return changes.get(id(root), 0.0)


def evaluator(root: Any, zero_wins: bool = False) -> Callable[..., Array]:
    """Return a function `f(xp, **variables)` that evaluates the formula.

    With `zero_wins`, 0 times infinity is 0 instead of NaN.
    """
    operations = {op: operation.value for op, operation in OPERATIONS.items()}
    if zero_wins:
        operations["*"] = _product
    return partial(_evaluate, root, in_order(root), operations)


def failing_term(root: Any, **variables: Array) -> Term | None:
    """Return the subexpression that makes a formula infinite or NaN on these arrays, if any.

    It is the innermost one that is not finite in the elements where the whole formula is not.
    """
    is_bad = ~np.isfinite(evaluator(root, zero_wins=True)(np, **variables))
    if not is_bad.any():
        return None
    bad = {name: np.broadcast_to(x, is_bad.shape)[is_bad] for name, x in variables.items()}
    failures = (t for t in in_order(root) if not np.isfinite(evaluator(t)(np, **bad)).all())
    return next(failures, None)


@np.errstate(all="ignore")  # Both branches of a `where` are computed, even the invalid one.
def _evaluate(
    root: Any, terms: list[Term], operations: Mapping[str, Any], xp: Namespace, **variables: Array
) -> Array:
    values: dict[int, Array] = {}
    for term in terms:
        operands = [values[id(x)] if isinstance(x, Term) else x for x in term.operands]
        values[id(term)] = operations[term.op](xp, *operands) if operands else variables[term.op]
    if isinstance(root, Term):
        return values[id(root)]
    return xp.ones_like(next(iter(variables.values()))) * root


def _product(xp: Namespace, a: Array, b: Array) -> Array:
    """Return a * b, treating 0 times infinity or NaN as 0.

    If either operand is a Python float, this is the ordinary product.
    """
    if type(a) is float or type(b) is float:
        return a * b
    return xp.where(xp.abs(a) <= 0, 0.0, xp.where(xp.abs(b) <= 0, 0.0, a * b))
