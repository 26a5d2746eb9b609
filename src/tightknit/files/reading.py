"""What the reader of one file is told."""

import math
from collections.abc import Collection, Container, Mapping
from typing import NamedTuple

from tightknit.files.options import Files


class Expected(NamedTuple):
    """What is known of the columns beforehand."""

    names: Collection[str] = ()  # likely ones, which help to find the header or the sheet
    numeric: Container[str] = ()  # those that may be parsed as numbers straight away
    verbatim: Collection[str] = ()  # names or positions of those that must stay as they are
    labels: Mapping[str, Container[str]] = {}  # a model's known ones
    widths: Mapping[str, int] = {}  # of its lists of numbers
    needs_every_row: bool = False  # so that even empty rows at the end are not skipped in silence


class Portion(NamedTuple):
    """How much of a file one sheet may hold."""

    n_bytes: float = math.inf
    extra: int = 0  # what each row will go on to need, besides its cells
    is_binding: bool = False  # a format that can only be read whole is refused


class Reading(NamedTuple):
    source: str  # its name in messages
    options: Files
    expected: Expected = Expected()
    portion: Portion = Portion()
    use_threads: bool = True
