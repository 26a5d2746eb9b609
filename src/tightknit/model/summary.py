"""Summary statistics of the training columns, which a model keeps to compare with new rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import is_sparse
from tightknit.encoding.categories import Vocabulary
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import Numbers
from tightknit.runtime.caching import cached_property
from tightknit.runtime.stored_names import stored
from tightknit.tables.disclosure import coarsened
from tightknit.tables.rows import Rows
from tightknit.tables.table import Categories, Schema, Table, is_missing

N_OCTAVES = 8  # histogram bins, each a factor of 2, on each side of a column's median magnitude
LEAST_ROWS = 20  # the fewest rows from which a change in magnitude can be judged

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_LEAST_VALUES = 20  # A column with fewer distinct values, such as a month, is seldom a measurement.


def spread_rows(numbers: NDArray[Any], n_cells: int, least: int) -> NDArray[Any]:
    """Return an evenly spread sample of rows, with about `n_cells` values or `least` rows if more.

    The rows are chosen by a golden-ratio sequence, so no period in the table lines up with them.
    """
    n_rows = max(least, n_cells // max(1, numbers.shape[1]))
    return numbers if len(numbers) <= n_rows else numbers[_spread(n_rows, len(numbers))]


def _spread(n_chosen: int, n_rows: int) -> NDArray[np.intp]:
    return (np.arange(n_chosen) * _GOLDEN_RATIO % 1 * n_rows).astype(np.intp)


def n_summarised_rows(n_columns: int) -> int:
    """Return the most rows that the statistics of so many numeric columns are taken from."""
    return max(200, 300_000 // max(1, n_columns))


def n_typical_rows(schema: Schema) -> int:
    """Return the number of background rows that represent the training data in an explanation.

    A wider table gets fewer, since an explanation's cost grows with the number of columns.
    """
    return int(np.clip(4096 // len(schema.kinds), 8, 64))


def equal_shares(n_shares: int) -> Floats:
    """Return the midpoints of `n_shares` equal intervals between 0 and 1."""
    return (np.arange(n_shares) + 0.5) / n_shares


@stored("number_summary", "low high deciles below mean_sizes octaves sizes quantiles")
@dataclass(frozen=True)
class NumberSummary:
    """Summary statistics of each column of `Table.numbers`. A "size" is an absolute value.

    None of them discloses a row's value.
    """

    low: Floats  # NaN where the range is not known
    high: Floats
    deciles: Floats  # (columns, 9)
    below: Floats  # the share of the values that is at or below each decile
    mean_sizes: Floats  # NaN for a column that is not a measurement, and so has no unit to change
    octaves: NDArray[np.int32]  # the binary exponent of the median non-zero size
    sizes: Floats  # the share of the non-zero values with each binary exponent around that one
    quantiles: Floats  # evenly spaced over all the rows, with NaN for the share that is missing

    @classmethod
    @np.errstate(all="ignore")
    def fit(cls, table: Table) -> "NumberSummary":
        actual, n_rows = table.numbers, n_summarised_rows(table.numbers.shape[1])
        if len(actual) > n_rows:  # A row that was drawn twice would seem to share its values.
            actual = actual[np.unique(_spread(n_rows, len(actual)))]
        sample, low, high = _coarsened_sample(actual, table.numbers)
        counts = np.count_nonzero(sample == sample, axis=1)[:, None]
        places = np.arange(1, 10) / 10 * np.maximum(counts - 1, 0)
        ends = (
            np.take_along_axis(sample, end(places).astype(int), 1) for end in (np.floor, np.ceil)
        )
        deciles = np.mean([half / 2 for half in ends], axis=0) * 2
        below = count_below(actual, deciles) / np.maximum(counts, 1)
        sizes = np.abs(sample)
        n_sized = np.count_nonzero(sizes > 0, axis=1)[:, None]
        middle = np.take_along_axis(np.sort(np.where(sizes > 0, sizes, np.inf)), n_sized // 2, 1)
        octaves = np.frexp(middle[:, 0])[1]
        is_number = np.array(table.schema.kinds)[table.schema.numeric] == "number"
        is_measured = is_number & (np.count_nonzero(np.diff(sample) > 0, axis=1) >= _LEAST_VALUES)
        mean_sizes = np.where(is_measured, np.nansum(sizes, axis=1) / sample.shape[1], np.nan)
        shares = count_sizes(actual, octaves) / np.maximum(np.sum(abs(actual) > 0, 0), 1)[:, None]
        small = below.astype(np.float32), mean_sizes, octaves, shares.astype(np.float32)
        middles = equal_shares(n_typical_rows(table.schema)) * sample.shape[1]
        return cls(low, high, deciles, *small, sample[:, middles.astype(int)])

    @cached_property
    def are_constant(self) -> NDArray[np.bool_]:
        return np.asarray(self.low == self.high)

    def beside(self, low: Floats, high: Floats | float) -> "NumberSummary":
        """Return a copy for a model that has also learned from rows with these ranges.

        A column that is constant here, but not across both, no longer has a known range.
        """
        has_varied = self.are_constant & ((low < self.low) | (high > self.high))
        low, high = (np.where(has_varied, np.nan, end) for end in (self.low, self.high))
        return replace(self, low=low, high=high)

    @np.errstate(all="ignore")
    def bounds(self, n_spans: float) -> tuple[Floats, Floats]:
        """Return each column's training range, extended on both sides by `n_spans` times its width.

        A range that is narrow for its distance from zero is extended further. A column that was
        constant has infinite bounds.
        """
        span = np.maximum(self.high - self.low, np.maximum(abs(self.low), abs(self.high)) / 5)
        margin = np.where(self.high > self.low, n_spans * span, np.inf)
        return np.fmax(self.low - margin, -np.inf), np.fmin(self.high + margin, np.inf)

    @cached_property
    def usual_bounds(self) -> tuple[Floats, Floats]:
        """The lower and upper bounds within which each column's new values are expected.

        A non-negative column is not expected to turn negative, nor to be zero if it was far from
        zero.
        """
        low, high = self.bounds(0.5)
        least = np.where(self.low > self.high / 10, self.low / 10, 0)
        return np.where((self.low >= 0) & np.isfinite(low), np.maximum(low, least), low), high

    def is_sound(self, n_columns: int) -> bool:
        tails = [(), (), (9,), (9,), (), (), (2 * N_OCTAVES + 1,)]
        arrays = (
            self.low,
            self.high,
            self.deciles,
            self.below,
            self.mean_sizes,
            self.octaves,
            self.sizes,
        )
        has_quantiles = self.quantiles.ndim == 2 and len(self.quantiles) == n_columns
        return has_quantiles and [array.shape for array in arrays] == [
            (n_columns, *tail) for tail in tails
        ]


@stored("label_summary", "counts n_rare_rows n_rare_labels most_of_a_rare")
@dataclass(frozen=True)
class LabelSummary:
    """The category counts of one column. A "rare" category is one that is not in its vocabulary."""

    counts: NDArray[np.int64]  # the number of rows of each category in the vocabulary
    n_rare_rows: int
    n_rare_labels: int
    most_of_a_rare: int  # the number of rows of the commonest rare category

    @classmethod
    def fit(cls, column: Categories, vocabulary: Vocabulary) -> "LabelSummary":
        counts = np.bincount(column.codes + 1, minlength=len(column.labels) + 1)[1:]
        rare = (
            counts[[label not in vocabulary.place for label in column.labels]]
            if len(counts)
            else counts
        )
        known = np.bincount(vocabulary.places(column), minlength=len(vocabulary) + 1)[:-1]
        return cls(known, int(rare.sum()), len(rare), int(rare.max(initial=0)))


@stored("summary", "n_rows n_missing longest_gaps numbers labels longest_runs")
@dataclass(frozen=True)
class Summary:
    """Summary statistics of all the columns of a training table."""

    n_rows: int
    n_missing: NDArray[np.int64]  # in each column
    longest_gaps: NDArray[np.int64]  # each column's longest run of consecutive missing values
    numbers: NumberSummary
    labels: dict[int, LabelSummary]  # by the column's position
    longest_runs: NDArray[np.int64] | None = None  # each column's longest run of one value

    @classmethod
    def fit(cls, table: Table, encoder: Encoder) -> "Summary | None":
        """Return the summary of a table, or None if the table is sparse."""
        if is_sparse(table.numbers):
            return None
        known = encoder.vocabularies
        labels = {
            i: LabelSummary.fit(column, known[i]) for i, column in table.categories_at.items()
        }
        numbers = NumberSummary.fit(table)
        return cls(len(table), *_gaps(table), numbers, labels, _longest_runs(table))

    @classmethod
    def of_rows(cls, rows: Rows, encoder: Encoder) -> "Summary | None":
        """Return the summary of rows as they were given, since new rows will have copies too.

        Its values come from the distinct rows, so that copies do not make one pass for shared.
        """
        summary = cls.fit(rows.table, encoder)
        if not summary or (indices := rows.order and rows.order.unmerged()) is None:
            return summary
        given, numbers = rows.table.take(indices), summary.numbers
        n_values = np.maximum(np.sum(~np.isnan(given.numbers), axis=0), 1)[:, None]
        below = (count_below(given.numbers, numbers.deciles) / n_values).astype(np.float32)
        return replace(cls.fit(given, encoder) or summary, numbers=replace(numbers, below=below))

    def after(self, earlier: "Summary | None") -> "Summary":
        """Return a copy for a warm start, in which a constant column was so in `earlier` too."""
        if not earlier:
            return self
        low = np.nan_to_num(earlier.numbers.low, nan=-np.inf)  # An unknown range may have varied.
        return replace(self, numbers=self.numbers.beside(low, earlier.numbers.high))

    def with_constants_revised(self, table: Table, encoder: Encoder) -> "Summary":
        """Return a copy in which no column is constant that `table` teaches the model otherwise."""
        block = encoder.block(Numbers)
        if not (block and self.numbers.are_constant.any()) or is_sparse(table.numbers):
            return self
        ends = (end.reduce(table.numbers) for end in (np.fmin, np.fmax))
        low, high = (np.where(block.factors > 0, end, np.nan) for end in ends)
        return replace(self, numbers=self.numbers.beside(low, high))

    def including(self, table: Table, encoder: Encoder) -> "Summary":
        """Return a copy whose counts of rows, known categories, gaps and runs include `table`.

        The other statistics still describe only the original rows.
        """
        if is_sparse(table.numbers):
            return self
        n_missing, longest = _gaps(table)
        gaps = self.n_missing + n_missing, np.maximum(self.longest_gaps, longest)
        labels, runs = dict(self.labels), _longest_runs(table)
        for i, column in table.categories_at.items():
            counts = LabelSummary.fit(column, encoder.vocabularies[i]).counts
            labels[i] = replace(labels[i], counts=labels[i].counts + counts)
        runs = runs if self.longest_runs is None else np.maximum(runs, self.longest_runs)
        return Summary(self.n_rows + len(table), *gaps, self.numbers, labels, runs)

    def thinned(self) -> "Summary":
        """Return a smaller copy with a quarter of the quantiles, which take most of the space."""
        numbers = replace(self.numbers, quantiles=self.numbers.quantiles[:, 2::4].copy())
        return replace(self, numbers=numbers)

    def check(self, encoder: Encoder) -> None:
        sizes = {i: (len(known),) for i, known in encoder.vocabularies.items()}
        if not (
            self.n_missing.shape == self.longest_gaps.shape == (len(encoder.schema.kinds),)
            and (self.longest_runs is None or self.longest_runs.shape == self.n_missing.shape)
            and self.numbers.is_sound(len(encoder.schema.numeric))
            and {i: labels.counts.shape for i, labels in self.labels.items()} == sizes
        ):
            raise ValueError("its summary does not match its columns.")


def count_below(numbers: NDArray[Any], edges: Floats) -> NDArray[np.intp]:
    """Count the values at or below each of each column's edges, in shape (columns, edges)."""
    return np.array([np.count_nonzero(numbers <= edge, axis=0) for edge in edges.T]).T


def count_outside(numbers: NDArray[Any], low: Floats, high: Floats) -> NDArray[np.intp]:
    return np.asarray(((numbers < low) | (numbers > high)).sum(axis=0))


def count_sizes(numbers: NDArray[Any], octaves: NDArray[np.int32]) -> NDArray[np.intp]:
    """Return a histogram of the binary exponents of each column's non-zero values.

    Its shape is (columns, bins), and each column's bins are centred on its exponent in `octaves`.
    """
    n_bins = 2 * N_OCTAVES + 1
    bins = np.clip(np.frexp(numbers)[1] - octaves, -N_OCTAVES, N_OCTAVES) + N_OCTAVES
    bins = (bins + n_bins * np.arange(len(octaves)))[np.abs(numbers) > 0]
    return np.bincount(bins, minlength=n_bins * len(octaves)).reshape(-1, n_bins)


def _coarsened_sample(sample: NDArray[Any], numbers: NDArray[Any]) -> tuple[Floats, Floats, Floats]:
    """Return the sorted columns of a sample of `numbers`, and their bounds, all safe to store.

    The first has shape (columns, rows), with the missing values last.
    """
    columns = np.sort(sample.T.astype(np.float64))
    low, high = (end.reduce(numbers).astype(np.float64) for end in (np.fmin, np.fmax))
    for j, values in enumerate(columns):
        n_values = np.count_nonzero(values == values)
        if n_values < 2:
            values[:] = low[j] = high[j] = np.nan
            continue
        values[0], values[n_values - 1] = low[j], high[j]  # The sample may have missed them.
        stand_ins, low[j], high[j] = coarsened(values)
        values[:n_values] = np.minimum(np.maximum(stand_ins, low[j]), high[j])
    return columns, low, high


def _longest_runs(table: Table) -> NDArray[np.int64]:
    """Return each column's longest run of consecutive rows that hold one value."""
    longest = np.ones(len(table.schema.kinds), np.int64)
    for i, (_, column) in enumerate(table.columns()):
        values = column.codes if isinstance(column, Categories) else np.ascontiguousarray(column)
        if (repeats := values[1:] == values[:-1]).any():
            longest[i] += _longest_run(repeats & ~is_missing(column)[1:])
    return longest


def _longest_run(marks: NDArray[np.bool_]) -> int:
    changes = np.flatnonzero(np.diff(marks, prepend=False, append=False))
    return int(np.diff(changes)[::2].max(initial=0))


def _gaps(table: Table) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each column's number of missing values, and its longest run of them."""
    n_missing, longest = np.zeros((2, len(table.schema.kinds)), np.int64)
    has_gaps = np.flatnonzero(np.isnan(table.numbers.min(axis=0)))
    numeric = {table.schema.numeric[j]: table.numbers[:, j] for j in has_gaps}
    for i, column in (numeric | table.categories_at).items():
        is_gap = is_missing(column)
        n_missing[i], longest[i] = is_gap.sum(), _longest_run(is_gap)
    return n_missing, longest
