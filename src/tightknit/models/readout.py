"""The last step from an ensemble's mean scores to the model's own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats


@dataclass(frozen=True)
class Readout:
    """gain * scores + shifts + (the direct features) @ linear."""

    gain: float
    shifts: Floats
    linear: Floats | None = None

    def apply(self, scores: Floats, features: NDArray[Any]) -> Floats:
        adjusted = self.gain * scores + self.shifts
        if self.linear is not None:
            # Not a BLAS call, whose threads `n_jobs` would not bound.
            adjusted += np.einsum("ij,jk", features[:, : len(self.linear)], self.linear)
        return adjusted

    def check(self, n_direct: int, n_outputs: int) -> None:
        fits = self.linear is None or self.linear.shape == (n_direct, n_outputs)
        if not (fits and self.shifts.shape == (n_outputs,)):
            raise ValueError("its readout does not match its network.")
