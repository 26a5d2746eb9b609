"""The array namespace through which an activation's own formula becomes ONNX nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tightknit.core.activations import ACTIVATIONS
from tightknit.export.onnx_graph import Tensor

# Softmax has no formula. The other two are only shortcuts, which runtimes have fused kernels for.
_NATIVE: dict[str, Callable[[Tensor], Tensor]] = {
    "softmax": lambda s: s.op("Softmax", axis=-1),
    "relu": lambda s: s.op("Relu"),
    "silu": lambda s: s * s.op("Sigmoid"),
}


def activate(name: str, s: Tensor) -> Tensor:
    return _NATIVE[name](s) if name in _NATIVE else ACTIVATIONS[name].value(Namespace(s), s)


def _operator(kind: str) -> Callable[..., Tensor]:
    return lambda xp, first, *others: xp.sample.like(first).op(kind, *others)


@dataclass(frozen=True)
class Namespace:
    sample: Tensor  # a number becomes a constant of its type

    abs, sqrt = _operator("Abs"), _operator("Sqrt")
    exp, log, tanh = _operator("Exp"), _operator("Log"), _operator("Tanh")
    maximum, minimum = _operator("Max"), _operator("Min")

    def where(self, condition: Tensor, chosen: Any, other: Any) -> Tensor:
        branches = map(self.sample.like, (chosen, other))
        return condition.op("Where", *branches, dtype=self.sample.dtype)

    def log1p(self, x: Tensor) -> Tensor:
        """ONNX lacks it. The second term makes up for what 1 + x rounds away."""
        rounded = 1 + x
        return self.log(rounded) + ((x - (rounded - 1)) / rounded).where_nan(0)

    def ones_like(self, x: Tensor) -> Tensor:
        return self._filled(1, x)

    def zeros_like(self, x: Tensor) -> Tensor:
        return self._filled(0, x)

    def _filled(self, number: float, x: Tensor) -> Tensor:
        return x.like(number).op("Expand", x.op("Shape", dtype="int64"))
