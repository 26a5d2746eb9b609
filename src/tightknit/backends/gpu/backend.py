"""The reference back end on a GPU, with full-batch passes split into chunks that fit in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import array_api_compat.torch
import numpy as np
from numpy.typing import NDArray

from tightknit.backends.gpu.card import if_room, naming, sent
from tightknit.backends.gpu.feeding import CELLS_IN_A_CHUNK, Feeder, Indices
from tightknit.backends.reference.backend import Reference, ReferencePredictor, ReferenceStepper
from tightknit.backends.reference.curvature import ReferenceCurvature
from tightknit.core.arrays import Array, Namespace
from tightknit.core.backend import Depth, Stepping
from tightknit.core.data import DataSet
from tightknit.runtime.caching import cached_property

CELLS_IN_A_PIECE = 1 << 24  # rows times units in one chunk of a full-batch pass

# Generous counts of the theta-sized and layer-sized arrays that are alive at once.
_LIKE_THETA, _LIKE_A_LAYER = 20, 16
_WORK_AT_A_TIME = 10**12
_LEAST_STEPS, _MOST_STEPS = 16, 256

_in_a_pass = naming("Lower the widths in hidden")
_in_a_step = naming("Lower batch_size or the widths in hidden")


@dataclass(frozen=True)
class Gpu(Reference):
    xp: Namespace = array_api_compat.torch

    def array(self, values: Any) -> Array:
        return sent(values, self.dtype, self.device)

    def on_host(self, values: Array) -> NDArray[Any]:
        return np.asarray(values.cpu().numpy())

    def pieces(self, data: DataSet, again: bool = True) -> Iterator[DataSet]:
        whole, order = data.located(np.arange(len(data)))
        bounds = np.append(np.arange(0, max(1, len(data)), self._piece_rows), len(data))
        return self._feeder.batches(whole, order, bounds, self._working_bytes(0) if again else None)

    def batches(self, data: DataSet, order: Indices, bounds: Indices) -> Iterator[DataSet]:
        spare_bytes = self._working_bytes(int(np.diff(bounds).max()))
        return self._feeder.batches(data, order, bounds, spare_bytes)

    def sums_by_index(self, values: Array, indices: Array, n_sums: int) -> Array:
        """Sum the rows of `values` by index, deterministically.

        On CUDA, `index_put_` sorts the indices, whereas `index_add_` sums in no fixed order.
        """
        sums = values.new_zeros((n_sums, values.shape[1]))
        return sums.index_put_((indices,), values, accumulate=True)

    loss_sum = _in_a_pass(Reference.loss_sum)
    loss_sum_and_gradient = _in_a_pass(Reference.loss_sum_and_gradient)
    jacobian = _in_a_pass(Reference.jacobian)

    @_in_a_pass
    def predictor(self, theta: Array, depth: Depth) -> ReferencePredictor:
        return _Predictor(self, self.unpack(self.array(theta)), depth)

    @_in_a_pass
    def curvature(self, theta: Array, data: DataSet, exact: bool) -> Callable[[Array], Array]:
        """Return a function for Hessian or Gauss-Newton products.

        The forward pass is cached if it fits in GPU memory. Otherwise each product repeats it.
        """
        p = self.unpack(self.array(theta))

        def operators(again: bool) -> Iterator[ReferenceCurvature]:
            return (ReferenceCurvature(self, p, piece, exact) for piece in self.pieces(data, again))

        kept = if_room(lambda: list(operators(False)), self._working_bytes(0), self.device)

        @_in_a_pass
        def multiply(direction: Array) -> Array:
            vector = self.array(direction)
            return self.on_host(sum(operator(vector) for operator in kept or operators(True)))

        return multiply

    @_in_a_pass
    def stepper(self, stepping: Stepping) -> ReferenceStepper:
        return _Stepper(self, stepping)

    def steps_at_a_time(self, work: int) -> int:
        return min(max(_LEAST_STEPS, _WORK_AT_A_TIME // work), _MOST_STEPS)

    def _working_bytes(self, batch_size: int) -> int:
        """Return the bytes of GPU memory to keep free for computation when caching a data set."""
        cells = _LIKE_A_LAYER * max(batch_size, self._piece_rows) * self._row_cells
        cells += _LIKE_THETA * self.architecture.n_parameters + CELLS_IN_A_CHUNK
        return cells * self.dtype.itemsize

    @cached_property
    def _row_cells(self) -> int:
        embeddings = self.architecture.embeddings
        return sum(self.architecture.widths) + embeddings.n_curves * embeddings.n_knots

    @property
    def _piece_rows(self) -> int:
        return max(1, CELLS_IN_A_PIECE // self._row_cells)

    @property
    def _feeder(self) -> Feeder:
        return Feeder(self.device, self.dtype)


class _Predictor(ReferencePredictor):
    __call__ = _in_a_pass(ReferencePredictor.__call__)


class _Stepper(ReferenceStepper):
    run = _in_a_step(ReferenceStepper.run)
    write = _in_a_pass(ReferenceStepper.write)
