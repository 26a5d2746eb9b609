"""The metrics of an autoencoder, which say how well it restores cells that were hidden from it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.metrics.accumulator import Chunk, MetricAccumulator
from tightknit.metrics.intervals import Metric, Replicates
from tightknit.tasks.autoencoding.features import Features
from tightknit.tasks.autoencoding.variables import LabelVariable

METRICS = {
    "rmse": Metric("root mean squared error of hidden numbers, in standard deviations"),
    "accuracy": Metric("accuracy on hidden categories", is_share=True, is_gain=True),
}


class FillAccumulator(MetricAccumulator):
    """Accumulates the metrics from an imputer's outputs. The truth is NaN but for hidden cells."""

    def __init__(self, features: Features) -> None:
        super().__init__(METRICS, 1)
        self._features, self._n_labels = features, 0

    def terms(self, chunk: Chunk) -> dict[str, NDArray[Any]]:
        features, outputs, truth = self._features, chunk.predicted.values, chunk.truth
        terms = {name: np.zeros(len(truth)) for name in ("squares", "numbers", "hits", "labels")}
        for column, v in features.value_variables.items():
            ours, exact = outputs[:, features.output_spans[v]], truth[:, features.output_spans[v]]
            is_hidden = ~np.isnan(exact[:, 0])
            if not isinstance(variable := features.variables[v], LabelVariable):
                ends = variable.standardised(variable.knots[[0, -1]])
                errors = np.clip(ours[:, 0], *ends) - exact[:, 0]
                terms["squares"] += np.where(is_hidden, errors**2, 0)
                terms["numbers"] += is_hidden
            elif features.schema.kinds[column] != "text" and len(variable.vocabulary):
                terms["hits"] += is_hidden & (ours[:, :-1].argmax(axis=1) == exact.argmax(axis=1))
                terms["labels"] += is_hidden
        self._n_labels += int(terms["labels"].sum())
        return terms

    def from_means(self, means: dict[str, Floats]) -> Replicates:
        sums, found = {name: values[:, 0] for name, values in means.items()}, {}
        if sums["numbers"][0]:
            found["rmse"] = np.sqrt(sums["squares"] / sums["numbers"])
        if sums["labels"][0]:
            found["accuracy"] = sums["hits"] / sums["labels"]
        return found

    def n_trials(self, name: str) -> float:
        return self._n_labels
