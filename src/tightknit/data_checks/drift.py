"""Drift detection: warnings that new rows differ from a model's training data.

Unseen categories, missing values and unusual numbers are reported only if a sizeable fraction of
the rows have them. The thresholds are set so that a subset of the training rows does not cause a
warning. A change of unit, currency or time zone is reported however few rows show it, and so is an
unparsable cell in a column that had none in training. `stuck_columns.py` adds the columns that no
longer vary.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.data import is_sparse
from tightknit.data_checks.stuck_columns import StuckWatch, may_be_stuck
from tightknit.encoding.categories import OneHot
from tightknit.model.model import Model
from tightknit.model.summary import LEAST_ROWS, N_OCTAVES, count_outside, count_sizes, spread_rows
from tightknit.runtime.diagnostics import cell, counted, listing, warn
from tightknit.tables.origin import Notes
from tightknit.tables.table import Categories, Table

_MOST_LABELS = 10_000  # unseen categories that are counted individually, for each column
_MOST_FINDINGS = 6  # listed in one warning
_FEW_ROWS = 10  # In a table this small, even a single unusual row is reported.
_BY_CHANCE = 1e-6  # the significance level of the binomial test
_FAR = 3  # how far outside the training range, in its widths, even one value is suspect
_LEAST_MOVED = 0.4  # the share of a column's values that must show a change of size
_ROUNDING = 1e-6  # a relative change that a round trip through float32 could make


def _changes_of_constants(model: Model, numbers: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask of the cells that have changed, in the columns that were constant."""
    assert model.summary
    before = model.summary.numbers.low[model.constant_columns]
    with np.errstate(over="ignore"):
        changes = np.abs(numbers[:, model.constant_columns] - before)
    return np.asarray(changes > _ROUNDING * np.abs(before))


def warn_of_drift(model: Model, table: Table, n_unusual: float | None, is_array: bool) -> None:
    """Warn of any drift in a whole table, and skip the checks that quick tests show to be idle.

    `n_unusual` is the compiled pipeline's count of numbers that are out of range or unexpectedly
    missing, or None if it made none. `is_array` means that the table is the user's own array.
    """
    numbers, is_small = table.numbers, len(table) < LEAST_ROWS
    are_usual = is_small and n_unusual == 0
    if are_usual and len(model.constant_columns):  # The pipeline does not count those.
        are_usual = not _changes_of_constants(model, numbers).any()
    if is_array:
        are_usual = are_usual or _looks_usual(model, numbers)
    elif are_usual and len(table) > 1:
        are_usual = not np.isnan(numbers).any()
    if not are_usual:
        (watch := DriftWatch(model)).add(table)
        watch.warn()
    elif odd := [
        i for i, column in table.categories_at.items() if _has_odd_labels(model, i, column)
    ]:
        (watch := DriftWatch(model)).add_labels(table, odd)
        watch.warn()


def count_unusual(model: Model, numbers: NDArray[Any]) -> int | None:
    """Return `n_unusual` for `warn_of_drift`, where no compiled pipeline has counted it."""
    if not (summary := model.summary):
        return None
    low, high = summary.numbers.usual_bounds
    is_usual = (numbers >= low) & (numbers <= high)
    if np.count_nonzero(is_usual) < numbers.size:
        is_usual |= np.isnan(numbers) & (summary.n_missing[model.encoder.schema.numeric] > 0)
    return int(numbers.size - np.count_nonzero(is_usual))


def _has_odd_labels(model: Model, position: int, column: Categories) -> bool:
    """Return whether a few rows of a column have a label that the model lacks, or new gaps."""
    known = model.encoder.vocabularies[position].place
    for label in column.labels:
        if label not in known:
            return True
    n_gaps = column.codes.tolist().count(-1)
    return n_gaps > 1 or bool(n_gaps and model.summary and not model.summary.n_missing[position])


def _looks_usual(model: Model, numbers: NDArray[Any]) -> bool:
    """Return whether an all-numeric table passes a quick check for drift.

    False is not conclusive, and means that the table needs the full check by `DriftWatch`.
    """
    if not (summary := model.summary):
        return True
    if is_large := len(numbers) >= LEAST_ROWS:
        numbers = spread_rows(numbers, 2000, LEAST_ROWS)
    if len(model.constant_columns) and _changes_of_constants(model, numbers).any():
        return False
    if count_unusual(model, numbers):
        return False
    if not is_large:
        return True
    if np.isnan(numbers).any():  # Only the full check compares the shares of gaps.
        return False
    sizes, usual = np.abs(numbers).mean(axis=0, dtype=float), summary.numbers.mean_sizes
    return not (((sizes > 3 * usual) | (3 * sizes < usual)).any() or may_be_stuck(summary, numbers))


class DriftWatch:
    """A monitor that compares new rows with the training data, one chunk at a time, to find drift.

    It counts every categorical value, but only a sample of the numbers. With `for_training`, dates
    outside the training range are reported, and stuck columns are not.
    """

    _n_cells_watched = 30_000  # the numeric values sampled from each piece
    _few_rows = _FEW_ROWS  # up to which a stray word is reported, even if training had them too

    def __init__(self, model: Model, for_training: bool = False) -> None:
        self.notes, self.n_rows = Notes(), 0  # The table's reader fills in the notes.
        self._encoder, self._summary = model.encoder, model.summary
        self._schema, self._origin = model.encoder.schema, model.origin
        self._kinds = ("number", "date") if for_training else ("number",)
        self._model, self._stuck = model, None if for_training else StuckWatch(model)
        self._counts: dict[str, Any] = defaultdict(int)  # arrays, with a row per numeric column
        self._unseen: dict[int, Counter[str]] = defaultdict(Counter)
        self._n_unseen, self._n_gaps = Counter[int](), Counter[int]()

    def add(self, table: Table) -> Table:
        self.add_labels(table, table.categories_at)
        if len(table) and table.numbers.shape[1] and not is_sparse(table.numbers):
            self._add_numbers(table.numbers)
        if self._stuck:
            self._stuck.add(table)
        return table

    def add_labels(self, table: Table, positions: Iterable[int]) -> None:
        """Count a table's rows, and the labels and gaps of only these categorical columns."""
        self.n_rows += len(table)
        for i in positions:
            self._add_labels(i, table.categories_at[i])

    def warn(self, advice: str = "") -> None:
        """Issue a single warning with the findings for all the columns, if there are any."""
        found = [
            f"Column {name!r}: {text}{'.' * (text[-1] != '?')}"
            for name, texts in self._findings().items()
            for text in texts
        ]
        if n_more := max(0, len(found) - _MOST_FINDINGS):
            found[_MOST_FINDINGS:] = [f"check lists {n_more:,} more."]
        if found:
            warn(" ".join(found) + advice)

    def _add_labels(self, i: int, column: Categories) -> None:
        vocabulary = self._encoder.vocabularies[i]
        n_gaps, *counts = np.bincount(column.codes + 1, minlength=len(column.labels) + 1).tolist()
        self._n_gaps[i] += n_gaps
        if all(map(vocabulary.place.__contains__, column.labels)):
            return
        pairs = zip(column.labels, counts, strict=True)
        is_text = self._schema.kinds[i] == "text"  # Unseen texts are normal.
        if unseen := {label: n for label, n in pairs if not (is_text or label in vocabulary.place)}:
            self._n_unseen[i] += sum(unseen.values())
            room = max(0, _MOST_LABELS - len(self._unseen[i]))
            self._unseen[i].update(dict(islice(unseen.items(), room)))

    def _add_numbers(self, numbers: NDArray[Any]) -> None:
        sample = spread_rows(numbers, self._n_cells_watched, 100)
        counts = {"gaps": np.isnan(sample).sum(axis=0)}
        if self._summary:
            usual = self._summary.numbers
            counts["outside"] = count_outside(sample, *usual.usual_bounds)
            counts["changed"] = _changes_of_constants(self._model, sample).sum(axis=0)
            if self.n_rows < LEAST_ROWS:
                counts["far"] = count_outside(sample, *usual.bounds(_FAR))
            else:
                counts["sizes"] = count_sizes(sample, usual.octaves)
        for name, count in counts.items():
            self._counts[name] += count * (len(numbers) / len(sample))

    def _gaps(self) -> dict[int, int]:
        """Return the number of missing values in each column that has any."""
        counts = map(round, self._counts["gaps"].tolist()) if self._counts else ()
        both = chain(self._n_gaps.items(), zip(self._schema.numeric, counts, strict=False))
        return {i: count for i, count in both if count}

    def _findings(self) -> dict[str, list[str]]:
        # A column's values get one finding, the most specific, and its gaps another.
        gaps = self._gaps()
        stuck = self._stuck.findings(gaps) if self._stuck else {}
        of_values = dict(self._new_ranges()) | stuck | dict(self._new_labels())
        found = sorted([*of_values.items(), *self._changed_constants(), *self._new_gaps(gaps)])
        names, findings = list(self._schema.by_name() if found else ()), defaultdict(list)
        for name, doubt in self.notes.doubts.items():
            findings[name].append(f"it {doubt}")
        for name, count in self.notes.unreadable.items():
            n_before, n_rows = self._origin.spelling(name).unreadable or (0, 1)
            is_all = count == self.n_rows >= 5
            is_more = n_before and count > n_before and self._is_many(count, n_before / n_rows)
            if not n_before or is_all or is_more or self.n_rows <= self._few_rows:
                first = self.notes.first_unreadable[name]
                findings[name].append(f"{counted(count, 'cell')} taken as missing. {first}")
        for i, text in found:
            findings[names[i]].append(text)
        return findings

    def _is_many(self, count: int, usual_share: float, margin: float = 0.01) -> bool:
        """Return whether `count` unusual rows are too many to be chance or a single mistake.

        `usual_share` is the fraction of such rows in training. The new fraction must be
        significantly higher in a binomial test, and reach either twice `usual_share` plus `margin`,
        or halfway to 1.
        """
        if count == 1 and self.n_rows > _FEW_ROWS:
            return False
        least = min(2 * usual_share + margin, (1 + usual_share) / 2)
        chance = scipy.special.bdtrc(count - 1, self.n_rows, usual_share)
        return count >= least * self.n_rows and chance < _BY_CHANCE

    def _new_labels(self) -> Iterator[tuple[int, str]]:
        for i, count in self._n_unseen.items():
            unseen, one_hot = self._unseen[i], self._encoder.block(OneHot)
            if self._summary:
                usual, n_trained = self._summary.labels[i], self._summary.n_rows
                if (
                    count <= usual.n_rare_rows
                    and len(unseen) <= usual.n_rare_labels
                    and max(unseen.values()) <= usual.most_of_a_rare
                ):
                    continue
                # Good-Turing estimate: the categories that were too rare to keep, or unseen, are as
                # frequent as the rare ones were, together with those that were seen once more.
                least = usual.most_of_a_rare + 1
                share = (usual.n_rare_rows + least * int(np.sum(usual.counts == least))) / n_trained
            else:  # A model with no summary has no counts of rare categories.
                share = 0.0 if one_hot and i in one_hot.vocabularies else 0.2
            if self._is_many(count, share, 0.01 if share else 0.001):
                labels = listing(sorted(unseen, key=lambda label: (-unseen[label], label)), 5)
                n_rows = counted(count, "row")
                yield i, f"{n_rows} with a category that was unseen or rare in training: {labels}"

    def _new_gaps(self, gaps: dict[int, int]) -> Iterator[tuple[int, str]]:
        if not (summary := self._summary):
            return
        for i, count in gaps.items():
            n_before = int(summary.n_missing[i])
            is_new = count > n_before or count == self.n_rows > summary.longest_gaps[i]
            if is_new and self._is_many(count, share := n_before / summary.n_rows):
                before = f"{share:.1%} were" if n_before else "none was"
                n_values = counted(self.n_rows, "value")
                yield i, f"{count:,} of {n_values} missing, where {before} in training"

    def _changed_constants(self) -> Iterator[tuple[int, str]]:
        if not (self._summary and self._counts):
            return
        least = min(max(3, self.n_rows / 10), self.n_rows / 2)
        for j, count in zip(self._model.constant_columns, self._counts["changed"], strict=True):
            if count >= least:
                i, value = self._schema.numeric[j], self._summary.numbers.low[j]
                n_rows = counted(round(count), "row")
                was = cell(bool(value) if self._schema.kinds[i] == "boolean" else f"{value:g}")
                how = f"it was always {was} in training, and differs in {n_rows}"
                yield i, f"{how}. The model cannot know its effect"

    def _new_ranges(self) -> Iterator[tuple[int, str]]:
        if not (self._summary and (counts := self._counts)):
            return
        usual, schema = self._summary.numbers, self._schema
        is_out = counts["outside"] >= max(3, self.n_rows / 10)
        if self.n_rows < LEAST_ROWS:
            is_out |= counts["far"] >= self.n_rows / 2
        factors = self._size_factors()
        for j in np.flatnonzero(is_out | (factors != 1)):
            if schema.kinds[i := schema.numeric[j]] not in self._kinds:
                continue  # later dates are to be expected
            if is_out[j]:
                n_values = counted(round(counts["outside"][j]), "value")
                how = (
                    f"{n_values} outside the training range, {usual.low[j]:g} to {usual.high[j]:g}"
                )
            else:
                times, side = (
                    max(factors[j], 1 / factors[j]),
                    "larger" if factors[j] > 1 else "smaller",
                )
                how = f"its values are about {times:.0f} times {side} than in training"
            is_date = schema.kinds[i] == "date"
            yield i, how.partition(", ")[0] if is_date else f"{how}. Has its unit changed?"

    def _size_factors(self) -> NDArray[np.float64]:
        """Return roughly how many times larger each numeric column's values are than in training.

        The ratio is 1 where there is no clear evidence of a change.
        """
        assert self._summary
        usual, factors = self._summary.numbers, np.ones(len(self._schema.numeric))
        if "sizes" not in self._counts:
            return factors
        counts, n_trained = self._counts["sizes"], self._summary.n_rows
        n_values = counts.sum(axis=1, keepdims=True)
        n_far = n_values[:, 0] - counts[:, N_OCTAVES - 1 : N_OCTAVES + 2].sum(axis=1)
        if not ((n_far >= _LEAST_MOVED * LEAST_ROWS) & (usual.mean_sizes > 0)).any():
            return factors  # as in most small batches, where the rest would double the time
        for order in (slice(None), slice(None, None, -1)):  # the smallest, and then the largest
            new, old = (
                np.cumsum(c[:, order], axis=1)[:, : N_OCTAVES - 1] for c in (counts, usual.sizes)
            )
            is_shown = (new >= n_values * np.maximum(_LEAST_MOVED, 3 * old)) & (
                new > 1.5 * old * n_trained
            )
            is_shown = is_shown.any(axis=1) & (usual.mean_sizes > 0)
            is_shown &= n_values[:, 0] >= LEAST_ROWS
            middles = np.argmax(np.cumsum(counts, axis=1) >= n_values / 2, axis=1)
            factors[is_shown] = 2.0 ** (middles[is_shown] - N_OCTAVES)
        return factors
