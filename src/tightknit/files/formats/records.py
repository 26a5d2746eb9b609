"""The slow, pure-Python CSV parser, for the lines that Arrow's reader cannot be trusted with."""

import re
import sys
from collections.abc import Iterator, Sequence
from itertools import chain

from tightknit.files.formats.lines import LONGEST, WIDEST, Text, split_lines
from tightknit.files.layout import Line
from tightknit.files.reading import Reading
from tightknit.files.skipping import skip_advice
from tightknit.runtime.checks import LIMITS, refuse_past_limit
from tightknit.runtime.diagnostics import InputError

_OPENING = re.compile(r' *"')
_TO_CLOSING = re.compile(r'(?:[^"]++|"")*+"')


class Splitter:
    """A parser that splits delimited text into records, keeping count of the lines."""

    def __init__(self, text: Text, delimiter: str, reading: Reading) -> None:
        self.fixed: Sequence[tuple[int, int]] = ()  # where the columns are, if they line up
        self._skip, self._file = reading.skip, reading.file
        self._text, self._delimiter, self._blanks = text, delimiter, " \t" * (delimiter == " ")
        self._separator = re.compile("[ \t]+" if self._blanks else re.escape(delimiter))

    def records(self, block: str) -> Iterator[Line]:
        """Yield the records that start in the block. A quoted cell may continue past its end."""
        text, blanks = self._text, self._blanks
        lines = map(text.counted, split_lines(block))
        may_skip = self._skip.may_have(text.n_lines, sys.maxsize)
        for line in lines:
            number = text.n_lines
            if may_skip and self._skip.has(number, line):
                continue
            if self.fixed:
                yield Line(number, self._aligned_cells(line.expandtabs()))
            elif '"' in line:
                more = chain(lines, map(text.counted, iter(text.next_line, "")))
                yield Line(number, self._quoted_cells(line.lstrip(blanks), more))
            elif line := line.rstrip("\r\n").strip(blanks):
                cells = self._separator.split(line) if blanks else line.split(self._delimiter)
                yield Line(number, cells)
            else:
                yield Line(number, [])

    def _aligned_cells(self, line: str) -> list[str]:
        """Return the words under each column. One that is between columns goes to the nearest."""
        cells = [""] * len(self.fixed) * bool(line.strip())
        for word in re.finditer(r"\S+", line):
            distances = [max(a - word.end(), word.start() - b) for a, b in self.fixed]
            cells[distances.index(min(distances))] += f" {word[0]}"
        return [cell.lstrip() for cell in cells]

    def _quoted_cells(self, line: str, more: Iterator[str]) -> list[str]:
        cells, place, number = list[str](), 0, self._text.n_lines
        while len(cells) < LIMITS[WIDEST]:
            quoted = None
            if opening := _OPENING.match(line, place):
                quoted, line, place = self._to_closing(line, opening.end(), more, number)
            following = self._separator.search(line, place)
            bare = line[place : following.start()] if following else line[place:].rstrip("\r\n")
            if quoted is not None and bare.strip(" "):
                raise self._open_quote(number, f"{bare[:20]!r} follows its closing quote")
            if following or bare or quoted is not None or not self._blanks:
                cells.append(bare if quoted is None else quoted)
            if not following:
                return cells
            place = following.end()
        return refuse_past_limit(f"{self._text.source}, line {number}", WIDEST)

    def _to_closing(
        self, line: str, place: int, more: Iterator[str], number: int
    ) -> tuple[str, str, int]:
        """Read a quoted cell from `place` to its closing quote, which may be on a later line.

        Return the cell's text, the line that it ends on, and the position after the quote.
        """
        parts, size = [], 0
        while not (closing := _TO_CLOSING.match(line, place)):
            parts.append(line[place:])
            size, line, place = size + len(line), next(more, ""), 0
            if not line:
                raise self._open_quote(number, "the file ends first")
            if size > LIMITS[LONGEST]:
                raise self._open_quote(number, f"the limit is {LIMITS[LONGEST]:,} bytes")
        return "".join([*parts, closing[0][:-1]]).replace('""', '"'), line, closing.end()

    def _open_quote(self, number: int, cause: str) -> ValueError:
        return InputError(
            f"{self._text.source}, line {number}: a quoted cell does not end where it should "
            f'({cause}). A quote inside a quoted cell is written twice: "". If the line is no row, '
            f"give {skip_advice(self._file, [number])}."
        )
