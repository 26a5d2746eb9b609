"""Columns of whole numbers as categories, and the curves that their encodings leave out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import dense
from tightknit.core.ridge import Ridge
from tightknit.encoding.block import EncoderConfig, TrainingTable
from tightknit.encoding.categories import Vocabulary
from tightknit.encoding.supervision import Supervision
from tightknit.encoding.target_encoding.roughness import Roughness
from tightknit.encoding.target_encoding.sums import sums_by
from tightknit.tables.table import Categories, Table

NO_CODE = 2**53  # the key of a missing or fractional number. Beyond it, every float is whole.

_MOST_HINGES, _HINGES_A_COLUMN, _ROWS_A_HINGE, _MOST_ROWS = 160, 24, 20, 16_000
_ROWS_AT_A_TIME = 2048
_MOST_RISES, _CODES_A_RISE = 32, 4
_PENALTIES = 2.0 ** np.arange(-30, 5)  # for a curve's rises, times the largest eigenvalue


def code_keys(numbers: NDArray[Any]) -> NDArray[np.int64]:
    """Return whole numbers as integers, with `NO_CODE` for any others."""
    is_code = (numbers == np.floor(numbers)) & (np.abs(numbers) < NO_CODE)
    return np.where(is_code, numbers, NO_CODE).astype(np.int64)


def possible_codes(table: Table, config: EncoderConfig) -> list[int]:
    """Return the columns of numbers that have no role, and hold few fractions."""
    # A model with no curves is meant to be linear or smooth in its numbers.
    if not config.n_knots:
        return []
    schema, roles = table.schema, (config.time, config.exposure, *config.monotone)
    some = dense(table.numbers[:: 1 + len(table) // 100])
    has_fractions = np.mean(some > np.floor(some), axis=0) > 0.25  # Gaps may be filled by a mean.
    whole = (i for i, skip in zip(schema.numeric, has_fractions, strict=True) if not skip)
    return [i for i in whole if schema.kinds[i] == "number" and i not in roles]


def as_categories(table: Table, column: int) -> Categories:
    """Return a categorical column as it is, or a numeric one with its whole numbers as labels."""
    if column in table.categories_at:
        return table.categories_at[column]
    keys, places = np.unique(code_keys(table.number_column(column)), return_inverse=True)
    return Categories.of(places, [None if key == NO_CODE else str(key) for key in keys.tolist()])


class CodeIndex:
    """A vocabulary of whole numbers as sorted `keys`, for looking numbers up with no text.

    `places` has each key's place in the vocabulary, and then the place of an unknown number.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        # An empty vocabulary gets one key, whose place is that of an unknown number.
        keys = np.array([int(label or NO_CODE) for label in vocabulary.labels or (None,)], np.int64)
        self.keys, self.places = np.sort(keys), np.append(np.argsort(keys), len(vocabulary))
        self._place = dict(zip(self.keys.tolist(), self.places.tolist(), strict=False))

    def __call__(self, numbers: Floats) -> NDArray[np.intp]:
        if len(numbers) == 1 and (place := self._place.get(numbers.item())) is not None:
            return np.array([place])  # NumPy's calls would take most of one row's time.
        found = self.keys.searchsorted(keys := code_keys(numbers))
        return self.places[np.where(self.keys.take(found, mode="clip") == keys, found, -1)]


class CodeColumn:
    """A numeric column of the training table that may hold codes. Row i has `values[places[i]]`."""

    def __init__(self, training: TrainingTable, position: int) -> None:
        self.position, self.roughness = position, Roughness(training, [position])
        numbers = training.table.number_column(position)
        self.values, self.places = np.unique(numbers, return_inverse=True)


class NumberCurves:
    """An additive, piecewise-linear model of the residuals on the first `n_numbers` direct inputs.

    A code has no embedding that could correct its target encoding in training. So the other
    numbers' curves are taken out of its rows' mean, where they would be noise.
    """

    def __init__(self, rows: Supervision, n_numbers: int) -> None:
        known = np.flatnonzero(rows.is_known)
        n_hinges = min(_MOST_HINGES, len(known) // _ROWS_A_HINGE)
        n_knots = min(_HINGES_A_COLUMN, n_hinges // n_numbers)
        self._some = some = known[:: 1 + len(known) // _MOST_ROWS]
        levels = np.linspace(0, 1, n_knots, endpoint=False)
        numbers, self._weights = rows.direct[some, :n_numbers], rows.weights[some]
        knots = np.sort(numbers, axis=0)[(levels * (len(some) - 1)).astype(np.intp)].T
        is_distinct = np.diff(knots, prepend=-np.inf) > 0
        self._columns, self._knots = np.nonzero(is_distinct)[0], knots[is_distinct]
        self._sample = self._hinges(numbers)
        self._ridge = Ridge(self._sample, np.empty((len(some), 0)), self._weights)

    def fit(self, residuals: Floats) -> None:
        self._ridge.refit(self._sample, residuals[self._some], self._weights)
        self._slopes, self._intercepts = self._ridge.solve(1)

    def __call__(self, direct: NDArray[Any]) -> Floats:
        slopes = self._slopes.astype(direct.dtype)
        pieces = np.array_split(direct, 1 + len(direct) // _ROWS_AT_A_TIME)
        return np.asarray(np.vstack([self._hinges(x) @ slopes for x in pieces]) + self._intercepts)

    def _hinges(self, direct: NDArray[Any]) -> NDArray[Any]:
        """Return how far each number lies above each of its knots, with a column for each."""
        hinges = direct.take(self._columns, axis=1)
        hinges -= self._knots
        return np.asarray(np.maximum(hinges, 0, out=hinges))


class CodeCurve:
    """The piecewise-linear part of a column's effects, which is left to its learned curve.

    It is a Bayesian ridge regression of the codes' mean residuals on the rises between knots. The
    codes' own effects, of the given `variance`, count as noise, so it is flat for arbitrary codes.
    The penalties are averaged by their marginal likelihoods, so similar rows give similar curves.
    """

    def __init__(
        self, column: CodeColumn, rows: Supervision, residuals: Floats, variance: float
    ) -> None:
        sums = sums_by(column.places, rows.weighted(residuals), 0)
        all_means = sums[:, 1:] / np.maximum(sums[:, :1], 1e-30)
        is_used = (sums[:, 0] > 0) & ~np.isnan(column.values)
        codes, weights, means = column.values[is_used], sums[is_used, 0], all_means[is_used]
        n_rises, n_outputs = min(_MOST_RISES, len(codes) // _CODES_A_RISE), residuals.shape[1]
        self._knots, self._heights = np.zeros(1), np.zeros((1, n_outputs))
        if not n_rises:
            return
        misses = rows.weights @ np.square(residuals - all_means[column.places])
        noise = misses.sum() / max(rows.is_known.sum() - len(codes), 1)
        precisions = n_outputs / (variance + noise / weights + 1e-9)

        self._knots = codes[np.linspace(0, len(codes) - 1, n_rises + 1).astype(np.intp)]
        ramps = np.clip((codes[:, None] - self._knots[:-1]) / np.diff(self._knots), 0, 1)
        ramps -= (centres := precisions @ ramps / precisions.sum())
        values, vectors = np.linalg.eigh((weighted := ramps.T * precisions) @ ramps)
        along, penalties = vectors.T @ (weighted @ means), values[-1] * _PENALTIES[:, None]
        fits = np.square(along).sum(axis=1) / (values + penalties)
        log_likelihoods = np.sum(fits - n_outputs * np.log1p(values / penalties), axis=1) / 2
        shares = np.exp(log_likelihoods - log_likelihoods.max())
        rises = vectors @ (along * (shares @ (1 / (values + penalties)) / shares.sum())[:, None])
        self._heights = (np.tri(n_rises + 1, n_rises, -1) - centres) @ rises

    def __call__(self, numbers: Floats) -> Floats:
        curves = [np.interp(numbers, self._knots, heights) for heights in self._heights.T]
        return np.nan_to_num(np.column_stack(curves))
