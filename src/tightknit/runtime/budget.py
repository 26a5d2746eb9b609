"""The division of the `max_memory` limit between reading, sampling and training."""

import math
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

from tightknit.runtime.checks import refuse_setting
from tightknit.runtime.diagnostics import InputError, advice, option, warn

SAMPLE_ROWS = 100_000  # enough to estimate any quantile that we use, and for a validation set

_LEAST_SAMPLE_ROWS = 1000
_LIBRARIES = 500e6  # bytes taken by Python, NumPy, SciPy, scikit-learn, LLVM and Arrow
_LEAST_ROOM = 100e6
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) ?([KMGT]?)(I?)B?")


@dataclass(frozen=True)
class Budget:
    """A memory limit in bytes, and the share of it that each stage of a fit may use.

    Each share leaves room for the temporary copies made while working on it.
    """

    limit: float = 1e9

    @classmethod
    def checked(cls, size: Any) -> "Budget":
        """Return the budget for a number of bytes, or for text such as "500MB" or "2GiB"."""
        limit = float(size) if isinstance(size, Real) else 0.0
        if isinstance(size, str) and (match := _SIZE.fullmatch(size.strip().upper())):
            limit = float(match[1]) * (1024 if match[3] else 1000) ** " KMGT".index(match[2] or " ")
        if not 1e6 <= limit < 1e18:
            refuse_setting("max_memory", "be a size such as 800MB or 4GB", size)
        return cls(limit)

    def warn_if_small(self) -> None:
        if self.limit < _LIBRARIES + _LEAST_ROOM:
            warn(
                f"{option('max_memory')} is {self.limit / 1e6:,.0f} MB, but with Python and its "
                f"libraries a run takes up to {(_LIBRARIES + _LEAST_ROOM) / 1e6:,.0f} MB. It will "
                "use the least that it can."
            )

    @property
    def piece(self) -> int:
        """The number of bytes of a file to read at a time. Larger chunks would be no faster."""
        return int(min(self._room / 30, 200e6))

    @property
    def block(self) -> int:
        """The size in bytes of one block of encoded rows during training."""
        return int(min(self._room / 15, 500e6))

    def sample_size(self, n_bytes: int, n_rows: int = 1) -> int:
        """Return how many rows to sample, given that `n_rows` rows take `n_bytes` unencoded."""
        fitting = int(self._room / 15) * n_rows // max(1, n_bytes)
        return min(SAMPLE_ROWS, max(_LEAST_SAMPLE_ROWS, fitting))

    def check_resident(self, n_bytes: int) -> None:
        """Raise an error if the data that stays in memory throughout a fit is too large.

        `n_bytes` covers the encoded sample, the weights and the solver's state.
        """
        if n_bytes > self._room / 2:
            size = f"{math.ceil((_LIBRARIES + 2.5 * n_bytes) / 1e6)}MB"
            raise InputError(
                f"The network and the encoded sample need a {option('max_memory')} of about "
                f"{size}. Give {advice('max_memory', size)}, or use fewer members, narrower layers "
                "or fewer columns."
            )

    @property
    def _room(self) -> float:
        return max(self.limit - _LIBRARIES, _LEAST_ROOM)
