"""Scalars, vectors and pointers whose Python operators emit LLVM instructions."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir

I32, I64 = ir.IntType(32), ir.IntType(64)
FLOATS = {32: ir.FloatType(), 64: ir.DoubleType()}
Operand: TypeAlias = "Value | float"

# A multiply and an add may fuse, and nothing else is relaxed: NaN, infinity and the order of sums
# all keep their meaning.
_FLAGS = ("contract",)


def element_of(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def bits_of(kind: ir.Type) -> int:
    element = element_of(kind)
    if isinstance(element, ir.IntType):
        return int(element.width)
    return 32 if isinstance(element, ir.FloatType) else 64


def with_element(kind: ir.Type, element: ir.Type) -> ir.Type:
    return ir.VectorType(element, kind.count) if isinstance(kind, ir.VectorType) else element


def mangled(kind: ir.Type) -> str:
    """The suffix that names an intrinsic's overload for this type."""
    lanes = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
    return f"{lanes}{'i' if isinstance(element_of(kind), ir.IntType) else 'f'}{bits_of(kind)}"


def call_intrinsic(builder: ir.IRBuilder, name: str, returns: ir.Type, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def constant(builder: ir.IRBuilder, kind: ir.Type, number: float) -> "Value":
    element = element_of(kind)
    if isinstance(element, ir.IntType):
        half = 1 << (element.width - 1)
        scalar = ir.Constant(element, (int(number) + half) % (2 * half) - half)
    else:
        scalar = ir.Constant(element, float(number))
    return Value(builder, scalar if kind is element else ir.Constant(kind, [scalar] * kind.count))


def _arithmetic(
    on_integers: str, on_floats: str = "", swap: bool = False
) -> Callable[..., "Value"]:
    def operate(self: "Value", other: Operand) -> "Value":
        left, right = self.matched(other)[:: -1 if swap else 1]
        if left.is_integer:
            return self.wrap(getattr(self.builder, on_integers)(left.ir, right.ir))
        return self.wrap(getattr(self.builder, on_floats)(left.ir, right.ir, flags=_FLAGS))

    return operate


def _comparison(symbol: str) -> Callable[..., "Value"]:
    def compare(self: "Value", other: Operand) -> "Value":
        left, right = self.matched(other)
        emit = self.builder.icmp_signed if left.is_integer else self.builder.fcmp_ordered
        return self.wrap(emit(symbol, left.ir, right.ir))

    return compare


class Value:
    """A scalar or a vector, of floats or of integers. Beside a vector, a scalar is broadcast."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.ir, self.type = builder, value, value.type
        self.is_vector = isinstance(self.type, ir.VectorType)
        self.is_integer = isinstance(element_of(self.type), ir.IntType)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__ = _arithmetic("sub", "fsub")
    __rsub__ = _arithmetic("sub", "fsub", swap=True)
    __truediv__ = _arithmetic("", "fdiv")
    __rtruediv__ = _arithmetic("", "fdiv", swap=True)
    __floordiv__ = _arithmetic("udiv")
    __and__ = _arithmetic("and_")
    __or__ = _arithmetic("or_")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __neg__(self) -> "Value":
        return 0 - self if self.is_integer else self.wrap(self.builder.fneg(self.ir))

    def __bool__(self) -> bool:
        raise TypeError("This value exists only at run time; use `when` or `where`.")

    def wrap(self, value: ir.Value) -> "Value":
        return Value(self.builder, value)

    def like(self, other: Operand) -> "Value":
        """`other`, in this value's type."""
        if isinstance(other, Value):
            return other.to(self.type)
        return constant(self.builder, self.type, other)

    def matched(self, other: Operand) -> tuple["Value", "Value"]:
        if isinstance(other, Value) and other.is_vector and not self.is_vector:
            return other.like(self), other
        return self, self.like(other)

    def to(self, kind: ir.Type) -> "Value":
        """The same number in another type. A float loses its fraction to become an integer."""
        builder, element = self.builder, element_of(kind)
        result, wanted = self.ir, with_element(self.type, element)
        if wanted != self.type:
            wider = bits_of(wanted) > bits_of(self.type)
            if isinstance(element, ir.IntType):
                resize = builder.sext if wider else builder.trunc
                result = (resize if self.is_integer else builder.fptosi)(result, wanted)
            else:
                resize = builder.fpext if wider else builder.fptrunc
                result = (builder.sitofp if self.is_integer else resize)(result, wanted)
        if kind == wanted:
            return self.wrap(result)
        first_lane = builder.insert_element(ir.Constant(kind, ir.Undefined), result, I32(0))
        return self.wrap(first_lane).shuffled([0] * kind.count)

    def reinterpreted(self, kind: ir.Type) -> "Value":
        return self.wrap(self.builder.bitcast(self.ir, kind))

    def shuffled(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """The given lanes of this vector. Those of `other` are numbered after its own."""
        mask = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        second = self if other is None else other
        return self.wrap(self.builder.shuffle_vector(self.ir, second.ir, mask))

    def lane(self, index: "Value | int") -> "Value":
        position = index.ir if isinstance(index, Value) else I32(index)
        return self.wrap(self.builder.extract_element(self.ir, position))

    def apply(self, intrinsic: str, *others: Operand) -> "Value":
        arguments = [self.ir, *(self.like(other).ir for other in others)]
        name = f"llvm.{intrinsic}.{mangled(self.type)}"
        return self.wrap(call_intrinsic(self.builder, name, self.type, *arguments))


class Pointer:
    """The address of floats or of integers. Offsets count elements."""

    def __init__(self, address: Value, element: ir.Type, lanes: int) -> None:
        self._builder, self._element, self._lanes = address.builder, element, lanes
        self._ir = address.ir
        if address.is_integer:
            self._ir = self._builder.inttoptr(address.ir, element.as_pointer())

    def __add__(self, offset: Operand) -> "Pointer":
        index = offset.ir if isinstance(offset, Value) else I64(offset)
        moved = Value(self._builder, self._builder.gep(self._ir, [index]))
        return Pointer(moved, self._element, self._lanes)

    @property
    def address(self) -> Value:
        return Value(self._builder, self._builder.ptrtoint(self._ir, I64))

    def to(self, element: ir.Type) -> "Pointer":
        """The same address, for vectors of as many lanes."""
        cast = self._builder.bitcast(self._ir, element.as_pointer())
        return Pointer(Value(self._builder, cast), element, self._lanes)

    def opaque(self) -> "Pointer":
        """The same address, which LLVM cannot take apart into indices that outrun the registers."""
        kind = ir.FunctionType(self._ir.type, [self._ir.type])
        same = self._builder.asm(kind, "", "=r,0", [self._ir], side_effect=False)
        return Pointer(Value(self._builder, same), self._element, self._lanes)

    def scalar(self, offset: Operand = 0) -> Value:
        return self._load(offset, self._element)

    def vector(self, offset: Operand = 0, lanes: int | None = None) -> Value:
        return self._load(offset, ir.VectorType(self._element, lanes or self._lanes))

    def masked_vector(self, offset: Operand, mask: Value) -> Value:
        """Zeros where the mask is false. Memory is not touched there, so it need not exist."""
        kind = ir.VectorType(self._element, self._lanes)
        name = f"llvm.masked.load.{mangled(kind)}.p0"
        arguments = self._at(offset, kind), I32(self._alignment), mask.ir, ir.Constant(kind, None)
        return mask.wrap(call_intrinsic(self._builder, name, kind, *arguments))

    def store(self, offset: Operand, value: Value) -> None:
        value = value.to(with_element(value.type, self._element))
        self._builder.store(value.ir, self._at(offset, value.type), align=self._alignment)

    def prefetch(self, offset: Operand, level: int = 1) -> None:
        """Into that level of cache. The address need not exist."""
        address = self._at(offset, ir.IntType(8))
        read, keep, data = I32(0), I32(4 - level), I32(1)
        call_intrinsic(self._builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)

    @property
    def _alignment(self) -> int:
        return bits_of(self._element) // 8

    def _at(self, offset: Operand, kind: ir.Type) -> ir.Value:
        return self._builder.bitcast((self + offset)._ir, kind.as_pointer())

    def _load(self, offset: Operand, kind: ir.Type) -> Value:
        loaded = self._builder.load(self._at(offset, kind), align=self._alignment)
        return Value(self._builder, loaded)
