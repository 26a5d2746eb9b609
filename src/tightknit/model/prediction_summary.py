"""The distribution of a model's predictions in training, which `check` compares new ones with."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.model.summary import count_below
from tightknit.runtime.stored_names import stored
from tightknit.tables.disclosure import coarsened

_MOST_OUTPUTS = 100
_SLACK = 0.015  # of half the range of the deciles
_DECILES = np.arange(1, 10) / 10


@stored("prediction_summary", "names edges least_below most_below n_rows")
@dataclass(frozen=True)
class PredictionSummary:
    """For each output, some edges and the share of the predictions that are at or below each.

    A fit has no sample of the final model's predictions for new rows. Those for its training rows
    are too confident, and those for held-out rows come from a few members. So the summary keeps the
    range of shares that such samples span, and only what lies outside that is drift.
    """

    names: tuple[str, ...]
    edges: Floats  # (outputs, 9), as are the shares
    least_below: Floats
    most_below: Floats
    n_rows: int

    @classmethod
    def fit(
        cls, names: Sequence[str], samples: Sequence[Floats], are_chances: bool = False
    ) -> "PredictionSummary":
        """Return the summary of samples of shape (rows, outputs), of up to 100 of the outputs."""
        samples = [sample[:, :_MOST_OUTPUTS] for sample in samples]
        columns = (coarsened(np.nan_to_num(column)).values for column in samples[0].T)
        edges = np.array([np.quantile(column, _DECILES, method="nearest") for column in columns])
        spreads = edges[:, -1:] / 2 - edges[:, :1] / 2
        if are_chances:  # Whether a chance is one in a thousand or in a million matters to nobody.
            edges = np.clip(edges, 0.01, 0.99)
            spreads = np.minimum(spreads, 3 * edges * (1 - edges))
        # Many rows may share one prediction, which rounding must not move across an edge.
        slack = _SLACK * spreads + 1e-5 * np.abs(edges)
        sides = edges - slack, edges + slack
        below = [count_below(sample, side) / len(sample) for sample in samples for side in sides]
        ends = np.min(below, axis=0), np.max(below, axis=0)
        return cls(tuple(names[:_MOST_OUTPUTS]), edges, *ends, min(map(len, samples)))

    def check(self) -> None:
        shapes = {each.shape for each in (self.edges, self.least_below, self.most_below)}
        if shapes != {(len(self.names), len(_DECILES))} or self.n_rows < 1:
            raise ValueError("its summary of predictions has the wrong form.")
