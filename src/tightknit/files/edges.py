"""The rows at the top or the bottom of a table that are more headers or notes, and not data.

One rule finds them all. Each column is profiled on the rows further in, and a row is not data if
its cells do not fit those profiles.
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Sequence
from enum import IntEnum
from functools import cache, cached_property
from itertools import islice

from tightknit.core.arrays import Floats
from tightknit.files.layout import is_date, is_value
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

    `cells` gives a column's texts, as `marked` returns them, and any numbers that they were stored
    as. `known` has the labels that a model knows each column to have. `misfits` marks the rows with
    too few or too many cells.
    """

    def __init__(
        self,
        cells: Callable[[int], tuple[list[str], Floats]],
        known: Sequence[Container[str]],
        misfits: Sequence[bool],
    ) -> None:
        self.cells, self._known, self._misfits = cache(cells), known, misfits
        self.columns, self.n_rows = range(min(len(known), _MOST_COLUMNS)), len(misfits)
        self.profile = cache(self._profile)

    def row(self, row: int) -> dict[int, str]:
        """Return a row's filled cells, by their columns."""
        return {i: cell for i in self.columns if (cell := self.cells(i)[0][row])}

    def n_gaps(self, row: int, first: int) -> int:
        """Return the number of a row's empty cells in columns that seldom have any."""
        gaps = (i for i in self.columns if not self.cells(i)[0][row])
        return sum(self.profile(i, first).is_full for i in gaps)

    def n_notes(self) -> int:
        """Return the number of rows from the edge to the innermost that is a header or a note."""
        # In a single column, a cell that does not fit may as well be a mistake.
        if len(self.columns) < 2 or all(self._misfits):
            return 0
        inner = next((row for row in range(self.n_rows) if self._has_value(row)), None)
        inner, n_notes = min(_MOST_DOUBTED, self.n_rows // 3) if inner is None else inner, 0
        for row in range(min(inner + _MOST_DOUBTED, self.n_rows - 1)):
            if row == inner and self._has_value(row, at_least=2):
                break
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
            elif not is_lone:  # A lone cell may lie among notes.
                break
        return n_notes

    def _has_value(self, row: int, at_least: int = 1) -> bool:
        values = ((i, cell) for i in self.columns if is_value(cell := self.cells(i)[0][row]))
        fitting = (i for i, cell in values if self.profile(i, 0).fit(cell) == Fit.VALUE)
        return not self._misfits[row] and len(list(islice(fitting, at_least))) == at_least

    def _profile(self, i: int, first: int) -> Profile:
        """Return the profile of column `i`, from row `first` inwards."""
        cells = zip(self.cells(i)[0][first:], self._misfits[first:], strict=True)
        return Profile([cell for cell, is_misfit in cells if not is_misfit], self._known[i])


def marked(cells: Sequence[str | None], words: Container[str]) -> list[str]:
    """Return the cells without spaces around them, and with `MARKED` for any word for no value.

    A dash counts as an empty cell, since it fills the gaps in headers as it does in data.
    """
    texts = ("" if text == "-" else text for text in ((cell or "").strip() for cell in cells))
    return [MARKED if t and (t.lower() in NO_VALUE or t in words) else t for t in texts]
