"""A model's record of its training table's format, used to parse later tables the same way."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from tightknit.runtime.caching import cached_property
from tightknit.runtime.stored_names import stored
from tightknit.tables.refusals import Refusals

# Some of the reasons for leaving a column out.
AS_ASKED, INDEX, EMPTY, ROW_NUMBERS = "as asked", "unnamed index", "empty", "row numbers"


@stored(
    "spelling",
    "format is_given missing unit has_magnitudes currency zones unreadable paddings is_verbatim "
    "pattern",
)
@dataclass(frozen=True)
class Spelling:
    """The format of one training column: how its numbers, dates or categories were written."""

    format: str | None = None  # its decimal mark, or its date order
    is_given: bool = False  # the user specified that format
    missing: tuple[str, ...] = ()  # the missing-value markers of this column alone
    unit: str = ""
    has_magnitudes: bool = False  # as in 1.2k and 19M
    currency: str | None = ""  # or "%". None if it was not recorded.
    zones: tuple[int, ...] | None = None  # its dates' UTC offsets in seconds; () if naive
    # Set if unparsable cells count as missing: their number in training, and the number of rows.
    unreadable: tuple[int, int] | None = None
    paddings: tuple[tuple[str, str], ...] = ()  # the prefixes and suffixes stripped from categories
    is_verbatim: bool = False  # categories match only in their exact spelling
    pattern: str | None = None  # its dates' spelling, in the codes of strptime


@stored(
    "origin",
    "columns left_out has_header delimiter missing notations array_widths first_index "
    "spellings ignored numbers_are_positions",
)
@dataclass(frozen=True)
class Origin:
    """The layout and formats of a model's training table, and the columns that were left out.

    The defaults describe a plain array of numbers.
    """

    columns: tuple[str, ...] = ()  # all of the table's columns, in order
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by column
    has_header: bool = True
    delimiter: str | None = None  # None for a table in memory, and empty for a file without one
    missing: tuple[str, ...] = ()  # the user's missing-value markers for all columns
    notations: dict[str, str] = field(default_factory=dict)  # the usual "number" and "date" formats
    array_widths: dict[str, int] = field(default_factory=dict)  # of the arrays that became columns
    first_index: int | None = None  # a LIBSVM file's first feature index
    spellings: dict[str, Spelling] = field(default_factory=dict)  # only the non-default ones
    ignored: tuple[str, ...] = ()  # the left-out columns that `columns_` lists
    numbers_are_positions: bool = False  # a frame's integer column labels are never names

    def spelling(self, name: str) -> Spelling:
        return self.spellings.get(name) or Spelling()

    @property
    def is_in_memory(self) -> bool:
        return self.delimiter is None

    @cached_property
    def is_plain(self) -> bool:
        """Whether there are no custom missing-value markers, so numbers can be used unchanged."""
        return not (self.missing or any(spelling.missing for spelling in self.spellings.values()))


@dataclass
class Notes:
    """The formats and problems found so far while parsing a table, shared by all of its chunks."""

    formats: dict[tuple[str, str], str] = field(default_factory=dict)  # by file and column
    doubts: dict[str, str] = field(default_factory=dict)  # changes since training, by column
    unreadable: Counter[str] = field(default_factory=Counter)  # unparsable cells, by column
    first_unreadable: dict[str, str] = field(default_factory=dict)
    unreadable_rows: dict[str, Any] = field(default_factory=dict)  # a mask, in the latest chunk
    units: dict[tuple[str, str], tuple[str, bool]] = field(default_factory=dict)  # as `formats`
    currencies: dict[str, str] = field(default_factory=dict)  # by column
    guessed: Collection[str] = ()  # in a training table, the columns whose kinds may yet be given
    has_targets: bool = False  # they are being read too
    refusals: Refusals = field(default_factory=Refusals)
    # Given a column and its kind, searches the rest of the table for the column's format.
    look_ahead: Callable[[str, str], str | None] = lambda name, kind: None
