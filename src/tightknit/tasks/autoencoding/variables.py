"""The variables that an autoencoder models: numbers and labels, each with its distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.categories import Vocabulary
from tightknit.runtime.stored_names import stored
from tightknit.tables.clocks import DAY
from tightknit.tables.disclosure import LEAST_HOLDERS, coarsened
from tightknit.tables.table import Categories

_N_KNOTS, _MOST_LABELS = 49, 128
_KNEE = 3.0  # in deviations. Beyond it, an input grows as a logarithm.
_FARTHEST = 1e6  # in spreads, so that no square overflows
_RARITY_OUTSIDE = 4.0  # for each factor of e in the distance from the training range


@stored("number_variable", "knots normal_scores rarities mean deviation median spread step tied")
@dataclass(frozen=True)
class NumberVariable:
    """A number's distribution in training. It discloses no row's value."""

    knots: Floats  # distinct quantiles, from the least value to the greatest
    normal_scores: Floats  # at the knots
    rarities: Floats  # at the knots: minus the logarithm of the share of values as far out
    mean: float
    deviation: float
    median: float
    spread: float  # a deviation that outliers raise less
    step: float  # every value was a multiple of it, or 0
    tied: float  # the share of the rows that hold the commonest value

    width = 1

    @classmethod
    def fit(cls, column: NDArray[Any], is_date: bool = False) -> "NumberVariable | None":
        """Return the distribution, or None if the column has no value."""
        values, low, high = coarsened(column)
        if not len(values := np.clip(values, low, high)):  # The bounds keep the column's sign.
            return None
        n_values, unit = len(values), float(np.abs(values).max()) or 1.0
        reach = -scipy.special.ndtri(0.5 / (n_values + 1))
        levels = scipy.special.ndtr(np.linspace(-reach, reach, _N_KNOTS))
        knots = np.unique(values[(levels * n_values).astype(np.intp)])
        below, up_to = np.searchsorted(values, knots), np.searchsorted(values, knots, "right")
        scores = scipy.special.ndtri((below + up_to) / 2 / n_values)
        scores /= np.interp(values, knots, scores).std() or 1.0
        rarities = np.log(n_values / np.minimum(up_to, n_values - below))
        shrunk, median = values / unit, float(values[n_values // 2])  # so that no sum overflows
        mean, deviation, spread = median, unit, unit
        if len(knots) > 1:
            mean, deviation = unit * shrunk.mean(), unit * shrunk.std()
            spread = unit * 1.25 * np.abs(shrunk - median / unit).mean()
        known = column[~np.isnan(column)]
        step = next((s for s in (DAY, 1.0)[not is_date :] if not (known % s).any()), float(is_date))
        sizes = map(
            float, (mean, deviation, median, spread, step, (up_to - below).max() / n_values)
        )
        return cls(knots, scores, rarities, *sizes)

    def standardised(self, column: Floats) -> Floats:
        return _scaled(column, self.mean, self.deviation)

    def robustly_scaled(self, column: Floats) -> Floats:
        return _scaled(column, self.median, self.spread)

    def inputs(self, column: Floats) -> tuple[Floats, Floats]:
        """Return a standardised value and a normal score, which both stop at the training range."""
        values = self.standardised(np.clip(column, self.knots[0], self.knots[-1]))
        inner = np.clip(values, -_KNEE, _KNEE)
        softened = inner + np.sign(values) * np.log1p(np.abs(values - inner))
        return softened, np.interp(column, self.knots, self.normal_scores)

    def rarity(self, column: Floats) -> Floats:
        return np.interp(column, self.knots, self.rarities)

    def rarity_outside(self, column: Floats) -> Floats:
        """Return the further rarity of the values that lie outside the training range."""
        distances = _scaled(column, np.clip(column, self.knots[0], self.knots[-1]), self.spread)
        return np.asarray(_RARITY_OUTSIDE * np.log1p(2 * np.abs(distances)))

    def decoded(self, outputs: NDArray[Any]) -> Floats:
        """Convert standardised outputs, of shape (rows, 1), to values that the column can hold."""
        values = self.mean + self.deviation * outputs[:, 0].astype(np.float64)
        values = np.clip(values, self.knots[0], self.knots[-1])
        return np.round(values / self.step) * self.step + 0.0 if self.step else values

    def is_sound(self) -> bool:
        shapes = {each.shape for each in (self.knots, self.normal_scores, self.rarities)}
        is_sized = shapes == {(self.knots.size,)} and self.knots.size > 0
        return is_sized and self.deviation > 0 and self.spread > 0


@stored("label_variable", "vocabulary shares rarities")
@dataclass(frozen=True)
class LabelVariable:
    """A category's commonest labels. The arrays have one more entry, for all other labels."""

    vocabulary: Vocabulary
    shares: Floats
    rarities: Floats  # minus the logarithm of the share of one such label

    @classmethod
    def fit(cls, column: Categories) -> "LabelVariable | None":
        """Return the distribution, or None if the column has no value."""
        if not len(codes := column.codes[column.codes >= 0]):
            return None
        known = Categories(codes, column.labels)
        vocabulary = Vocabulary.fit(known, _MOST_LABELS, LEAST_HOLDERS)
        places = vocabulary.places(known)
        counts = np.bincount(places, minlength=len(vocabulary) + 1).astype(np.float64)
        # Where other labels are common, as in a column of names, one more is no surprise.
        return cls(vocabulary, counts / len(codes), np.log(len(codes) / np.maximum(counts, 0.1)))

    @property
    def width(self) -> int:
        return len(self.shares)

    def places(self, column: Categories) -> NDArray[np.intp]:
        """Return each row's index among the labels, or -1 for a gap."""
        return np.where(column.codes < 0, -1, self.vocabulary.places(column))

    def decoded(self, outputs: NDArray[Any], may_be_other: bool) -> NDArray[np.object_]:
        """Return the likeliest label of each row, or None if it is one that has no name."""
        n_choices = self.width if may_be_other else max(1, len(self.vocabulary))
        labels = np.array([*self.vocabulary.labels, None], object)
        return np.asarray(labels[outputs[:, :n_choices].argmax(axis=1)])

    def is_sound(self) -> bool:
        return self.shares.shape == self.rarities.shape == (len(self.vocabulary) + 1,)


Variable = NumberVariable | LabelVariable


@np.errstate(over="ignore")
def _scaled(values: Floats, centre: Any, unit: float) -> Floats:
    return np.asarray(np.clip((values / 2 - centre / 2) / unit * 2, -_FARTHEST, _FARTHEST))
