"""A model's raw outputs on rows with known targets, kept with those rows for further analysis."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware
from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet, is_sparse
from tightknit.core.missing_targets import filled
from tightknit.metrics.accumulator import MetricAccumulator, Predictions
from tightknit.metrics.intervals import Scores
from tightknit.model.members import Readout
from tightknit.model.model import Model
from tightknit.model.settings import Settings
from tightknit.model.task import Task
from tightknit.runtime.caching import cached_property
from tightknit.tables.rows import Rows, renumbered

_MOST_COLUMNS_TO_SHUFFLE = 2000
_CELLS_TO_SHUFFLE = 400_000
_SCORES_FOR_A_PART = 20_000  # With many more, two parts lose nothing, and take less time than five.


class Fold(NamedTuple):
    """One validation fold: its rows, and a predict function for the members that held it out."""

    rows: NDArray[np.intp]  # positions in the evaluation's `source`
    trained: NDArray[np.bool_]  # marks the training rows that those members learned from
    predict: Callable[[Any], NDArray[Any]]  # from encoded rows to those members' mean scores
    readout: Readout | None = None  # the calibration, with a linear part fitted without these rows
    # From the encoded matrix and a choice of its rows to the inputs that those members get.
    encoded: Callable[[Any, Any], Any] = lambda features, rows: features[rows]


@dataclass(frozen=True)
class Evaluation:
    """A model's raw outputs (`scores`) on some of the rows of `source`, ordered by fold."""

    model: Model
    source: Rows
    folds: list[Fold]
    data: DataSet  # the scored rows, encoded
    scores: Floats
    is_unseen: bool = True  # False if these are training rows, since none were held out
    # For each of `parts`, the task with a threshold, say, that was tuned without that part.
    part_tasks: tuple[Task, ...] = ()

    @classmethod
    def on_rows(cls, model: Model, rows: Rows, hardware: Hardware) -> "Evaluation":
        data = model.task.data_set(rows, model.encoder, model.recipe.dtype)
        predict = partial(model.mean_scores, hardware=hardware)
        fold = Fold(np.arange(len(data)), np.zeros(0, bool), predict)
        return cls(model, rows, [fold], data, model.scores_of(data.features, hardware))

    def with_settings(self, settings: Settings) -> "Evaluation":
        tasks = tuple(task.with_settings(settings) for task in self.part_tasks)
        return replace(self, model=self.model.with_settings(settings), part_tasks=tasks)

    @cached_property
    def places(self) -> NDArray[np.intp]:
        """The scored rows' positions in `source`."""
        return np.hstack([fold.rows for fold in self.folds])

    @cached_property
    def rows(self) -> Rows:
        return self.source.take(self.places)

    @cached_property
    def exposures(self) -> Floats | None:
        exposures = self.model.exposures(self.source.table)
        return None if exposures is None else exposures[self.places]

    @cached_property
    def weights(self) -> Floats:
        weights = self.source.scoring_weights
        return np.ones(len(self.places)) if weights is None else weights[self.places]

    @cached_property
    def truth(self) -> NDArray[Any]:
        """The true targets. With an exposure, they are totals and not rates."""
        y = self.source.y._replace(values=self.source.y.values[self.places])
        truth = self.model.task.scored_truth(self.data.targets, y)
        return truth if self.exposures is None else truth * self.exposures[:, None]

    @cached_property
    def parts(self) -> list[NDArray[np.bool_]]:
        """Masks that split the scored rows, for cross-fitting what is tuned on them.

        A calibration, say, is fitted without each part in turn, and that part is scored under it.
        So no row's score depends on its own target. Groups stay whole, and every part gets a like
        spread of targets. A single row cannot be split, and gives no parts.
        """
        groups = self.source.groups
        units = renumbered(self.places if groups is None else groups[self.places])
        units = units if units.max() else renumbered(self.places)
        means = np.bincount(units, filled(self.data.targets[:, :1])[:, 0]) / np.bincount(units)
        n_parts = int(np.clip(1 + _SCORES_FOR_A_PART // self.scores.size, 2, 5))
        shuffled = np.random.default_rng(0).permutation(len(means))
        part_of = (np.argsort(np.lexsort((shuffled, means))) % n_parts)[units]
        return [part for k in range(n_parts) if 0 < (part := part_of == k).sum() < len(units)]

    def cross_fitted(self, scores_from: Callable[[NDArray[np.bool_]], Floats]) -> Floats:
        """Return the raw outputs of each of `parts`, after tuning on the other parts.

        `scores_from` tunes something on the rows that a mask marks, and returns the raw outputs
        that it gives to all the other rows.
        """
        scores = self.scores.copy()
        for part in self.parts:
            scores[part] = scores_from(~part)
        return scores

    def predictions(self, scores: Floats, rows: Any = slice(None)) -> Predictions:
        """Return the predictions for the raw outputs `scores` of the given `rows`.

        Each row is decided by its entry of `part_tasks`, if there are any.
        """
        exposures = None if self.exposures is None else self.exposures[rows]
        predicted = self.model.task.predictions(scores, exposures)
        for i, task in enumerate(self.part_tasks):
            is_its = self.parts[i][rows]
            predicted.values[is_its] = task.predictions(scores, exposures).values[is_its]
        return predicted

    def accumulated(
        self, scores: Floats, rows: Any = slice(None), sorts: bool = True, task: Task | None = None
    ) -> MetricAccumulator:
        """Return an accumulator of the metrics of the raw outputs `scores` on the given `rows`.

        `task` converts the outputs to predictions, and defaults to the model's. If `sorts` is
        false, the metrics that need sorting, such as the AUC, are skipped for speed.
        """
        groups = self.source.groups
        exposures = None if self.exposures is None else self.exposures[rows]
        predicted = task.predictions(scores, exposures) if task else self.predictions(scores, rows)
        predicted = predicted if sorts else predicted._replace(ranking=None)
        related = None if groups is None else groups[self.places][rows]
        truth, weights = self.truth[rows], self.weights[rows]
        return self.model.task.accumulator().add(predicted, truth, weights, exposures, related)

    def accumulators(self) -> dict[str, MetricAccumulator]:
        """Return metric accumulators for the model ("network") and its baseline ("constant").

        The baseline is the constant prediction that was best on the training rows.
        """
        constant = np.broadcast_to(self.model.constant_scores, self.scores.shape)
        task = self.model.task.for_constant(self.truth, self.weights)
        (network := self.accumulated(self.scores)).design_effect = self._design_effect
        return {"network": network, "constant": self.accumulated(constant, task=task)}

    @property
    def _design_effect(self) -> float:
        """A bound on the factor by which cross-validation raises the variance of a score.

        Two rows in different folds each help to predict the other, so their luck is counted twice.
        Where the model has learned only noise, that doubles the variance if every row is scored.
        """
        if len(self.folds) < 2:
            return 1.0
        unsampled = self.source.unsampled
        n_trained = self.folds[0].trained.sum() + (unsampled.n_rows if unsampled else 0)
        return 1 + min(1.0, float(self.folds[0].trained[self.places].sum() / n_trained))

    def results(self) -> dict[str, Scores]:
        """Return the scores of the model and its baseline, by the names that users see."""
        network, constant = (each.results() for each in self.accumulators().values())
        return {"network": network, self.model.task.constant_name: constant}

    def out_of_fold(self, data: DataSet) -> Floats:
        """Return the out-of-fold raw outputs for each row of `data`, or NaN if never held out."""
        scores = np.full((len(data), self.model.n_outputs), np.nan)
        is_left = np.ones(len(data), bool)
        scores[self.places], is_left[self.places] = self.scores, False
        for fold in self.folds:
            left = np.flatnonzero(is_left & ~fold.trained)
            is_left[left] = False
            n_pieces = 1 + int(len(left) * data.values_a_row) // 10**6
            for rows in filter(len, np.array_split(left, n_pieces)):
                scores[rows] = fold.predict(features := fold.encoded(data.features, rows))
                if fold.readout:
                    scores[rows] = fold.readout.apply(scores[rows], features)
        return scores

    def importances(self) -> tuple[str, Floats] | None:
        """Return a metric's name, and each column's permutation importance under it.

        Return None for a sparse table, or for thousands of columns.
        """
        model, features = self.model, self.data.features
        n_columns, generator = len(model.encoder.schema.kinds), np.random.default_rng(0)
        if is_sparse(features) or n_columns > _MOST_COLUMNS_TO_SHUFFLE:
            return None
        n_rows = min(len(features), 5000, _CELLS_TO_SHUFFLE // n_columns)
        rows = np.sort(generator.permutation(len(features))[:n_rows])
        rows = np.repeat(rows, max(1, min(2000, _CELLS_TO_SHUFFLE // n_columns) // n_rows))
        folds, sample = self.folds, features[rows]
        edges = np.searchsorted(rows, np.cumsum([len(fold.rows) for fold in folds])[:-1])

        task, chosen = model.task, model.recipe.metric
        unranked = self.accumulated(self.scores, sorts=False).estimates() if chosen else {}
        sorts = bool(chosen) and chosen not in unranked

        def error(inputs: NDArray[Any]) -> tuple[str, float]:
            pieces = zip(folds, np.split(inputs, edges), strict=True)
            scores = np.vstack([fold.predict(x) for fold, x in pieces if len(x)], dtype=np.float64)
            results = self.accumulated(model.read_out(scores, inputs), rows, sorts).estimates()
            name = task.main_metric(chosen, results)
            return name, float(task.all_metrics[name].as_error(results[name]))

        (name, base), rises = error(sample), []
        for column in range(n_columns):
            is_its = model.encoder.inputs_of(column)
            original = sample[:, is_its]
            sample[:, is_its] = generator.permutation(original)
            rises.append(error(sample)[1] - base)
            sample[:, is_its] = original
        return name, np.array(rises)
