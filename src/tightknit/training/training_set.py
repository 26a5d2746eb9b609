"""What the members of an ensemble share: the encoded rows, and how the fit is run."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.blocks import RowBlock, RowBlocks, Spill
from tightknit.backends.choice import Hardware
from tightknit.core.architecture import Architecture
from tightknit.core.data import DataSet, Subset, joined
from tightknit.core.losses import Loss
from tightknit.encoding.encoder import Encoder
from tightknit.model.decoder import Decoder
from tightknit.model.recipe import Recipe
from tightknit.model.task import Task, target_values
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.tables.rows import Rows
from tightknit.training.baseline import Baseline
from tightknit.training.members.gaussian_process import Pilot
from tightknit.training.members.monotone import Directions


def resident_bytes(recipe: Recipe, architecture: Architecture, n_sampled: int) -> int:
    """Of what stays in memory throughout: the encoded sample, the weights and a solver's state."""
    n_parameters = architecture.n_parameters
    n_vectors = {"lbfgs": 100, "lm": 4 * n_parameters}.get(recipe.solver, 20) + 2 * recipe.n_members
    n_numbers = n_parameters * n_vectors + n_sampled * architecture.n_features
    return int(n_numbers * recipe.dtype.itemsize)


@dataclass(frozen=True)
class EncodedBlocks:
    ranks: Ranks
    is_local: NDArray[np.bool_]  # the sample's rows that this rank trains on
    blocks: list[RowBlock]
    most_sampled: int | None = None
    # With groups, each sampled row's set of members that hold it out, as a number. The blocks'
    # targets then end in that number too, or in -1 for a group that the sample lacks.
    folds: NDArray[np.intp] | None = None

    @classmethod
    def of(
        cls,
        rows: Rows,
        sample: DataSet,
        encode: Callable[[Rows], DataSet],
        n_units: int,
        held_out: NDArray[np.bool_],
    ) -> "EncodedBlocks":
        """`sample` is the encoding of `rows`, and `held_out` has each member's mask over it."""
        assert rows.unsampled and rows.is_local is not None
        ranks, n_rows, read, budget = rows.unsampled
        row_bytes, folds = 8 * int(sample.values_a_row), None
        pieces: Iterator[DataSet]
        if rows.groups is None:
            pieces = map(encode, read(row_bytes))
        else:
            folds = np.unique(held_out, axis=1, return_inverse=True)[1].ravel()
            keys, firsts = np.unique(rows.groups, return_index=True)
            pieces = (_marked(encode(p), p.groups, keys, folds[firsts]) for p in read(row_bytes))
            sample = _marked(sample, rows.groups, keys, folds[firsts])
        if budget is None:
            blocks = [RowBlock.holding(joined(whole))] if (whole := list(pieces)) else []
            return cls(ranks, rows.is_local, blocks, None, folds)
        spill = Spill(sample, n_rows, budget.block)
        for piece in pieces:
            spill.add(piece)
        # A curvature product keeps two numbers for each row and unit.
        most_sampled = 1 + budget.block // (row_bytes + 2 * sample.targets.itemsize * n_units)
        return cls(ranks, rows.is_local, spill.finish(), most_sampled, folds)

    def with_sample(self, sample: DataSet, held_out: NDArray[np.bool_] | None) -> DataSet:
        """Every rank's rows, but for those held out and the rest of their groups."""
        trained, blocks = (
            self.is_local if held_out is None else self.is_local & ~held_out,
            self.blocks,
        )
        if self.folds is not None:
            barred = () if held_out is None else np.unique(self.folds[held_out])
            fetches = [partial(_unmarked, block, barred) for block in blocks]
            blocks = [RowBlock.holding(fetch())._replace(fetch=fetch) for fetch in fetches]
        blocks = [RowBlock.holding(Subset(sample, np.flatnonzero(trained))), *blocks]
        return self.ranks.with_others(RowBlocks(blocks, sample.density, self.most_sampled))


def _marked(data: DataSet, groups: Any, keys: NDArray[Any], folds: NDArray[np.intp]) -> DataSet:
    places = np.minimum(np.searchsorted(keys, groups), len(keys) - 1)
    marks = np.where(keys[places] == groups, folds[places], -1).astype(data.targets.dtype)
    return DataSet(data.features, np.column_stack([data.targets, marks]), data.weights)


def _unmarked(block: RowBlock, barred: Any) -> DataSet:
    data = block.fetch()
    kept = np.flatnonzero(~np.isin(data.targets[:, -1], barred))
    data = data.take(kept)
    return DataSet(data.features, np.ascontiguousarray(data.targets[:, :-1]), data.weights)


@dataclass(frozen=True)
class RunOptions:
    """How a fit is run, as against what is fitted."""

    seed: int
    n_threads: int
    time_limit: float = math.inf
    verbose: bool = False
    device: str = "cpu"

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.n_threads, self.device)


@dataclass(frozen=True)
class TrainingSet:
    recipe: Recipe
    decoder: Decoder
    directions: Directions | None
    data: DataSet
    baseline: Baseline
    weight_unit: float  # what the rows' weights were divided by
    options: RunOptions
    validation: DataSet | None = None  # given by the user, in place of held-out rows
    unsampled: EncodedBlocks | None = None  # more rows to train on, of which `data` is a sample

    @classmethod
    def of(
        cls, rows: Rows, recipe: Recipe, encoder: Encoder, task: Task, options: RunOptions
    ) -> "TrainingSet":
        loss, unit = recipe.make_loss(task), _mean_weight(rows)
        decoder, data = Decoder(task, loss, recipe.output), encoded(rows, recipe, encoder, task)
        baseline = Baseline(task.n_outputs(loss), recipe.output, loss, data)
        directions = Directions.of(recipe, encoder, decoder)
        return cls(recipe, decoder, directions, data, baseline, unit, options)

    @property
    def loss(self) -> Loss:
        return self.decoder.loss

    @property
    def ranks(self) -> Ranks:
        return self.unsampled.ranks if self.unsampled else ALONE

    @cached_property
    def pilot(self) -> Pilot:
        return self.ranks.agreed(Pilot.fit(self.data))

    @property
    def n_outputs(self) -> int:
        return len(self.baseline.scores)

    def without(self, held_out: NDArray[np.bool_] | None) -> DataSet:
        if self.unsampled:
            return self.unsampled.with_sample(self.data, held_out)
        return self.data if held_out is None else Subset(self.data, np.flatnonzero(~held_out))

    def real_targets(self, data: DataSet, outputs: NDArray[np.intp]) -> NDArray[Any]:
        """Those outputs' targets. Class indices become columns of booleans."""
        is_indexed = self.loss.targets == "classes"
        return np.asarray(data.targets == outputs if is_indexed else data.targets[:, outputs])

    def __sizeof__(self) -> int:
        """By this, Dask knows to send it to each worker once."""
        return int(len(self.data) * self.data.values_a_row) * self.recipe.dtype.itemsize


def encoded(
    rows: Rows,
    recipe: Recipe,
    encoder: Encoder,
    task: Task,
    name: str = "y",
    weight_unit: float = 0.0,
) -> DataSet:
    """The weights are divided by their mean, so that float32 holds them in any units."""
    with rows.places.cited():
        targets = task.encode(target_values(task, rows.y, name), recipe.make_loss(), name)
    unit, dtype = weight_unit or _mean_weight(rows), recipe.dtype
    weights = None if rows.weights is None else (rows.weights / unit).astype(dtype)
    features = encoder.transform(rows.table, dtype)
    return DataSet(features, np.ascontiguousarray(targets, dtype), weights)


def _mean_weight(rows: Rows) -> float:
    return 1.0 if rows.weights is None else float(rows.weights.mean())
