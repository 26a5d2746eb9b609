"""The division of a mini-batch step into parallel tasks."""

from itertools import pairwise
from typing import NamedTuple

from tightknit.backends.cpu.planner import BLOCK_ROWS, Planner
from tightknit.kernels.records import MAX_BLOCK_ROWS

_WORK_TO_MEET_AT_BARRIERS = 150_000  # multiply-adds of the forward pass
_ROWS_LIKE_AN_UPDATE = 4
_FEW_ROWS, _LEAST_WIDTH_FOR_SLABS = 32, 256


class Sharing(NamedTuple):
    """The plan for dividing a mini-batch step between threads.

    For a small layer, each task computes a gradient from its own rows, and these are summed.

    For a `large` layer, that sum would dominate the memory traffic. So each task computes the
    gradient of its own share of the weights from all the rows, and applies it while it is in cache.

    When a task has few rows, fetching all the weights would cost more than multiplying by them. So
    the layers `in_slabs` are also split by columns in the forward and backward passes.
    """

    n_threads: int
    n_tasks: int  # With more tasks than threads, a slow core can take fewer of them.
    large: set[int]
    in_slabs: set[int]

    @classmethod
    def of(
        cls, engine: Planner, batch_size: int, row_work: int, is_sparse: bool, is_lazy: bool
    ) -> "Sharing":
        n_rows = batch_size + _ROWS_LIKE_AN_UPDATE
        n_threads = engine.threads_for(n_rows, row_work, _WORK_TO_MEET_AT_BARRIERS)
        own_rows = -(-batch_size // n_threads)
        shapes = dict(enumerate(pairwise(engine.architecture.widths)))
        large = {
            layer
            for layer, (n_inputs, n_outputs) in shapes.items()
            if 2 * n_inputs * n_outputs > max(own_rows, 64) * (n_inputs + n_outputs)
        }
        if engine.architecture.scaled:  # The scales' gradient comes from whole rows of this one's.
            large -= {0}
        if is_sparse:
            large = large | {0} if is_lazy else large - {0}
        if n_threads == 1:
            return cls(1, 1, large, set())
        least, in_slabs = max(_LEAST_WIDTH_FOR_SLABS, n_threads * engine.layout.line), set()
        if own_rows <= _FEW_ROWS and batch_size <= MAX_BLOCK_ROWS:
            narrowest = {layer: min(shape) for layer, shape in shapes.items()}
            # The first layer has no backward product, and sparse rows have their own kernel.
            narrowest[0] = 0 if is_sparse else shapes[0][1]
            in_slabs = {layer for layer in large if narrowest[layer] >= least}
        # In other cases, doubling the tasks would fetch the weights twice as often.
        is_divisible = in_slabs or own_rows > BLOCK_ROWS
        return cls(n_threads, n_threads * (2 if is_divisible else 1), large, in_slabs)
