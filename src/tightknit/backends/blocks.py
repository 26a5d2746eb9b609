"""Rows that come a block at a time. Each block is a fair sample of them all."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import DataSet, Leg, Walk, joined
from tightknit.runtime.threads import ahead


class Block(NamedTuple):
    n_rows: int
    total_weight: float
    fetch: Callable[[], DataSet]

    @classmethod
    def holding(cls, data: DataSet) -> "Block":
        return cls(len(data), data.total_weight, lambda: data)


class Blocks(DataSet):
    """One block is fetched while another is in use."""

    def __init__(self, blocks: Sequence[Block], density: float, most_sampled: int | None) -> None:
        """`most_sampled` bounds the rows of a sample, which is held in memory."""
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
        """The blocks in a random order, and each one's rows likewise."""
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
    def __init__(self, blocks: Iterator[tuple[DataSet, NDArray[np.int64]]]) -> None:
        self._blocks, self._start = blocks, 0
        self._data, self._order = next(blocks)

    def __call__(self, bounds: NDArray[np.int64]) -> Iterator[Leg]:
        while len(bounds) > 1:
            n_batches = int(np.searchsorted(bounds, self._stop, "right")) - 1
            if n_batches:
                yield Leg(
                    self._data, self._order, bounds[: n_batches + 1] - self._start, self._start
                )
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
