"""Format 1's inputs for dates: where each falls in the day, the week and the year, in UTC."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.block import Block, BlockInputs, EncoderConfig, Sources
from tightknit.encoding.numbers import Numbers, chunks, sampled_rows
from tightknit.runtime.stored_names import stored
from tightknit.tables.table import Schema, Table

WAVE_STEPS = 2**16  # sines are rounded, or the same hour of two days would get two knots

_LEAST_TURNS = 1.5
_DAY = 86400.0
_PERIODS = (_DAY, 7 * _DAY, 365.2425 * _DAY)


@stored("cycles", "columns periods waves")
@dataclass(frozen=True)
class Cycles(Block):
    """A sine for each cycle of a date, then a cosine for each. `Numbers` has the date itself."""

    columns: tuple[int, ...]
    periods: tuple[float, ...]  # in seconds
    waves: Numbers

    @classmethod
    def fit(cls, table: Table, config: EncoderConfig, more_to_come: bool) -> Self | None:
        dates = [i for i, kind in enumerate(table.schema.kinds) if kind == "date"]
        if not (dates and config.is_format_1):
            return None
        seconds = table.numbers[:, table.numbers_at(dates)][sampled_rows(table)]
        cycles = [(j, p) for j in range(len(dates)) for p in _PERIODS if _repeats(seconds[:, j], p)]
        if not cycles:
            return None
        places, periods = zip(*cycles, strict=True)
        waves = Numbers.fit_columns(_waves(seconds[:, places], periods).T, config, more_to_come)
        return cls(tuple(dates[j] for j in places), periods, waves)

    def sources(self, schema: Schema) -> Sources:
        both = self.columns * 2
        return Sources(both, [both[i] for i in self.waves.knots])

    def transform(self, table: Table, out: BlockInputs) -> None:
        places = table.numbers_at(self.columns)
        for rows, numbers in chunks(table):
            self.waves.write(_waves(numbers[:, places], self.periods), out, rows)

    def slopes(self, table: Table, out: BlockInputs, side: int) -> None:
        """As if the waves were not rounded."""
        seconds = table.numbers[:, table.numbers_at(self.columns)]
        self.waves.write_slopes(waves := _waves(seconds, self.periods), out, side)
        sines, cosines = np.hsplit(np.nan_to_num(waves), 2)
        rates = np.hstack([cosines, -sines]) * 2 * np.pi / np.tile(self.periods, 2)
        out.direct[:] *= rates
        out.curves[:] *= rates[:, list(self.waves.knots)]

    def is_sound(self, schema: Schema) -> bool:
        are_numbers = set(self.columns) <= set(schema.numeric)
        return are_numbers and self.waves.fits_width(2 * len(self.periods))


def _repeats(seconds: NDArray[np.floating], period: float) -> bool:
    """Whether the dates go round this cycle enough times, and fall on several points of it."""
    values = seconds[~np.isnan(seconds)]
    return bool(
        len(values) and np.ptp(values) > _LEAST_TURNS * period and np.ptp(values % period) > 0
    )


def _waves(seconds: NDArray[Any], periods: tuple[float, ...]) -> Floats:
    angles = 2 * np.pi * (seconds / periods % 1)
    return np.floor(np.hstack([np.sin(angles), np.cos(angles)]) * WAVE_STEPS + 0.5) / WAVE_STEPS
