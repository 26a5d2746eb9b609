"""Splitting text into lines and records, one at a time. It takes what Arrow's reader would not."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from tightknit.files.layout import Line
from tightknit.runtime.checks import LIMITS, refuse_past_limit

_LONGEST = "characters in one line or cell"
_WIDEST = "columns in a text file"
_START = 1 << 18  # characters that show a file's format
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_OPENING = re.compile(r' *"')
_TO_CLOSING = re.compile(r'(?:[^"]++|"")*+"')


class Text:
    """A stream whose start can be looked at first. It counts the lines that it has given out."""

    def __init__(self, stream: TextIO, source: str) -> None:
        self._stream, self.source, self.n_lines = stream, source, 0
        self.start = (stream.read(_START) + self._rest_of_line()).removeprefix("\ufeff")
        self._place = 0  # in `start`

    def whole(self) -> str:
        return self.start + self._stream.read()

    def lines(self) -> Iterator[str]:
        """Of the whole text, however long they are."""
        return split_lines(self.whole())

    def next_line(self) -> str:
        """Empty at the end. A line past the limit is cut there."""
        if found := _LINE.match(self.start, self._place):
            self._place = found.end()
            return found[0]
        return self._rest_of_line()

    def next_block(self, size: int) -> str:
        """Whole lines, of about that many characters in all."""
        held = self.start[self._place : self._place + size]
        self._place += len(held)
        block = held + self._stream.read(size - len(held))
        block += self.next_line()
        return block

    def check(self, line: str, number: int) -> None:
        """That it is within the limits, before it is split."""
        if len(line) > LIMITS[_LONGEST]:
            refuse_past_limit(f"{self.source}, line {number}", _LONGEST)
        may_be_wide = len(line) > LIMITS[_WIDEST] and '"' not in line
        if may_be_wide and max(map(line.count, ",;|\t")) >= LIMITS[_WIDEST]:
            refuse_past_limit(f"{self.source}, line {number}", _WIDEST)

    def records(self, block: str, delimiter: str) -> Iterator[Line]:
        """Those that start in the block. A quoted cell may go on past its end."""
        lines, blanks = self._counted(split_lines(block)), " \t" * (delimiter == " ")
        separator = re.compile("[ \t]+" if blanks else re.escape(delimiter))
        for line in lines:
            number = self.n_lines
            if '"' in line:
                more = chain(lines, self._counted(iter(self.next_line, "")))
                yield Line(number, self._quoted_cells(line.lstrip(blanks), more, separator, blanks))
            elif line := line.rstrip("\r\n").strip(blanks):
                yield Line(number, separator.split(line) if blanks else line.split(delimiter))
            else:
                yield Line(number, [])

    def _quoted_cells(
        self, line: str, more: Iterator[str], separator: re.Pattern[str], blanks: str
    ) -> list[str]:
        cells, place, number = list[str](), 0, self.n_lines
        while len(cells) < LIMITS[_WIDEST]:
            quoted = None
            if opening := _OPENING.match(line, place):
                quoted, line, place = self._to_closing(line, opening.end(), more, number)
            following = separator.search(line, place)
            bare = line[place : following.start()] if following else line[place:].rstrip("\r\n")
            if quoted is not None and bare.strip(" "):
                raise self._open_quote(number, f"{bare[:20]!r} follows its closing quote")
            if following or bare or quoted is not None or not blanks:
                cells.append(bare if quoted is None else quoted)
            if not following:
                return cells
            place = following.end()
        return refuse_past_limit(f"{self.source}, line {number}", _WIDEST)

    def _to_closing(
        self, line: str, place: int, more: Iterator[str], number: int
    ) -> tuple[str, str, int]:
        """The quoted text from `place` on, the line that it ends on, and the place after it."""
        parts, size = [], 0
        while not (closing := _TO_CLOSING.match(line, place)):
            parts.append(line[place:])
            size, line, place = size + len(line), next(more, ""), 0
            if not line:
                raise self._open_quote(number, "the file ends first")
            if size > LIMITS[_LONGEST]:
                raise self._open_quote(number, f"the limit is {LIMITS[_LONGEST]:,} characters")
        return "".join([*parts, closing[0][:-1]]).replace('""', '"'), line, closing.end()

    def _open_quote(self, number: int, cause: str) -> ValueError:
        return ValueError(
            f"{self.source}, line {number}: a quoted cell does not end where it should ({cause}). "
            'A quote inside a quoted cell is written twice: "".'
        )

    def _counted(self, lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            self.n_lines += 1
            self.check(line, self.n_lines)
            yield line.replace("\0", "").removeprefix("\ufeff")

    def _rest_of_line(self) -> str:
        return self._stream.readline(LIMITS[_LONGEST] + 1)


def split_lines(text: str) -> Iterator[str]:
    """With their ends. `str.splitlines` would also split at characters that a cell may hold."""
    return (found[0] for found in _LINE.finditer(text))
