"""Out-of-core training data, loaded one block at a time from memory or from disk.

Each block is a random sample of all the rows.
"""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import DataSet, Leg, Walk, joined
from tightknit.runtime.atomic_files import blaming_tmpdir
from tightknit.runtime.caching import cached_property
from tightknit.runtime.threads import ahead


class RowBlock(NamedTuple):
    """A block of rows: its size, its total sample weight, and a function that loads it."""

    n_rows: int
    total_weight: float
    fetch: Callable[[], DataSet]

    @classmethod
    def holding(cls, data: DataSet) -> "RowBlock":
        return cls(len(data), data.total_weight, lambda: data)


class RowBlocks(DataSet):
    """A data set stored as blocks. The next block is prefetched while one is in use."""

    def __init__(
        self, blocks: Sequence[RowBlock], density: float, most_sampled: int | None
    ) -> None:
        """Wrap the blocks. `most_sampled` caps the rows that `sample` holds in memory."""
        self._blocks, self._density, self._most_sampled = blocks, density, most_sampled

    def __len__(self) -> int:
        return sum(block.n_rows for block in self._blocks)

    @cached_property
    def total_weight(self) -> float:
        return sum(block.total_weight for block in self._blocks)

    @property
    def density(self) -> float:
        return self._density

    def parts(self) -> Iterator[DataSet]:
        return ahead(block.fetch() for block in self._blocks if block.n_rows)

    def walk(self, generator: np.random.Generator) -> Walk:
        """Return a function that yields one epoch's mini-batches in a random order.

        The blocks are shuffled, and so are the rows within each block.
        """
        shuffler = np.random.default_rng(generator.integers(2**63))
        blocks = [self._blocks[i] for i in shuffler.permutation(len(self._blocks))]
        shuffled = (block.fetch().located(shuffler.permutation(block.n_rows)) for block in blocks)
        return _Walk(ahead(shuffled))

    def sample(self, size: int, generator: np.random.Generator) -> DataSet:
        wanted, taken = min(size, self._most_sampled or size), []
        for i in generator.permutation(len(self._blocks)):
            taken.append(self._blocks[i].fetch().sample(wanted, generator))
            if (wanted := wanted - len(taken[-1])) <= 0:
                break
        return joined(taken)


class _Walk:
    """A callable that yields an epoch's mini-batches from one block of rows after another.

    Rows are copied only for a batch that spans more than one block.
    """

    def __init__(self, blocks: Iterator[tuple[DataSet, NDArray[np.int64]]]) -> None:
        self._blocks, self._start = blocks, 0
        self._data, self._order = next(blocks)

    def __call__(self, bounds: NDArray[np.int64]) -> Iterator[Leg]:
        while len(bounds) > 1:
            n_batches = int(np.searchsorted(bounds, self._stop, "right")) - 1
            if n_batches:
                within = bounds[: n_batches + 1] - self._start
                yield Leg(self._data, self._order, within, self._start)
            else:
                yield self._across_blocks(*bounds[:2].tolist())
            bounds = bounds[max(1, n_batches) :]

    @property
    def _stop(self) -> int:
        return self._start + len(self._order)

    def _across_blocks(self, first: int, stop: int) -> Leg:
        pieces = [self._data.take(self._order[first - self._start :])]
        while self._stop < stop:
            self._start = self._stop
            self._data, self._order = next(self._blocks)
            pieces.append(self._data.take(self._order[: stop - self._start]))
        return Leg(joined(pieces), np.arange(stop - first), np.array([0, stop - first]), first)


class Spill:
    """A temporary file that shuffles a stream of rows into blocks on disk.

    Rows are dealt to the blocks like shuffled cards, so no ordering in the source survives. The
    file has no name, so nothing is left behind however the process ends.
    """

    def __init__(self, like: DataSet, most_rows: int, block_bytes: int) -> None:
        self._forms = [(array.shape[1:], array.dtype) for array in _arrays(like)]
        self._row_bytes = np.array([array[:1].nbytes for array in _arrays(like)])
        self._n_bytes = most_rows * int(self._row_bytes.sum())
        n_blocks = max(1, -(-self._n_bytes // block_bytes))
        sizes = np.tile(self._row_bytes * -(-most_rows // n_blocks), n_blocks)
        self._starts = (np.cumsum(sizes) - sizes).reshape(n_blocks, -1)  # each array's file offset
        self._counts, self._weights = np.zeros(n_blocks, np.int64), np.zeros(n_blocks)
        # Each flush writes to every block, so rows are buffered until there are two blocks' worth.
        self._deck, self._n_waiting = self._empty(2 * -(-most_rows // n_blocks)), 0
        self._generator, self._lock = np.random.default_rng(0), threading.Lock()
        with blaming_tmpdir("the shuffled rows", self._n_bytes):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)

    def add(self, data: DataSet) -> None:
        first = 0
        while first < len(data):
            n_rows = min(len(data) - first, len(self._deck[0]) - self._n_waiting)
            for room, array in zip(self._deck, _arrays(data), strict=True):
                room[self._n_waiting : self._n_waiting + n_rows] = array[first : first + n_rows]
            first, self._n_waiting = first + n_rows, self._n_waiting + n_rows
            if self._n_waiting == len(self._deck[0]):
                self._deal()

    def finish(self) -> list[RowBlock]:
        """Write any buffered rows, and return the blocks."""
        self._deal()
        self._deck = []
        sizes = zip(self._counts.tolist(), self._weights.tolist(), strict=True)
        return [RowBlock(*size, partial(self._read, block)) for block, size in enumerate(sizes)]

    def _deal(self) -> None:
        """Shuffle the buffered rows, and append them to the blocks in round-robin order."""
        order, n_blocks = self._generator.permutation(self._n_waiting), len(self._counts)
        turn, self._n_waiting = int(self._counts.sum()), 0
        for i in range(min(n_blocks, len(order))):
            block, rows = (turn + i) % n_blocks, order[i::n_blocks]
            hand = DataSet(*(array.take(rows, axis=0) for array in self._deck))
            places = self._starts[block] + self._counts[block] * self._row_bytes
            for place, array in zip(places.tolist(), _arrays(hand), strict=True):
                self._write(place, array)
            self._counts[block] += len(hand)
            self._weights[block] += hand.total_weight

    def _write(self, place: int, array: NDArray[Any]) -> None:
        with blaming_tmpdir("the shuffled rows", self._n_bytes):
            self._file.seek(place)
            self._file.write(array.data)
            self._file.flush()

    def _read(self, block: int) -> DataSet:
        arrays = self._empty(self._counts[block])
        with self._lock:
            for place, array in zip(self._starts[block], arrays, strict=True):
                self._file.seek(place)
                if self._file.readinto(array.reshape(-1).data) != array.nbytes:
                    raise OSError("The temporary file of shuffled rows has been cut short.")
        return DataSet(*arrays)

    def _empty(self, n_rows: int) -> list[NDArray[Any]]:
        return [np.empty((n_rows, *shape), dtype) for shape, dtype in self._forms]


def _arrays(data: DataSet) -> list[NDArray[Any]]:
    return [array for array in (data.features, data.targets, data.weights) if array is not None]
