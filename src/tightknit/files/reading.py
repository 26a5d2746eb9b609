"""The options and hints that are passed to the reader of one file."""

import math
from collections.abc import Callable, Collection, Container, Mapping
from typing import NamedTuple

from tightknit.files.options import Files
from tightknit.files.skipping import Skip


class Expected(NamedTuple):
    """What is known about a file's columns before it is read."""

    names: Collection[str] = ()  # likely column names, which help to find the header or sheet
    numeric: Container[str] = ()  # the columns that may be parsed as numbers straight away
    verbatim: Collection[str] = ()  # names or positions of columns not to parse or expand early
    labels: Mapping[str, Container[str]] = {}  # a model's known categories, by column
    widths: Mapping[str, int] = {}  # the lengths of a model's numeric lists, by column
    missing: Collection[str] = ()  # the words for no value, in any column
    needs_every_row: bool = False  # warn even of empty rows that are skipped at the end of the file
    as_written: bool = False  # keep what is needed to copy the table exactly


class Portion(NamedTuple):
    """The limit on the size of each chunk that is read from a file."""

    n_bytes: float = math.inf
    extra: int = 0  # the bytes that each row will need later, besides its cells
    is_binding: bool = False  # if so, a file format that cannot be read in chunks is an error


class Reading(NamedTuple):
    """Everything that the reader of one file needs, apart from the file itself."""

    source: str  # the file's name in messages
    options: Files
    expected: Expected = Expected()
    portion: Portion = Portion()
    use_threads: bool = True
    may_use_range: bool = True  # whether the other files leave pandas' range index credible
    file: str = ""  # its path as the user gave it
    on_skip: Callable[[str], object] = str  # is told of any rows that are skipped unasked

    @property
    def skip(self) -> Skip:
        return Skip.of(self.options.skip, self.file)
