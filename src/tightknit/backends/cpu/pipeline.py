"""A whole model as one program: the encoder of a table of numbers, the members and the readout.

A block of rows goes through all of them while it is in cache, and nothing waits for Python.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.memory import Buffer, DataBuffers, Form, Layout, round_up, shared_room
from tightknit.backends.cpu.passes import Pass
from tightknit.backends.cpu.planner import Planner
from tightknit.backends.cpu.predictor import Runner
from tightknit.backends.cpu.team import Program, Programs, Team
from tightknit.core.arrays import Floats
from tightknit.core.data import dense
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import REACH, MissingFlags, Numbers, gap_tables
from tightknit.kernels import encoding, heads, products, rows

_FLOAT64 = np.dtype(np.float64)
_CELLS_TO_COPY_AT_A_TIME = 1 << 20


class _MemberPass(Pass):
    encoded: Buffer

    def first_inputs(self) -> Buffer:
        return self.input_layer.forward(self.encoded, self.block)


class Pipeline(Runner):
    """Gives the sum of the members' weighted scores + shifts + (the direct features) @ linear, in
    float64, and through softmax if that is asked for. An infinite number is a FloatingPointError.

    Its loss counts the numbers that are not `usual`: that has the least and the most for each
    column, and whether it may have gaps.
    """

    def __init__(
        self,
        encoder: Encoder,
        members: Sequence[tuple[Planner, NDArray[Any]]],  # each with its theta
        weights: Sequence[float],
        shifts: Floats,
        linear: Floats | None,
        softmax: bool,
        usual: tuple[Any, Any, Any] = (-np.inf, np.inf, True),
    ) -> None:
        assert encoder.reads_numbers_alone
        engine, n_outputs = members[0][0], len(shifts)
        self._encoder, self._softmax, self._layout = encoder, softmax, engine.layout
        self._usual = usual
        self._linear = None if linear is None else self._padded(linear)

        # Each member's last layer adds its share to the sum so far, in place of a bias.
        self._members = [(planner.layout, planner.layout.planes(1)[0]) for planner, _ in members]
        for (layout, plane), (_, theta), weight in zip(
            self._members, members, weights, strict=True
        ):
            layout.pack(theta, plane)
            views, last = layout.views(plane), layout.architecture.n_layers - 1
            views["weights", last] *= weight
            shifts = shifts + views.get(("bias", last), 0.0) * np.float64(weight)
        self._shifts = Buffer(np.broadcast_to(self._padded(shifts).array[0], (1, n_outputs)))
        super().__init__(engine, len(encoder.schema.kinds), n_outputs, _FLOAT64)

    def _many(self, rows: Any) -> NDArray[Any]:
        run = super()._many
        if type(rows) is np.ndarray and rows.flags.c_contiguous and rows.flags.aligned:
            return run(rows)
        step = 1 + _CELLS_TO_COPY_AT_A_TIME // self._n_columns
        pieces = (dense(rows[first : first + step]) for first in range(0, rows.shape[0], step))
        return np.vstack([run(np.require(piece, None, ["C", "A"])) for piece in pieces])

    def _row_work(self, density: float) -> int:
        return sum(layout.architecture.row_work() for layout, _ in self._members)

    def _plan(
        self, n_threads: int, most_rows: int, index_bits: int, dtype: np.dtype[Any]
    ) -> tuple[Team, DataBuffers]:
        data = DataBuffers(self._layout, Form(0), (self._n_columns, dtype))
        programs = [self._plan_thread(data, most_rows, dtype) for _ in range(n_threads)]
        return Team(programs, most_rows), data

    def _plan_thread(self, data: DataBuffers, most_rows: int, dtype: np.dtype[Any]) -> Programs:
        layout, target = self._layout, self._engine.target
        program, once, nothing = (Program(target, layout.dtype) for _ in range(3))
        block, common = partial(layout.block, most_rows), defaultdict[Any, list[Buffer]](list)
        encoded, total = block(layout.architecture.n_features), self._shifts
        self._encode(program, data.features, encoded, 8 * dtype.itemsize)
        if self._linear:
            start, total = total, block(self._n_results)
            arguments = encoded, self._linear, start, total
            program.add(products.forward_product, *arguments, activation="identity")
        for member, plane in self._members:
            room = shared_room(block, common[member.architecture])
            pass_ = _MemberPass(member, target, most_rows, plane, data, room)
            pass_.encoded = encoded
            pass_.parameters["bias", member.architecture.n_layers - 1] = total
            total = pass_.scores()
            once.extend(pass_.programs.before)  # the curves' tables, which never change
            program.extend(pass_.programs.each_block)
        Team([Programs(once, nothing, nothing)], 1).run_rows(0, 0)

        exact = Layout(layout.architecture, _FLOAT64, target.vector_bytes // _FLOAT64.itemsize)
        results = exact.block(most_rows, round_up(self._n_results, layout.lanes))
        results, ending = results.columns(slice(self._n_results)), Program(target, _FLOAT64)
        program.add(rows.copy, total, results, bits=64)
        if self._softmax:
            ending.add(heads.softmax, results)
        ending.add(rows.scatter, results, data.results)
        program.extend(ending)
        return Programs(nothing, program, nothing)

    def _encode(self, program: Program, numbers: Buffer, out: Buffer, bits: int) -> None:
        encoder, n_numbers = self._encoder, self._n_columns
        block = cast(Numbers, encoder.blocks[0])
        maps, (*bounds, has_gaps) = (
            np.zeros((5, round_up(n_numbers, self._layout.lanes))),
            self._usual,
        )
        with np.errstate(all="ignore"):
            maps[:4, :n_numbers] = (
                block.centres,
                block.factors,
                *((end - block.centres) * block.factors for end in bounds),
            )
        maps[4, :n_numbers] = np.logical_not(has_gaps)
        arguments = numbers, Buffer(maps), out.columns(slice(n_numbers)), float(block.knee), REACH
        program.add(encoding.scale_numbers, *arguments, bits=bits)
        if missing := encoder.block(MissingFlags):
            columns = Buffer(np.array([missing.columns], np.int64))
            flags = out.columns(slice(n_numbers, encoder.n_direct))
            program.add(encoding.flag_missing, numbers, columns, flags, bits=bits)
        if curved := list(block.knots):
            starts, widths, stretches = gap_tables(list(block.knots.values()), encoder.n_knots)
            facts = np.column_stack([curved, block.centres[curved], stretches])
            tables = map(Buffer, (facts, starts, widths))
            positions = out.columns(slice(encoder.n_direct, None))
            program.add(encoding.find_positions, numbers, *tables, positions, bits=bits)

    def _padded(self, values: Floats) -> Buffer:
        matrix = self._layout.matrix(*np.atleast_2d(values).shape)
        matrix[:] = values
        return Buffer(matrix)
