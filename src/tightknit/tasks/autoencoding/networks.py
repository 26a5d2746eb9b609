"""Running a fitted autoencoder's members: for oddness, reasons, expected cells and components."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware
from tightknit.core.arrays import Floats
from tightknit.core.data import dense
from tightknit.metrics.accumulator import Predictions
from tightknit.metrics.intervals import Scores
from tightknit.model.model import Model
from tightknit.runtime.threads import resolve_threads, thread_limit
from tightknit.tables.table import Table
from tightknit.tasks.autoencoding.features import Cells
from tightknit.tasks.autoencoding.metrics import FillAccumulator
from tightknit.tasks.autoencoding.task import Duty, task_of
from tightknit.tasks.autoencoding.variables import LabelVariable

MOST_SWAPPED = 0.3  # of a row's cells, in training. Half as many are swapped on average.

_INPUTS_AT_A_TIME = 400_000
_PRIOR_LOG_ODDS = float(np.log(MOST_SWAPPED / (2 - MOST_SWAPPED)))
_HIDDEN_TO_SCORE = 0.2  # of the cells
_SHARE_OF_RARITY = 0.25  # of a cell's rarity in its own column, which its surprise includes
_MOST_LOG_RATIO = 12.0


class Networks:
    """The members of a fitted autoencoder, on given hardware."""

    def __init__(self, model: Model, hardware: Hardware) -> None:
        self._task, self._features = task_of(model), task_of(model).features
        self._predictors = model.predictors("scores", hardware)
        self._n_threads = resolve_threads(hardware.n_jobs)

    def chunks(self, table: Table) -> Iterator[Cells]:
        """Yield the table's rows, encoded, in pieces that bound the memory."""
        size = max(256, _INPUTS_AT_A_TIME // len(self._features.input_columns))
        for first in range(0, len(table) or 1, size):
            piece = table if len(table) <= size else table.take(slice(first, first + size))
            yield self._features.encode(replace(piece, numbers=dense(piece.numbers)))

    def over(self, table: Table, compute: Callable[[Cells], NDArray[Any]]) -> NDArray[Any]:
        """Return what one of the methods below gives for all the rows of a table."""
        with thread_limit(self._n_threads):
            return np.concatenate(list(map(compute, self.chunks(table))))

    def components(self, cells: Cells) -> NDArray[Any]:
        return self._mean("bottleneck", cells.inputs)

    def oddness(self, cells: Cells) -> Floats:
        return self._task.blend(self.signals(cells))

    def signals(self, cells: Cells) -> Floats:
        """Return four signs that a row is odd, which each catch what the others miss.

        They are how noisy it looks, its Mahalanobis distance, how rare its cells are one by one,
        and the surprise of its oddest cells given the rest.
        """
        task, points = self._task, self.coordinates(cells)
        whitened = [whitening(points) for whitening in task.whitenings]
        pairs = zip(task.members_with("noise detector"), whitened, strict=True)
        noise = sum(self._run(i, rows).sum(axis=1, dtype=np.float64) for i, rows in pairs)
        distance = np.log(1e-3 + np.einsum("ij,ij->i", whitened[0], whitened[0]) / points.shape[1])
        inside, outside = self._features.rarities(cells)
        n_known = np.maximum(np.sum(~cells.gaps, axis=1), 1)
        rarity = (inside + outside).sum(axis=1) * cells.gaps.shape[1] / n_known
        surprises = self._surprises(cells, inside, outside)
        most = surprises.max(axis=1)
        surprise = most + np.log(np.exp(surprises - most[:, None]).sum(axis=1))
        return np.column_stack([noise / len(whitened), distance, rarity, surprise])

    def coordinates(self, cells: Cells) -> Floats:
        """Return the rows as points. Gaps are filled by the imputer of the detectors' rows."""
        first = self._task.members_with("imputer")[0]
        guesses = self._run(first, cells.inputs[cells.gaps.any(axis=1)])
        return self._features.coordinates(cells, guesses)

    def surprises(self, cells: Cells) -> Floats:
        """Return how surprising each cell is given the rest of its row, as (rows, columns)."""
        return self._surprises(cells, *self._features.rarities(cells))

    def fills(self, cells: Cells) -> list[NDArray[Any]]:
        """Return for each column what is expected in its gaps: numbers, or labels."""
        has_gaps = cells.gaps.any(axis=1)
        outputs = self._mean("imputer", cells.inputs[has_gaps])
        return [
            self._decoded(outputs[is_gap], i) for i, is_gap in enumerate(cells.gaps[has_gaps].T)
        ]

    def expected(self, inputs: NDArray[np.float32], column: int) -> NDArray[Any]:
        """Return what is expected in one column of each row, from the row's other cells."""
        is_hidden = np.arange(self._features.n_columns)[None] == column
        return self._decoded(
            self._mean("imputer", self._features.masked(inputs, is_hidden)), column
        )

    def fill_scores(self, pieces: Iterator[tuple[Cells, Sequence[int]]]) -> dict[str, Scores]:
        """Hide a fifth of the cells, and score the imputers and the columns' means on them.

        Each piece has rows, and the members that are to fill them.
        """
        features, generator = self._features, np.random.default_rng(0)
        ours, constant = FillAccumulator(features), FillAccumulator(features)
        for cells, members in pieces:
            is_hidden = generator.random(cells.gaps.shape) < _HIDDEN_TO_SCORE
            inputs = features.masked(cells.inputs, is_hidden)
            truth = np.where(is_hidden[:, features.output_columns], features.targets(cells), np.nan)
            ours.add(Predictions(np.mean([self._run(i, inputs) for i in members], axis=0)), truth)
            constant.add(Predictions(np.broadcast_to(features.mean_outputs, truth.shape)), truth)
        return {"network": ours.results(), "constant": constant.results()}

    def _surprises(self, cells: Cells, inside: Floats, outside: Floats) -> Floats:
        # The odds that a cell was swapped are its chance in any row, over its chance in this one.
        log_odds = self._mean("cell detector", cells.inputs[:, self._features.judged_inputs])
        log_ratios = np.minimum(log_odds - _PRIOR_LOG_ODDS, _MOST_LOG_RATIO)
        softened = np.log1p(np.exp(log_ratios + _SHARE_OF_RARITY * inside, dtype=np.float32))
        return np.where(cells.gaps, 0, softened + outside)

    def _decoded(self, outputs: NDArray[Any], column: int) -> NDArray[Any]:
        features = self._features
        if (v := features.value_variables.get(column)) is None:
            return np.full(len(outputs), None if column in features.schema.labelled else np.nan)
        variable, own = features.variables[v], outputs[:, features.output_spans[v]]
        if isinstance(variable, LabelVariable):
            return variable.decoded(own, may_be_other=features.schema.kinds[column] == "text")
        return variable.decoded(own)

    def _mean(self, duty: Duty, inputs: NDArray[Any]) -> NDArray[Any]:
        members = self._task.members_with(duty)
        return np.asarray(sum(self._run(i, inputs) for i in members) / np.float32(len(members)))

    def _run(self, member: int, inputs: NDArray[Any]) -> NDArray[Any]:
        if not len(inputs):
            return np.empty((0, self._task.widths(self._task.duties[member])[1]), np.float32)
        return self._predictors[member](np.ascontiguousarray(inputs, np.float32))
