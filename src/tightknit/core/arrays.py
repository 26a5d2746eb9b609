"""Type aliases for array-API objects, and the operations that a formula may use.

The formulas in this folder take the array namespace `xp` as an argument. The reference back end
passes NumPy or PyTorch. The CPU engine passes a namespace that emits vector instructions, so that
one definition serves both. Unlike a user's formula, one in this folder may therefore use only
arithmetic (+ - * /), comparisons (< <= > >=) and these functions: where, maximum, minimum, abs,
sqrt, exp, log, log1p, tanh, sin, cos, ones_like and zeros_like.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Array: TypeAlias = Any
Namespace: TypeAlias = Any


def indicator(xp: Namespace, condition: Array, like: Array) -> Array:
    """Return 1 where the condition holds and 0 elsewhere, in the precision of `like`."""
    return xp.where(condition, xp.ones_like(like), 0.0)
