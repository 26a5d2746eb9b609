"""Loops, branches and memory, for writing a kernel.

A kernel is a Python function that runs once, when it is compiled. Python's own `for` and `if`
unroll and choose at that time. `e.range` and `e.when` become the machine code's loops and branches.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir

from tightknit.core.backend import STEP
from tightknit.kernels import vector_math as xp
from tightknit.kernels.records import BLOCK_ROWS, MATRIX, THREAD
from tightknit.kernels.targets import CACHE_LINE, Target
from tightknit.kernels.values import FLOATS, I32, I64, Operand, Pointer, Value, constant


@dataclass(frozen=True)
class Matrix:
    """In the engine's own matrices, each row is padded to whole vectors. Users' are not."""

    start: Pointer
    stride: Value
    rows: Value
    columns: Value

    def row(self, index: Operand) -> Pointer:
        return self.start + self.stride * index

    def holding(self, element: ir.Type) -> "Matrix":
        """For a matrix whose elements are not of the kernel's own precision."""
        return replace(self, start=self.start.to(element))


class Variable:
    """A value that a loop or a branch may change. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        with self._builder.goto_entry_block():
            self._slot = self._builder.alloca(initial.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        self._builder.store(new.ir, self._slot)


class Record:
    """The fields of a NumPy record at an address."""

    def __init__(self, address: Value, layout: np.dtype[np.void]) -> None:
        self._address, self._fields = address, dict(layout.fields or {})

    def __getitem__(self, name: str) -> Value:
        return self.pointer(name).scalar()

    def __setitem__(self, name: str, value: Value) -> None:
        self.pointer(name).store(0, value)

    def pointer(self, name: str) -> Pointer:
        kind, offset = self._fields[name][:2]
        return Pointer(self._address + offset, I64 if kind.kind == "i" else ir.DoubleType(), 1)


class Emitter:
    def __init__(
        self, builder: ir.IRBuilder, target: Target, dtype: np.dtype[Any], thread: Value
    ) -> None:
        self.builder, self.target, self.itemsize = builder, target, dtype.itemsize
        self.lanes = target.vector_bytes // dtype.itemsize
        self.scalar_type = FLOATS[8 * dtype.itemsize]
        self.vector_type = ir.VectorType(self.scalar_type, self.lanes)
        self.thread = Record(thread, THREAD)

    # Values

    def integer(self, number: Operand) -> Value:
        return constant(self.builder, I64, 0).like(number)

    def vector(self, number: Operand) -> Value:
        return constant(self.builder, self.vector_type, 0).like(number)

    def lane_numbers(self, lanes: int | None = None) -> Value:
        kind = ir.VectorType(I32, lanes or self.lanes)
        return Value(self.builder, ir.Constant(kind, list(range(kind.count))))

    def lanes_below(self, count: Value) -> Value:
        return self.lane_numbers() < count

    def across_lanes(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """A vector whose every lane holds all the lanes combined."""
        distance = vector.type.count // 2
        while distance:
            partners = [lane ^ distance for lane in range(vector.type.count)]
            vector = combine(vector, vector.shuffled(partners))
            distance //= 2
        return vector

    def sum_of_lanes(self, vector: Value) -> Value:
        return self.across_lanes(vector, Value.__add__)

    # Control

    def range(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        return self.loop(self.integer(start), lambda i: i < stop, lambda i: i + step)

    def set_bits(self, mask: Value) -> Iterator[Value]:
        """The place of each bit that is set, from the lowest."""
        for rest in self.loop(mask, lambda m: m.equals(0).equals(0), lambda m: m & (m - 1)):
            yield rest.wrap(self.builder.cttz(rest.ir, ir.IntType(1)(1)))

    def loop(
        self, first: Value, goes_on: Callable[[Value], Value], following: Callable[[Value], Value]
    ) -> Iterator[Value]:
        """A loop that LLVM leaves as it is written, with no unrolling of its own."""
        builder, module = self.builder, self.builder.module
        counter = Variable(first)
        test, body, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index = counter.value
        builder.cbranch(goes_on(index).ir, body, done)
        builder.position_at_end(body)
        yield index
        counter.value = following(index)
        # A loop's metadata must be its own first operand, which llvmlite has no call for.
        hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
        loop = module.add_metadata([ir.MetaDataString(module, test.name), hint])
        loop.operands = (loop, hint)
        builder.branch(test).set_metadata("llvm.loop", loop)
        builder.position_at_end(done)

    def vectors(self, matrix: Matrix) -> Iterator[Value]:
        """The first column of each vector in a row."""
        return self.range(0, matrix.columns, self.lanes)

    def stretches(self, matrix: Matrix, n_vectors: int) -> Iterator[tuple[Value, int]]:
        """The first column and the lanes of each stretch of a row: long ones while they last.

        LLVM interleaves the vectors of a long one, which hides the latency of a long formula.
        """
        first = self.integer(0)
        for lanes in (n_vectors * self.lanes, self.lanes):
            stop = first + (matrix.columns + (self.lanes - 1) - first) // lanes * lanes
            for column in self.range(first, stop, lanes):
                yield column, lanes
            first = stop

    def panels(self, matrix: Matrix) -> Iterator[list[Value]]:
        """The first columns of four vectors at a time, while they last."""
        for column, lanes in self.stretches(matrix, 4):
            yield [column + j for j in range(0, lanes, self.lanes)]

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        return self.builder.if_then(condition.ir)

    # Memory

    def floats(self, address: Value) -> Pointer:
        return Pointer(address, self.scalar_type, self.lanes)

    def down_column(self, matrix: Matrix, row: Value) -> Value:
        """The first entry of each row from this one on. The engine's matrices have spare rows."""
        vector, start = self.vector(0).ir, matrix.row(row)
        for lane in range(self.lanes):
            entry = start.scalar(matrix.stride * lane)
            vector = self.builder.insert_element(vector, entry.ir, I32(lane))
        return Value(self.builder, vector)

    def scratch(self, n_elements: int, element: ir.Type | None = None) -> Pointer:
        """Aligned space on the stack, for floats unless another type is given."""
        with self.builder.goto_entry_block():
            space = self.builder.alloca(element or self.scalar_type, n_elements)
        space.align = CACHE_LINE
        return Pointer(Value(self.builder, space), element or self.scalar_type, self.lanes)

    def matrix(self, address: Value) -> Matrix:
        record = Record(address, MATRIX)
        rows = xp.where(record["rows"].equals(BLOCK_ROWS), self.thread["rows"], record["rows"])
        start = self.floats(record["address"]) + record["advance"] * self.thread["place"]
        return Matrix(start, record["stride"], rows, record["columns"])

    # The block of rows and the step in hand

    def data_rows(self) -> Callable[[Operand], Value]:
        """A function from a row of the block, or a later one, to that row's index in the data."""
        first, order = self.thread["first"], self.thread["order"]

        def data_row(row: Operand) -> Value:
            index = Variable(first + row)
            with self.when(order > 0):
                index.value = Pointer(order, I64, 1).scalar(index.value)
            return index.value

        return data_row

    def clear_if_fresh(self, gradient: Matrix) -> None:
        with self.when(self.thread["fresh"] > 0):
            for row in self.range(0, gradient.rows):
                for j in self.vectors(gradient):
                    gradient.row(row).store(j, self.vector(0))

    def step_number(self, name: str, index: Operand = 0) -> Value:
        """A field of this step's record, in float64."""
        return Record(self.thread["step"], STEP).pointer(name).scalar(index)
