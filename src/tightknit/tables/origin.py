"""What a model remembers of how its training table was written, to read later ones alike."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from tightknit.runtime.stored_names import stored

AS_ASKED, INDEX = "as asked", "unnamed index"  # two of the reasons for leaving a column out


@stored("spelling", "way is_given missing unit has_magnitudes currency zones unreadable paddings")
@dataclass(frozen=True)
class Spelling:
    """How one column was written."""

    way: str | None = None  # its decimal mark, or its dates' order
    is_given: bool = False  # the user chose that way
    missing: tuple[str, ...] = ()  # its own words for no value
    unit: str = ""
    has_magnitudes: bool = False  # as in 1.2k and 19M
    currency: str = ""
    zones: tuple[int, ...] | None = None  # its dates' seconds ahead of UTC; () if they had no zone
    # If cells that cannot be read count as missing: how many there were, and among how many rows.
    unreadable: tuple[int, int] | None = None
    paddings: tuple[tuple[str, str], ...] = ()  # what stood before and after some of its labels


@stored(
    "origin",
    "columns left_out has_header delimiter missing notations array_widths first_index "
    "spellings is_literal",
)
@dataclass(frozen=True)
class Origin:
    """The defaults are those of a plain array of numbers."""

    columns: tuple[str, ...] = ()  # all of the table's, in order
    left_out: dict[str, str] = field(default_factory=dict)  # each with the reason
    has_header: bool = True
    delimiter: str | None = None  # None for a table in memory, and empty for a file without one
    missing: tuple[str, ...] = ()  # the user's words for no value, in any column
    notations: dict[str, str] = field(default_factory=dict)  # usual, of a "number" and of a "date"
    array_widths: dict[str, int] = field(default_factory=dict)  # of the arrays that became columns
    first_index: int | None = None  # of a LIBSVM file
    spellings: dict[str, Spelling] = field(default_factory=dict)  # those that say anything
    is_literal: bool = False  # a label matches only its own spelling, as in format 1

    def spelling(self, name: str) -> Spelling:
        return self.spellings.get(name) or Spelling()

    @property
    def is_in_memory(self) -> bool:
        return self.delimiter is None

    @cached_property
    def is_plain(self) -> bool:
        """Whether every stored number stands for itself."""
        return not (self.missing or any(spelling.missing for spelling in self.spellings.values()))


@dataclass
class Notes:
    """What the readers of one table's pieces share."""

    ways: dict[tuple[str, str], str] = field(default_factory=dict)  # by file and column
    doubts: dict[str, str] = field(default_factory=dict)  # about how a column has changed
    unreadable: Counter[str] = field(default_factory=Counter)  # the cells that were taken as gaps
    first_unreadable: dict[str, str] = field(default_factory=dict)
    # Searches the rest of the table for the way in which a column of some kind is written.
    look_ahead: Callable[[str, str], str | None] = lambda name, kind: None
