"""The rows at the top or the bottom of a table that are more headers or notes, and not data.

One rule finds them all. Each column is profiled on the rows further in, and a row is not data if
its cells do not fit those profiles.
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Sequence
from enum import IntEnum
from functools import cache

from tightknit.core.arrays import Floats
from tightknit.files.layout import is_date, is_value
from tightknit.runtime.caching import cached_property
from tightknit.tables.notation.numbers import NO_VALUE

WINDOW = 1000  # the most rows that are looked at, from each edge
MARKED = "?"  # stands for any word that means no value

_MOST_COLUMNS = 60  # that are looked at
_MOST_DOUBTED = 5  # rows of a table that has only text
_ENOUGH = 8  # cells, to show what a column's labels look like
_NOTE = -5  # A row is a note if its evidence adds up to this, which takes more than one odd cell.
_SIGNS_OF_NOTES = set(":?{}[]*#=")
_QUANTITY = re.compile(r"(?i)\W*([a-z]{0,3}\W+)?\d.*|.?inf(inity)?")


class Fit(IntEnum):
    """How a cell fits its column, as the weight of evidence that its row is data."""

    VALUE = 12  # a number or a date among such
    SEEN = 4  # a label that the column has, or a word for no value
    ALIKE = 2  # another label, in a column that has many
    NEUTRAL = 0
    QUANTITY = -2  # such as 5 kg or <1, among plain numbers or words
    ODD = -4  # a word among numbers or dates, or a phrase that is unlike the column's labels


class Profile:
    """What the cells of one column look like."""

    def __init__(self, cells: Sequence[str], known: Container[str]) -> None:
        self.is_full, self._known = 10 * cells.count("") <= len(cells), known
        self._counts = Counter(cell for cell in cells if cell not in ("", MARKED))
        some = list(self._counts)[:: 1 + len(self._counts) // 50]
        values = list(filter(is_value, some))
        n_values, n_sampled = (sum(map(self._counts.__getitem__, c)) for c in (values, some))
        self._has_values = n_values > max(1, n_sampled / 2)
        self._is_mixed = len(some) - len(values) > max(2, len(some) / 10)
        self._has_dates = 2 * sum(map(is_date, values)) > len(values)

    def has(self, cell: str) -> bool:
        return cell in self._counts or cell in self._known

    def fit(self, cell: str) -> Fit:
        if self._has_values and is_value(cell):
            return Fit.VALUE if self._has_dates or not is_date(cell) else Fit.ODD
        if cell == MARKED or self.has(cell):
            return Fit.SEEN
        if self._has_values and not self._is_mixed:
            return Fit.QUANTITY if _QUANTITY.fullmatch(cell) else Fit.ODD
        if self._counts.total() < _ENOUGH:
            return Fit.ALIKE if self._counts else Fit.NEUTRAL
        most_words, signs = self._shape
        if len(cell.split()) > 2 * most_words + 1 or _SIGNS_OF_NOTES.intersection(cell) - signs:
            return Fit.ODD
        if cell[0].isdigit() and not any(map(str.isdigit, signs)):
            return Fit.QUANTITY
        is_open = 4 * len(self._counts) > self._counts.total() and most_words <= _ENOUGH
        return Fit.ALIKE if is_open else Fit.NEUTRAL  # A long text may be anything.

    @cached_property
    def _shape(self) -> tuple[int, set[str]]:
        """The most words in a label, and the characters in any."""
        return max(len(label.split()) for label in self._counts), set("".join(self._counts))


class Edge:
    """The rows at one end of a table, from the outermost inwards.

    Given a column and a number of rows, `cells` returns their texts, as `marked` does, and any
    numbers that they were stored as. `known` has the labels that a model knows each column to have.
    `misfits` marks the rows with too few or too many cells.
    """

    def __init__(
        self,
        cells: Callable[[int, int], tuple[list[str], Floats]],
        known: Sequence[Container[str]],
        misfits: Sequence[bool],
    ) -> None:
        self.cells, self._known, self._misfits = cache(cells), known, misfits
        self.columns, self.n_rows = range(min(len(known), _MOST_COLUMNS)), len(misfits)
        self.profile = cache(self._profile)

    def row(self, row: int) -> dict[int, str]:
        """Return a row's filled cells, by their columns."""
        n_rows = _ENOUGH if row < _ENOUGH else WINDOW  # Most columns are never needed further in.
        return {i: cell for i in self.columns if (cell := self.cells(i, n_rows)[0][row])}

    def n_gaps(self, row: int, first: int) -> int:
        """Return the number of a row's empty cells in columns that seldom have any."""
        return sum(self.profile(i, first).is_full for i in self.columns - self.row(row).keys())

    def n_notes(self) -> int:
        """Return the number of rows from the edge to the innermost that is a header or a note."""
        # In a single column, a cell that does not fit may as well be a mistake.
        if len(self.columns) < 2 or all(self._misfits) or self._is_plainly_data():
            return 0
        inner = next((row for row in range(self.n_rows) if self._has_value(row)), None)
        inner, n_notes = min(_MOST_DOUBTED, self.n_rows // 3) if inner is None else inner, 0
        for row in range(min(inner + _MOST_DOUBTED, self.n_rows - 1)):
            first, cells = max(row + 1, inner), self.row(row)
            fits = [self.profile(i, first).fit(cell) for i, cell in cells.items()]
            is_lone = len(fits) == 1 and fits[0] < Fit.SEEN
            if self._misfits[row]:
                is_note = max(fits, default=Fit.SEEN) < Fit.SEEN or fits[:1] == [Fit.ODD]
            elif is_lone and n_notes == row > 0:  # such as the heading of the notes
                is_note = fits[0] <= Fit.NEUTRAL or self.n_gaps(row, first) > 1
            else:
                n_gaps = self.n_gaps(row, first) if fits[:1] == [Fit.ODD] else 0
                is_note = sum(fits) - n_gaps <= _NOTE
            if is_note:
                n_notes = row + 1
            elif not (is_lone or fits[:1] == [Fit.ODD]):  # Such a row may lie among notes.
                break
        return n_notes

    def _is_plainly_data(self) -> bool:
        """Return whether the outermost rows all have a number in one column. This is quick."""
        columns = (self.cells(i, _ENOUGH)[0] for i in self.columns)
        numeric = (c for c in columns if all(is_value(x) and not is_date(x) for x in c))
        return not self._misfits[0] and any(numeric)

    def _has_value(self, row: int) -> bool:
        values = ((i, cell) for i, cell in self.row(row).items() if is_value(cell))
        fits = (self.profile(i, 0).fit(cell) for i, cell in values)
        return not self._misfits[row] and Fit.VALUE in fits

    def _profile(self, i: int, first: int) -> Profile:
        """Return the profile of column `i`, from row `first` inwards."""
        cells = zip(self.cells(i, WINDOW)[0][first:], self._misfits[first:], strict=True)
        return Profile([cell for cell, is_misfit in cells if not is_misfit], self._known[i])


def marked(cells: Sequence[str | None], words: Container[str]) -> list[str]:
    """Return the cells without spaces around them, and with `MARKED` for any word for no value.

    A dash counts as an empty cell, since it fills the gaps in headers as it does in data.
    """
    texts = ("" if text == "-" else text for text in ((cell or "").strip() for cell in cells))
    return [MARKED if t and (t.lower() in NO_VALUE or t in words) else t for t in texts]
