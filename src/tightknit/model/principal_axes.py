"""Principal component analysis, which narrows the features that a model has learned."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.stored_names import stored


@stored("principal_axes", "centre axes")
@dataclass(frozen=True)
class PrincipalAxes:
    """A map of points onto their principal axes, from the one along which they vary most."""

    centre: Floats
    axes: Floats  # (features, components)

    @classmethod
    def fit(cls, points: NDArray[Any], n_components: int) -> "PrincipalAxes":
        """Return the projection. Components beyond the rows or columns of `points` are always 0."""
        centre = points.mean(axis=0, dtype=np.float64)
        axes = np.linalg.svd(offsets := points - centre, full_matrices=False).Vh[:n_components].T
        # The signs would otherwise depend on the linear algebra library.
        axes = axes * np.where(np.sum((offsets @ axes) ** 3, axis=0) < 0, -1, 1)
        return cls(centre, np.pad(axes, ((0, 0), (0, n_components - axes.shape[1]))))

    def __call__(self, points: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((points - self.centre) @ self.axes, points.dtype)

    def check(self, width: int) -> None:
        if self.centre.shape != (width,) or self.axes.shape[:-1] != (width,):
            raise ValueError("its projection does not match its networks.")
