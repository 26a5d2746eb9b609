"""Cyclical (sine and cosine) encoding of dates in UTC.

It is kept only so that older saved models still work. New fits use `Calendar`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.block import Block, BlockInputs, Sources
from tightknit.encoding.numbers import Numbers, chunks
from tightknit.runtime.stored_names import stored
from tightknit.tables.table import Schema, Table

WAVE_STEPS = 2**16  # Sines are rounded so that the same hour on different days shares a knot.


@stored("cycles", "columns periods waves")
@dataclass(frozen=True)
class Cycles(Block):
    """A block that encodes dates as a sine and a cosine for each period, such as a day or a year.

    All the sines come first, then the cosines. The date itself is encoded by the `Numbers` block.
    """

    columns: tuple[int, ...]
    periods: tuple[float, ...]  # in seconds
    waves: Numbers

    def sources(self, schema: Schema) -> Sources:
        both = self.columns * 2
        return Sources(both, [both[i] for i in self.waves.knots])

    def transform(self, table: Table, out: BlockInputs) -> None:
        places = table.numbers_at(self.columns)
        for rows, numbers in chunks(table):
            self.waves.write(waves_of(numbers[:, places], self.periods), out, rows)

    def slopes(self, table: Table, out: BlockInputs, side: int) -> None:
        """Write the derivative of each input with respect to its date into `out`.

        The rounding of the sines and cosines is ignored.
        """
        seconds = table.numbers[:, table.numbers_at(self.columns)]
        self.waves.write_slopes(waves := waves_of(seconds, self.periods), out, side)
        sines, cosines = np.hsplit(np.nan_to_num(waves), 2)
        rates = np.hstack([cosines, -sines]) * 2 * np.pi / np.tile(self.periods, 2)
        out.direct[:] *= rates
        out.curves[:] *= rates[:, list(self.waves.knots)]

    def is_sound(self, schema: Schema) -> bool:
        are_numbers = set(self.columns) <= set(schema.numeric)
        return are_numbers and self.waves.fits_width(2 * len(self.periods))


def waves_of(seconds: NDArray[Any], periods: tuple[float, ...]) -> Floats:
    angles = 2 * np.pi * (seconds / periods % 1)
    return np.floor(np.hstack([np.sin(angles), np.cos(angles)]) * WAVE_STEPS + 0.5) / WAVE_STEPS
