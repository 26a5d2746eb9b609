"""The rows at the top or the bottom of a table that are not data: more headers, notes and totals.

One rule finds them all. Each column is profiled on the rows further in, and a row is not data if
its cells do not fit those profiles, or if it holds the columns' sums.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Container, Sequence
from enum import Enum
from functools import cache, cached_property

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.files.layout import is_date, is_value
from tightknit.tables.notation.numbers import NO_VALUE, parse_numbers

WINDOW = 1000  # the most rows that are looked at, from each edge

_MOST_COLUMNS = 60  # that are looked at
_MOST_DOUBTED = 5  # rows of a table that has only text
_MOST_TOTALS = 3  # rows, such as the totals and then the means
_ENOUGH = 8  # cells, to show what a column's labels look like
_TOTAL = re.compile(r"(?i)\b((sub-?)?totals?|sum|average|mean)\b")


class Fit(Enum):
    """How a cell fits its column. The value is the weight of evidence that the row is data."""

    VALUE = 6  # a number or a date among such
    LABEL = 2  # one that the column has, or one that looks like those
    NEUTRAL = 0  # no value, or a cell among free text
    ODD = -1  # unlike the column's labels
    WORD = -2  # among numbers or dates


class Profile:
    """What the filled cells of one column look like."""

    def __init__(self, cells: Sequence[str], known: Container[str]) -> None:
        self._counts, self._known = Counter(filter(None, cells)), known
        self._n_filled = self._counts.total()
        self.is_full = self._n_filled == len(cells)
        some = list(self._counts)[:: 1 + len(self._counts) // 50]
        values = list(filter(is_value, some))
        n_values, n_sampled = (sum(map(self._counts.__getitem__, c)) for c in (values, some))
        self.has_values = n_values > max(1, n_sampled / 2)
        self._has_dates = 2 * sum(map(is_date, values)) > len(values)

    def has(self, cell: str) -> bool:
        return cell in self._counts or cell in self._known

    def fit(self, cell: str) -> Fit:
        if not cell:
            return Fit.NEUTRAL
        if self.has_values and is_value(cell) and (self._has_dates or not is_date(cell)):
            return Fit.VALUE
        if self.has(cell):
            return Fit.LABEL
        if self.has_values:
            return Fit.WORD
        if self._n_filled < _ENOUGH:
            return Fit.LABEL if self._n_filled else Fit.NEUTRAL
        if len(self._counts) <= self._n_filled / 4:  # Its labels have all come again and again.
            return Fit.ODD
        most_words, usual, shared = self._shape
        if most_words > _ENOUGH:
            return Fit.NEUTRAL
        is_alike = len(cell.split()) <= most_words and shared <= _signs(cell) <= usual
        return Fit.LABEL if is_alike else Fit.ODD

    @cached_property
    def _shape(self) -> tuple[int, set[str], set[str]]:
        """The most words in a label, the signs that any label has, and those that all have."""
        signs = list(map(_signs, self._counts))
        most_words = max(len(label.split()) for label in self._counts)
        return most_words, set.union(*signs), set.intersection(*signs)


class Edge:
    """The rows at one end of a table, from the outermost inwards.

    `column` gives the texts of a column, with "" for no value, and any numbers that its cells were
    stored as. `known` has the labels that a model knows each column to have.
    `misfits` marks the rows with too few or too many cells. `is_whole` means that
    there are no further rows.
    """

    def __init__(
        self,
        column: Callable[[int], tuple[list[str], Floats]],
        known: Sequence[Container[str]],
        misfits: Sequence[bool],
        is_whole: bool,
    ) -> None:
        self._cells, self._known, self._misfits = cache(column), known, misfits
        self._columns, self._is_whole = range(min(len(known), _MOST_COLUMNS)), is_whole
        self._profile = cache(self._profile_from)

    def n_notes(self) -> int:
        """Return the number of rows from the edge to the innermost that is a header or a note."""
        n_rows, n_notes = len(self._misfits), 0
        if len(self._known) < 2:  # A lone cell that does not fit may as well be a mistake.
            return 0
        inner = next((row for row in range(n_rows) if self._is_plainly_data(row)), None)
        inner = min(_MOST_DOUBTED, n_rows // 3) if inner is None else inner
        for row in range(min(inner + _MOST_DOUBTED, n_rows - 1)):
            first = max(row + 1, inner)
            cells = {i: cell for i in self._columns if (cell := self._column(i)[row])}
            fits = [self._profile(i, first).fit(cell) for i, cell in cells.items()]
            is_known = any(self._profile(i, first).has(cell) for i, cell in cells.items())
            if self._misfits[row]:
                is_note = not (is_known or any(map(is_value, cells.values()))) or fits[0].value < 0
            else:
                gaps = (
                    i for i in self._columns if i not in cells and self._profile(i, first).is_full
                )
                n_gaps = sum(1 for _ in gaps) if fits and fits[0].value < 0 else 0
                is_note = sum(fit.value for fit in fits) - n_gaps * (not is_known) < 0
            if is_note:
                n_notes = row + 1
            elif len(cells) > 1 or Fit.VALUE in fits:  # A lone cell may lie among notes.
                break
        return n_notes

    def n_totals(self) -> int:
        """Return the number of rows from the edge to the innermost that holds totals."""
        n_totals = 0
        for row in range(min(_MOST_TOTALS, len(self._misfits) - 2)):
            if (is_total := self._is_total(row)) is None:
                break
            n_totals = row + 1 if is_total else n_totals
        return n_totals

    def _column(self, i: int) -> list[str]:
        return self._cells(i)[0]

    def _is_plainly_data(self, row: int) -> bool:
        values = ((i, cell) for i in self._columns if is_value(cell := self._column(i)[row]))
        fits = (self._profile(i, 0).fit(cell) for i, cell in values)
        return not self._misfits[row] and Fit.VALUE in fits

    def _is_total(self, row: int) -> bool | None:
        """Return whether a row holds totals, or None if it starts as the rows of data do."""
        filled = [i for i in self._columns if self._column(i)[row]]
        if not filled:
            return None
        lead, profile = self._column(filled[0])[row], self._profile(filled[0], row + 1)
        fit, is_named = profile.fit(lead), bool(_TOTAL.search(lead))
        is_unlabelled = filled[0] > 0 and self._profile(0, _MOST_TOTALS).is_full
        if (fit is Fit.VALUE or profile.has(lead)) and not is_unlabelled:
            return None
        if is_named:
            gaps = (i for i in self._columns if i not in filled)
            if fit is Fit.WORD or any(self._profile(i, row + 1).is_full for i in gaps):
                return True
        if not (self._is_whole or is_named or is_unlabelled or fit.value < 0):
            return False
        numeric = (i for i in filled if is_value(self._column(i)[row]))
        sums = [self._is_sum(i, row, is_named) for i, _ in zip(numeric, range(10), strict=False)]
        return 2 * sum(sums) >= len(sums) > 0

    def _is_sum(self, i: int, row: int, is_named: bool) -> bool:
        """Return whether a cell is the sum of those further in. A name asks for less evidence."""
        texts, stored = (cells[row:] for cells in self._cells(i))
        for decimal in ("point", "comma"):
            parsed = parse_numbers([cell or "0" for cell in texts], decimal)
            numbers = np.where(np.isnan(stored), parsed, stored)
            total, items = numbers[0], np.nan_to_num(numbers[1:], posinf=0)
            is_large = abs(total) > 2 * np.abs(items).max()
            if not self._is_whole:
                is_sum = is_large and (is_named or abs(total) >= np.abs(items).sum())
            elif is_named:
                is_sum = math.isclose(total, items.sum(), rel_tol=1e-3)
            else:
                is_sum = is_large and math.isclose(total, items.sum(), rel_tol=1e-4)
                is_sum = is_sum and np.count_nonzero(items) >= _ENOUGH
            if is_sum and items.any():
                return True
        return False

    def _profile_from(self, i: int, first: int) -> Profile:
        cells = zip(self._column(i)[first:], self._misfits[first:], strict=True)
        return Profile([cell for cell, is_misfit in cells if not is_misfit], self._known[i])


def without_gaps(cells: Sequence[str | None], words: Container[str]) -> list[str]:
    """Return the cells without the spaces around them, and with "" for any word for no value."""
    texts = ((cell or "").strip() for cell in cells)
    return ["" if text.lower() in NO_VALUE or text in words else text for text in texts]


def _signs(label: str) -> set[str]:
    """Return the kinds of character in a label: letters, digits, and each mark of punctuation."""
    return {"a" if c.isalpha() else "0" if c.isdigit() else c for c in set(label)} - set(" .'-")
