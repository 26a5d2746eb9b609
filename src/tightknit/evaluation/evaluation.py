"""A model's scores on rows that it never trained on."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware
from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet, is_sparse
from tightknit.metrics.accumulator import MetricAccumulator
from tightknit.metrics.intervals import as_errors, main_metric
from tightknit.model.model import Model, Readout, Scores
from tightknit.tables.rows import Rows
from tightknit.training.training_set import TrainingSet, encoded

_MOST_SCORES = 2_000_000
_MOST_ROWS = 100_000
_MOST_CELLS = 5_000_000  # held-out rows are copied
_MOST_COLUMNS_TO_SHUFFLE = 2000
_CELLS_TO_SHUFFLE = 400_000
_RANKINGS = "auc", "average_precision"


class Fold(NamedTuple):
    rows: NDArray[np.intp]  # of the validation rows if there are any, or else of the training rows
    trained: NDArray[np.bool_]  # the training rows that `predict` learned from
    predict: Callable[[Any], NDArray[Any]]
    readout: Readout | None = None  # whose linear model never saw these rows either


@dataclass(frozen=True)
class Evaluation:
    model: Model
    scores: Floats
    data: DataSet  # the folds' rows, one fold after another
    folds: list[Fold]
    is_unseen: bool = True  # False if no rows were held out, so that these are training rows
    source: Rows | None = None  # that the folds' rows are among. Scores need it.

    @classmethod
    def on_rows(cls, model: Model, rows: Rows, hardware: Hardware) -> "Evaluation":
        data = encoded(rows, model.recipe, model.encoder, model.task)
        predict = partial(model.mean_scores, hardware=hardware)
        fold = Fold(np.arange(len(data)), np.zeros(0, bool), predict)
        return cls(
            model,
            model.read_out(fold.predict(data.features), data.features),
            data,
            [fold],
            source=rows,
        )

    @classmethod
    def on_held_out(cls, model: Model, masks: list[Any], training: TrainingSet) -> "Evaluation":
        """Each row is scored once, by the members of the first fold that has it."""
        data, hardware = training.validation or training.data, training.options.hardware
        most_rows = min(_MOST_ROWS, _MOST_SCORES // model.n_outputs)
        most_rows = min(most_rows, max(1000, int(_MOST_CELLS / data.values_a_row)))
        unused = np.random.default_rng(0).permutation(len(data)) < most_rows
        folds = []
        alike = defaultdict(list)
        for held_out, member in zip(masks, model.members, strict=True):
            if held_out is not None:
                alike[held_out.tobytes()].append(member)
        for mask, members in alike.items():
            if len(rows := np.flatnonzero((held_out := np.frombuffer(mask, bool)) & unused)):
                unused[rows] = False
                predict = partial(
                    replace(model, members=tuple(members)).mean_scores, hardware=hardware
                )
                folds.append(Fold(rows, ~held_out, predict))
        is_unseen = bool(folds or training.validation)
        everyone = partial(model.mean_scores, hardware=hardware)
        folds = folds or [Fold(np.flatnonzero(unused), np.ones(len(training.data), bool), everyone)]
        scores = np.vstack([f.predict(data.features[f.rows]) for f in folds], dtype=np.float64)
        scored = data.take(np.hstack([fold.rows for fold in folds]))
        return cls(model, scores, scored, folds, is_unseen)

    @cached_property
    def places(self) -> NDArray[np.intp]:
        return np.hstack([fold.rows for fold in self.folds])

    @cached_property
    def rows(self) -> Rows:
        assert self.source is not None
        return self.source.take(self.places)

    @cached_property
    def exposures(self) -> Floats | None:
        assert self.source is not None
        exposures = self.model.exposures(self.source.table.numbers)
        return None if exposures is None else exposures[self.places]

    @cached_property
    def weights(self) -> Floats:
        assert self.source is not None
        weights = self.source.scoring_weights
        return np.ones(len(self.places)) if weights is None else weights[self.places]

    @cached_property
    def truth(self) -> NDArray[Any]:
        """With an exposure, the totals."""
        truth = self.model.task.truth(self.data.targets, self.model.loss)
        return truth if self.exposures is None else truth * self.exposures[:, None]

    def tally(
        self, scores: Floats, rows: Any = slice(None), is_ranked: bool = True, decoder: Any = None
    ) -> MetricAccumulator:
        """Of any scores for some of these rows. They may be in another `decoder`'s terms."""
        assert self.source is not None
        decoder, groups = decoder or self.model.decoder, self.source.groups
        exposures = None if self.exposures is None else self.exposures[rows]
        predicted = decoder.predictions(scores, exposures)
        predicted = predicted if is_ranked else predicted._replace(evidence=None)
        related = None if groups is None else groups[self.places][rows]
        return MetricAccumulator(decoder).add(
            predicted, self.truth[rows], self.weights[rows], exposures, related
        )

    def tallies(self) -> dict[str, MetricAccumulator]:
        """The model's, and that of the best constant on the training rows."""
        constant = np.broadcast_to(self.model.constant_scores, self.scores.shape)
        return {"network": self.tally(self.scores), "constant": self.tally(constant)}

    def results(self) -> dict[str, Scores]:
        return {name: tally.results() for name, tally in self.tallies().items()}

    def out_of_fold(self, data: DataSet) -> Floats:
        """The scores of every row of the training `data` that was held out, and NaN for others."""
        scores = np.full((len(data), self.model.n_outputs), np.nan)
        is_left = np.ones(len(data), bool)
        scores[self.places], is_left[self.places] = self.scores, False
        for fold in self.folds:
            left = np.flatnonzero(is_left & ~fold.trained)
            is_left[left] = False
            n_pieces = 1 + int(len(left) * data.values_a_row) // 10**6
            for rows in filter(len, np.array_split(left, n_pieces)):
                scores[rows] = fold.predict(features := data.features[rows])
                if fold.readout:
                    scores[rows] = fold.readout.apply(scores[rows], features)
        return scores

    def importances(self) -> tuple[str, Floats] | None:
        """A metric, and how much worse it is with each column shuffled. None for very many."""
        model, features = self.model, self.data.features
        n_columns, generator = len(model.encoder.schema.kinds), np.random.default_rng(0)
        if is_sparse(features) or n_columns > _MOST_COLUMNS_TO_SHUFFLE:
            return None
        n_rows = min(len(features), 5000, _CELLS_TO_SHUFFLE // n_columns)
        rows = np.sort(generator.permutation(len(features))[:n_rows])
        rows = np.repeat(rows, max(1, min(2000, _CELLS_TO_SHUFFLE // n_columns) // n_rows))
        folds, sample = self.folds, features[rows]
        edges = np.searchsorted(rows, np.cumsum([len(fold.rows) for fold in folds])[:-1])

        def error(inputs: NDArray[Any]) -> tuple[str, float]:
            pieces = zip(folds, np.split(inputs, edges), strict=True)
            scores = np.vstack([fold.predict(x) for fold, x in pieces if len(x)], dtype=np.float64)
            scores = model.read_out(scores, inputs)
            results = self.tally(
                scores, rows, is_ranked=model.recipe.metric in _RANKINGS
            ).replicates()
            name = main_metric(model.decoder, model.recipe.metric, results)
            return name, float(as_errors(name, results[name][0]))

        (name, base), rises = error(sample), []
        for column in range(n_columns):
            is_its = model.encoder.inputs_of(column)
            original = sample[:, is_its]
            sample[:, is_its] = generator.permutation(original)
            rises.append(error(sample)[1] - base)
            sample[:, is_its] = original
        return name, np.array(rises)
