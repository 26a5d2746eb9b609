"""What a report's rows were predicted to be, beside what they were."""

from typing import Any, NamedTuple

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.evaluation.evaluation import Evaluation
from tightknit.model.decoder import Decoder
from tightknit.model.task import Classification


class Outcomes(NamedTuple):
    """Each is (rows, outputs), but for the last two. With an exposure, they are rates."""

    predicted: Floats  # see `expected`
    actual: Floats  # for classes, 0 and 1
    misses: Floats  # whether the row is wrong, or its absolute error
    weights: Floats

    @classmethod
    def of(cls, evaluation: Evaluation) -> "Outcomes":
        decoder, truth, weights = evaluation.model.decoder, evaluation.truth, evaluation.weights
        predicted = expected(decoder, evaluation.scores)
        if not isinstance(task := decoder.task, Classification):
            if (exposures := evaluation.exposures) is not None:
                truth, weights = truth / exposures[:, None], weights * exposures
            return cls(predicted, truth, np.abs(predicted - truth).mean(axis=1), weights)
        is_wrong = (decoder.choices(evaluation.scores) != truth).reshape(len(truth), -1).any(axis=1)
        actual = truth > 0 if task.multilabel else truth[:, None] == np.arange(len(task.classes))
        return cls(predicted, actual[:, decoder.is_binary :].astype(float), 1.0 * is_wrong, weights)

    def pooled(self, has_classes: bool) -> "Outcomes":
        """As one output: each class against the rest, end to end, or the first target."""
        width = self.actual.shape[1] if has_classes else 1
        predicted, actual = (values[:, :width].ravel() for values in self[:2])
        return Outcomes(predicted, actual, *(np.repeat(values, width) for values in self[2:]))

    def gains(self, shares: Any) -> tuple[Floats, Floats]:
        """The sums, predicted and actual, within each share of the rows that are ranked highest.

        They are over the weight of all the rows. Rows that tie are taken evenly.
        """
        places = np.unique(-self.predicted, return_inverse=True)[1]
        so_far, *sums = (
            np.r_[0, np.bincount(places, self.weights * values).cumsum()] / self.weights.sum()
            for values in (1, self.predicted, self.actual)
        )
        return np.interp(shares, so_far, sums[0]), np.interp(shares, so_far, sums[1])

    def at_thresholds(self, thresholds: Floats) -> tuple[Floats, Floats, Floats]:
        """The share of the rows that are predicted, and the precision and recall."""
        order = np.argsort(-self.predicted)
        n_called = np.searchsorted(-self.predicted[order], -thresholds, "right")
        called, hits = (np.r_[0, (self.weights * v)[order].cumsum()] for v in (1, self.actual))
        with np.errstate(invalid="ignore"):
            precisions, recalls = hits[n_called] / called[n_called], hits[n_called] / hits[-1]
        return called[n_called] / called[-1], precisions, recalls


def expected(decoder: Decoder, scores: Floats) -> Floats:
    """Each target's central amount, or each class's probability or else its decision.

    Of two classes, only the second's.
    """
    if not isinstance(decoder.task, Classification):
        return decoder.central(decoder.predictions(scores).values)
    if not decoder.gives_probabilities:
        return decoder.margins(scores)
    return np.exp(decoder.log_probabilities(scores))[:, decoder.is_binary :]
