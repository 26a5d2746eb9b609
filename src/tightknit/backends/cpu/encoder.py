"""Compiled CPU feature encoding, which builds the feature matrix one block of rows at a time."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.memory import Buffer, DataBuffers, Layout, round_up
from tightknit.backends.cpu.team import Program
from tightknit.encoding.categories import OneHot
from tightknit.encoding.dates.calendar import WAVE_HEIGHT, Calendar
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import REACH, MissingFlags, Numbers, gap_tables
from tightknit.kernels import encoding
from tightknit.kernels.calendar import TIMELINE, timeline
from tightknit.tables.table import Table

# For each numeric column: the lowest and highest usual values, and whether missing values are
# usual.
Usual = tuple[Any, Any, Any]


class CompiledEncoder:
    """A fitted encoder that runs as compiled kernels, reading a table's numeric columns in place.

    All other inputs are first computed in NumPy, as a *compact* matrix. That holds the outputs of
    the encoder blocks that have no kernel, one index for each one-hot column, and the offsets of
    local times from UTC.

    `usual` gives each numeric column's lowest and highest expected values, and whether missing
    values are expected. The program counts the values that break those expectations, and reports
    that count in place of a loss.
    """

    def __init__(self, encoder: Encoder, layout: Layout, usual: Usual) -> None:
        self._encoder, self._layout, self._usual = encoder, layout, usual
        self._rest = encoder.without(Numbers, MissingFlags, OneHot, Calendar)
        spans = zip(*(encoder.spans(type(block)) for block in self._rest.blocks), strict=True)
        self._places = [j for span in chain(*spans) for j in range(span.start, span.stop)]
        self._one_hot = one_hot = encoder.block(OneHot)
        self._first_one = encoder.spans(OneHot)[0].start if one_hot else 0
        self._n_features = layout.architecture.n_features
        self._timelines = calendar.timelines if (calendar := encoder.block(Calendar)) else {}
        self._zones = {i: line.zone for i, line in self._timelines.items() if line.zone}
        self._n_spread = len(self._places) + (len(one_hot.vocabularies) if one_hot else 0)
        self.n_compact = self._n_spread + len(self._zones)

    def compact(self, table: Table) -> NDArray[Any]:
        """Return the matrix of inputs that must be computed in NumPy before the kernels run.

        It holds the outputs of the encoder blocks that have no kernel, one index for each one-hot
        column, and the offsets of local times from UTC.
        """
        compact = np.zeros((len(table), self.n_compact), self._layout.dtype)
        if self._places:
            self._rest.fill(compact, table)
        if self._one_hot:
            columns = self._one_hot.ones(table, self._first_one, self._n_features)
            for j, ones in enumerate(columns, len(self._places)):
                compact[:, j] = ones
        for j, (i, zone) in enumerate(self._zones.items(), self._n_spread):
            compact[:, j] = np.round(table.local_times(i, zone) - table.number_column(i))
        return compact

    def plan(self, program: Program, data: DataBuffers, most_rows: int, bits: int) -> Buffer:
        """Add the encoding kernels to the program, and return the buffer of encoded rows.

        `bits` is the bit width of the table's floats, 32 or 64.
        """
        n_features = self._n_features
        # The spare column receives the 1 of a category that has no one-hot column.
        out = self._layout.block(most_rows, n_features + 1).columns(slice(n_features))
        if self._n_spread or self._timelines:
            program.add(encoding.clear, out)
        if numbers := self._encoder.block(Numbers):
            self._plan_numbers(program, numbers, data.features, out, bits)
        if self._timelines:
            self._plan_dates(program, data, out, bits)
        if self._n_spread:
            places = Buffer(np.array([self._places], np.int64))
            program.add(encoding.spread, data.compact, places, out, self._n_spread)
        return out

    def _plan_numbers(
        self, program: Program, block: Numbers, numbers: Buffer, out: Buffer, bits: int
    ) -> None:
        encoder, n_numbers, (*bounds, has_gaps) = self._encoder, len(block.centres), self._usual
        direct, curves, _ = map(out.columns, encoder.spans(Numbers))
        maps = np.zeros((5, round_up(n_numbers, self._layout.lanes)))
        with np.errstate(all="ignore"):
            scaled_bounds = [(end - block.centres) * block.factors for end in bounds]
        maps[:4, :n_numbers] = block.centres, block.factors, *scaled_bounds
        maps[4, :n_numbers] = np.logical_not(has_gaps)
        arguments = numbers, Buffer(maps), direct, float(block.knee), REACH
        program.add(encoding.scale_numbers, *arguments, bits=bits)
        if missing := encoder.block(MissingFlags):
            columns = Buffer(np.searchsorted(encoder.schema.numeric, [missing.columns]))
            flags = out.columns(encoder.spans(MissingFlags)[0])
            program.add(encoding.flag_missing, numbers, columns, flags, bits=bits)
        self._plan_curves(program, block, numbers, range(n_numbers), curves, bits)

    def _plan_curves(
        self,
        program: Program,
        block: Numbers,
        numbers: Buffer,
        columns: Sequence[int],
        out: Buffer,
        bits: int,
    ) -> None:
        """Plan the kernel that finds each number's position among its embedding's knots.

        `columns` gives the index in `numbers` of each of the block's columns.
        """
        if curved := list(block.knots):
            knots = list(block.knots.values())
            starts, widths, stretches = gap_tables(knots, self._encoder.n_knots)
            facts = np.column_stack([np.take(columns, curved), block.centres[curved], stretches])
            tables = map(Buffer, (facts, starts, widths))
            program.add(encoding.find_positions, numbers, *tables, out, bits=bits)

    def _plan_dates(self, program: Program, data: DataBuffers, out: Buffer, bits: int) -> None:
        encoder, shifts = self._encoder, {i: j for j, i in enumerate(self._zones, self._n_spread)}
        direct, curve, _ = (span.start for span in encoder.spans(Calendar))
        for i, line in self._timelines.items():
            column, trend = encoder.schema.numeric.index(i), line.trend
            positions = out.columns(slice(curve, curve + len(trend.knots)))
            self._plan_curves(program, trend, data.features, [column], positions, bits)
            curve += line.n_curves
            places = column, shifts.get(i, -1), curve - 1 if line.has_hours else -1, direct
            scaling = line.first, line.last, trend.centres[0], trend.factors[0], trend.knee, REACH
            facts = np.array([[(*places, *scaling, WAVE_HEIGHT, encoder.n_knots - 1)]], TIMELINE)
            cycles = (Buffer(np.array([each], float)) for each in (line.periods, line.weekdays))
            arguments = data.features, data.compact, Buffer(facts), *cycles, out
            program.add(timeline, *arguments, bits=bits)
            direct += line.n_direct
