"""A builder for ONNX graphs, from Python's operators or from an activation's formula."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tightknit.core.activations import activation_named

_OPSETS = {"": 17, "ai.onnx.ml": 2}
_MOST_BYTES = 2**31 - 2**20  # just under the size limit of a protocol buffer


def _binary(kind: str, dtype: Any = None, swap: bool = False) -> Callable[..., "Tensor"]:
    def operate(self: "Tensor", other: Any) -> "Tensor":
        left, right = (self.like(other), self) if swap else (self, other)
        return left.op(kind, right, dtype=dtype)

    return operate


class Tensor:
    """A value in an ONNX graph, whose operators add nodes to the graph.

    An operand that is a number or a NumPy array becomes a constant of the tensor's own dtype.
    """

    __array_ufunc__ = None

    def __init__(self, graph: "Graph", name: str, dtype: Any) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    def op(self, kind: str, *others: Any, dtype: Any = None, **attributes: Any) -> "Tensor":
        inputs = [self, *map(self.like, others)]
        return self.graph.node(kind, inputs, self.dtype if dtype is None else dtype, **attributes)

    def like(self, other: Any) -> "Tensor":
        """Return `other` if it is a tensor, and otherwise a constant of this tensor's dtype."""
        return other if isinstance(other, Tensor) else self.graph.constant(other, self.dtype)

    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swap=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swap=True)
    __matmul__ = _binary("MatMul")
    __lt__, __le__ = _binary("Less", bool), _binary("LessOrEqual", bool)
    __gt__, __ge__ = _binary("Greater", bool), _binary("GreaterOrEqual", bool)

    def __neg__(self) -> "Tensor":
        return self.op("Neg")

    def astype(self, dtype: Any) -> "Tensor":
        return self if dtype == self.dtype else self.op("Cast", dtype=dtype, to=_element(dtype))

    def is_nan(self) -> "Tensor":
        return self.op("IsNaN", dtype=bool)

    def where_nan(self, substitute: Any) -> "Tensor":
        return self.graph.node("Where", [self.is_nan(), self.like(substitute), self], self.dtype)

    def take(self, indices: Any, axis: int) -> "Tensor":
        return self.op("Gather", self.graph.integers(indices), axis=axis)

    def reshape(self, *shape: int) -> "Tensor":
        """Return the tensor reshaped. A length of 0 keeps that axis as it is."""
        return self.op("Reshape", self.graph.integers(shape))


class Graph:
    def __init__(self, users_names: Iterable[str]) -> None:
        """Start an empty graph, whose generated names will avoid those in `users_names`."""
        self._taken, self._numbers = set(users_names), count()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def free_name(self, wanted: str = "") -> str:
        name = wanted or f"t{next(self._numbers)}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, dtype: Any, width: int) -> Tensor:
        self._inputs.append(helper.make_tensor_value_info(name, _element(dtype), ["rows", width]))
        return Tensor(self, name, dtype)

    def output(self, wanted: str, tensor: Tensor, *shape: int) -> None:
        name = self.free_name(wanted)
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        kind = _element(tensor.dtype)
        self._outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))

    def constant(self, values: Any, dtype: Any) -> Tensor:
        name = self.free_name()
        self._constants.append(numpy_helper.from_array(np.array(values, dtype, order="C"), name))
        return Tensor(self, name, dtype)

    def integers(self, values: Any) -> Tensor:
        return values if isinstance(values, Tensor) else self.constant(values, np.int64)

    def node(
        self, kind: str, inputs: Sequence[Tensor], dtype: Any, n_outputs: int = 1, **attributes: Any
    ) -> Tensor:
        """Add a node to the graph, and return its first output."""
        names = [self.free_name() for _ in range(n_outputs)]
        self._nodes.append(helper.make_node(kind, [t.name for t in inputs], names, **attributes))
        return Tensor(self, names[0], dtype)

    def side_by_side(self, tensors: Sequence[Tensor]) -> Tensor:
        return tensors[0].op("Concat", *tensors[1:], axis=1)

    def to_bytes(self, version: str, metadata: dict[str, str]) -> bytes:
        if sum(constant.ByteSize() for constant in self._constants) > _MOST_BYTES:
            raise ValueError("The model's weights are over 2 GB, which one ONNX file cannot hold.")
        graph = helper.make_graph(
            self._nodes, "tightknit", self._inputs, self._outputs, self._constants
        )
        opsets = [helper.make_opsetid(domain, number) for domain, number in _OPSETS.items()]
        producer = {"producer_name": "tightknit", "producer_version": version}
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8, **producer)
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model)
        return bytes(model.SerializeToString())


def _element(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


# Softmax has no elementwise formula. The others are listed so that runtimes use fused kernels.
_NATIVE: dict[str, Callable[[Tensor], Tensor]] = {
    "softmax": lambda s: s.op("Softmax", axis=-1),
    "relu": lambda s: s.op("Relu"),
    "silu": lambda s: s * s.op("Sigmoid"),
}


def activate(name: str, s: Tensor) -> Tensor:
    # Older runtimes fuse SiLU into a kernel that they lack in float64.
    is_native = name in _NATIVE and (name, s.dtype) != ("silu", np.float64)
    return _NATIVE[name](s) if is_native else activation_named(name).value(Namespace(s), s)


def _operator(kind: str) -> Callable[..., Tensor]:
    return lambda xp, first, *others: xp.sample.like(first).op(kind, *others)


@dataclass(frozen=True)
class Namespace:
    """A NumPy-like array namespace whose functions add nodes to an ONNX graph."""

    sample: Tensor  # Plain numbers become constants of this tensor's dtype.

    abs, sqrt = _operator("Abs"), _operator("Sqrt")
    exp, log, tanh = _operator("Exp"), _operator("Log"), _operator("Tanh")
    maximum, minimum = _operator("Max"), _operator("Min")
    sin = _operator("Sin")

    def cos(self, x: Tensor) -> Tensor:
        """Return cos(x) as a shifted sine, since older runtimes have no cosine in float64."""
        return self.sin(x + np.pi / 2)

    def where(self, condition: Tensor, chosen: Any, other: Any) -> Tensor:
        branches = map(self.sample.like, (chosen, other))
        return condition.op("Where", *branches, dtype=self.sample.dtype)

    def log1p(self, x: Tensor) -> Tensor:
        """Return log(1 + x), which ONNX lacks, with a correction for the rounding of 1 + x."""
        rounded = 1 + x
        return self.log(rounded) + ((x - (rounded - 1)) / rounded).where_nan(0)

    def ones_like(self, x: Tensor) -> Tensor:
        return self._filled(1, x)

    def zeros_like(self, x: Tensor) -> Tensor:
        return self._filled(0, x)

    def _filled(self, number: float, x: Tensor) -> Tensor:
        return x.like(number).op("Expand", x.op("Shape", dtype="int64"))
