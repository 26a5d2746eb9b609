"""Prediction with a whole model as one compiled program.

The program runs the encoder, the ensemble's networks, and the final calibration and linear term.
Each block of rows goes through all of them while it is in cache, without returning to Python.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.encoder import CompiledEncoder, Usual
from tightknit.backends.cpu.memory import Buffer, DataBuffers, Form, Layout, round_up, shared_room
from tightknit.backends.cpu.passes import Pass
from tightknit.backends.cpu.planner import Planner
from tightknit.backends.cpu.predictor import Runner
from tightknit.backends.cpu.team import Program, Programs, Team
from tightknit.core.arrays import Floats
from tightknit.core.data import dense
from tightknit.encoding.encoder import Encoder
from tightknit.kernels import heads, products, rows
from tightknit.tables.table import Table

_FLOAT64 = np.dtype(np.float64)
_CELLS_TO_COPY_AT_A_TIME = 1 << 20


class _MemberPass(Pass):
    """The forward pass of one ensemble member, which reads its input from the encoder's buffer."""

    encoded: Buffer

    def first_inputs(self) -> Buffer:
        return self.input_layer.forward(self.encoded, self.block)


class Pipeline(Runner):
    """A compiled predictor for an ensemble, from a table's columns to scores or probabilities.

    It returns the weighted sum of the members' last pre-activations, plus `shifts`, plus the
    unembedded features times `linear`. The result is in float64, and passes through softmax if that
    is requested. An infinite input raises FloatingPointError.

    `usual` gives each numeric column's lowest and highest expected values, and whether missing
    values are expected. The program counts the values that break those expectations, and reports
    that count in place of a loss.
    """

    def __init__(
        self,
        encoder: Encoder,
        members: Sequence[tuple[Planner, NDArray[Any]]],  # each with its theta
        weights: Sequence[float],
        shifts: Floats,
        linear: Floats | None,
        softmax: bool,
        usual: Usual = (-np.inf, np.inf, True),
    ) -> None:
        engine, n_outputs = members[0][0], len(shifts)
        self._softmax, self._layout = softmax, engine.layout
        self._encoder = CompiledEncoder(encoder, engine.layout, usual)
        lanes = engine.target.vector_bytes // _FLOAT64.itemsize
        self._exact = replace(engine.layout, dtype=_FLOAT64, lanes=lanes)
        self._linear = None if linear is None else _padded(self._exact, linear)

        self._members = []
        for (planner, theta), weight in zip(members, weights, strict=True):
            layout, plane, bias = _folded(planner, theta, weight)
            self._members.append((layout, plane))
            shifts = shifts + bias
        row = _padded(self._layout, shifts).array[0]
        self._shifts = Buffer(np.broadcast_to(row, (1, n_outputs)))
        n_numbers = len(encoder.schema.numeric)
        super().__init__(engine, n_numbers, n_outputs, _FLOAT64, self._encoder.n_compact)

    def of_table(self, table: Table) -> tuple[Floats, float | None]:
        """Return a table's predictions, and the number of its values that are unexpected.

        Those are numbers outside their column's usual range, or missing where that is unusual. The
        count is None unless the table is dense and has only a few rows.
        """
        compact = self._encoder.compact(table) if self._encoder.n_compact else None
        return self.with_loss(table.numbers, compact)

    def _many(self, rows: Any, compact: Any = None) -> NDArray[Any]:
        run = super()._many
        if type(rows) is np.ndarray and rows.flags.c_contiguous and rows.flags.aligned:
            return run(rows, compact)
        step, pieces = 1 + _CELLS_TO_COPY_AT_A_TIME // self._n_columns, []
        for span in (slice(first, first + step) for first in range(0, rows.shape[0], step)):
            numbers = np.require(dense(rows[span]), None, ["C", "A"])
            pieces.append(run(numbers, None if compact is None else compact[span]))
        return np.vstack(pieces)

    def _row_work(self, density: float) -> int:
        return sum(layout.architecture.row_work() for layout, _ in self._members)

    def _plan(
        self, n_threads: int, most_rows: int, form: Form, dtype: np.dtype[Any]
    ) -> tuple[Team, DataBuffers]:
        data = DataBuffers(self._layout, form, (self._n_columns, dtype))
        programs = [self._plan_thread(data, most_rows, dtype) for _ in range(n_threads)]
        return Team(programs, most_rows), data

    def _plan_thread(self, data: DataBuffers, most_rows: int, dtype: np.dtype[Any]) -> Programs:
        layout, target = self._layout, self._engine.target
        program, once, nothing = (Program(target, layout.dtype) for _ in range(3))
        block, common = partial(layout.block, most_rows), defaultdict[Any, list[Buffer]](list)
        encoded = self._encoder.plan(program, data, most_rows, 8 * dtype.itemsize)
        total = self._shifts
        for member, plane in self._members:
            room = shared_room(block, common[member.architecture])
            pass_ = _MemberPass(member, target, most_rows, plane, data, room)
            pass_.encoded = encoded
            # The running sum replaces the last layer's bias, so that layer adds this member to it.
            pass_.parameters["bias", member.architecture.n_layers - 1] = total
            total = pass_.scores()
            once.extend(pass_.programs.before)  # the curves' tables, which never change
            program.extend(pass_.programs.each_block)
        Team([Programs(once, nothing, nothing)], 1).run_rows(0, 0)

        # Tiles of one width are enough for so small a product, and take less time to compile.
        ending = Program(replace(target, tile_rows=target.tile_rows[:1]), _FLOAT64)
        results = self._widened(program, total, most_rows)
        # The linear term may explain nearly all of the target, so it is computed in float64, or its
        # rounding would dominate the error.
        if self._linear:
            direct = encoded.columns(slice(len(self._linear.array)))
            arguments = self._widened(program, direct, most_rows), self._linear, results, results
            ending.add(products.forward_product, *arguments, activation="identity")
        if self._softmax:
            ending.add(heads.softmax, results)
        ending.add(rows.scatter, results, data.results)
        program.extend(ending)
        return Programs(nothing, program, nothing)

    def _widened(self, program: Program, values: Buffer, most_rows: int) -> Buffer:
        """Add a kernel call that converts `values` to float64, and return the result's buffer."""
        n_columns = values.array.shape[1]
        wide = self._exact.block(most_rows, round_up(n_columns, self._layout.lanes))
        program.add(rows.copy, values, wide := wide.columns(slice(n_columns)), bits=64)
        return wide


def _padded(layout: Layout, values: Floats) -> Buffer:
    matrix = layout.matrix(*np.atleast_2d(values).shape)
    matrix[:] = values
    return Buffer(matrix)


def _folded(
    planner: Planner, theta: NDArray[Any], weight: float
) -> tuple[Layout, NDArray[Any], Floats | float]:
    """Fold a member's input scales into its first layer, and its ensemble weight into its last.

    Return the new layout, the new parameters, and the last layer's bias times that weight.
    """
    given = planner.architecture.views(theta)
    layout = replace(planner.layout, architecture=replace(planner.architecture, scaled=False))
    plane, last = layout.planes(1)[0], layout.architecture.n_layers - 1
    views = layout.views(plane)
    for key, view in views.items():
        view[:] = given[key]
    if planner.architecture.scaled:
        views["weights", 0] *= given["scale", 0].T
    views["weights", last] *= weight
    return layout, plane, views.get(("bias", last), 0.0) * np.float64(weight)
