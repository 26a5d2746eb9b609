"""Names for array-API objects.

The formulas in this folder take the namespace `xp` as an argument. The reference back end passes
NumPy or PyTorch. The engine passes a namespace that emits vector instructions, so that one
definition serves both.
"""

from typing import Any, TypeAlias

Array: TypeAlias = Any
Namespace: TypeAlias = Any


def indicator(xp: Namespace, condition: Array, like: Array) -> Array:
    """1 where the condition holds and 0 elsewhere, in the precision of `like`."""
    return xp.where(condition, xp.ones_like(like), 0.0)
