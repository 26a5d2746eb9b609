"""An encoder as kernel calls, which build the matrix one block of rows at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.memory import Buffer, DataBuffers, Layout, round_up
from tightknit.backends.cpu.team import Program
from tightknit.encoding.categories import OneHot
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import REACH, MissingFlags, Numbers, gap_tables
from tightknit.kernels import encoding
from tightknit.tables.table import Table

# For each column of numbers: the least and the most that is usual, and whether it may have gaps.
Usual = tuple[Any, Any, Any]


class CompiledEncoder:
    """Kernels read a table's numbers where they lie, and the rest in a compact form.

    That form holds the inputs of the blocks that have no kernel, and one number for each one-hot
    column. The program's loss counts the numbers that are not usual.
    """

    def __init__(self, encoder: Encoder, layout: Layout, usual: Usual) -> None:
        self._encoder, self._layout, self._usual = encoder, layout, usual
        self._rest = encoder.without(Numbers, MissingFlags, OneHot)
        spans = zip(*(encoder.spans(type(block)) for block in self._rest.blocks), strict=True)
        self._places = [
            j for group in spans for span in group for j in range(span.start, span.stop)
        ]
        one_hot = encoder.block(OneHot)
        self.n_compact = len(self._places) + (len(one_hot.vocabularies) if one_hot else 0)

    def compact(self, table: Table) -> NDArray[Any]:
        compact = np.zeros((len(table), self.n_compact), self._layout.dtype)
        if self._places:
            self._rest.fill(compact, table)
        for j, ones in enumerate(self._encoder.one_hot_inputs(table), len(self._places)):
            compact[:, j] = ones
        return compact

    def plan(self, program: Program, data: DataBuffers, most_rows: int, bits: int) -> Buffer:
        """Returns the block of the matrix. `bits` is the size of the table's floats."""
        n_features = self._layout.architecture.n_features
        # The spare column takes the 1 of a label that has no input.
        out = self._layout.block(most_rows, n_features + 1).columns(slice(n_features))
        if self.n_compact:
            program.add(encoding.clear, out)
        if numbers := self._encoder.block(Numbers):
            self._plan_numbers(program, numbers, data.features, out, bits)
        if self.n_compact:
            places = Buffer(np.array([self._places], np.int64))
            program.add(encoding.spread, data.compact, places, out, self.n_compact)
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
        if curved := list(block.knots):
            starts, widths, stretches = gap_tables(list(block.knots.values()), encoder.n_knots)
            facts = np.column_stack([curved, block.centres[curved], stretches])
            tables = map(Buffer, (facts, starts, widths))
            program.add(encoding.find_positions, numbers, *tables, curves, bits=bits)
