"""Buffered reading of UTF-8 text from a stream, by the line or by the block of lines."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tightknit.runtime.checks import LIMITS, refuse_past_limit

LONGEST, WIDEST = "bytes in one line or cell", "columns in a text file"

_START = 1 << 18  # the number of bytes from which a file's format is detected
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_LINE_END = re.compile(rb"\r\n?|\n")
_MOST_LINES_TO_CLOSE = 1000  # the most lines added to a block so that it ends outside quotes


class Lines(NamedTuple):
    """A block of whole lines, as UTF-8 bytes."""

    data: memoryview
    has_quotes: bool
    has_marks: bool  # it has NULs, or byte-order marks from concatenated files
    has_x: bool  # it has that letter, in either case


class Text:
    """A buffered stream of UTF-8 text.

    `start` holds the beginning of the text, which can be inspected without consuming it. Callers
    must add the lines that they consume to `n_lines`, directly or by passing each to `counted`.
    """

    def __init__(self, stream: Any, source: str) -> None:
        self._stream, self.source, self.n_lines = stream, source, 0
        self._buffer, self._first, self._stop = bytearray(_START), 0, 0  # the unconsumed span
        self._hold(_START)
        self.start = self._buffer[: self._stop].decode(errors="replace").removeprefix("\ufeff")

    def whole(self) -> str:
        rest = iter(lambda: self._stream.read(1 << 24), b"")
        return b"".join([self._buffer[: self._stop], *rest]).decode("utf-8-sig")

    def lines(self) -> Iterator[str]:
        """Return an iterator over all the lines of the text, with no limit on their length."""
        return split_lines(self.whole())

    def next_line(self) -> str:
        """Return the next line, or "" at the end of the text."""
        return str(self._taken(self._through_line(0)), "utf-8")

    def counted(self, line: str) -> str:
        """Return a line without NULs or a byte-order mark, and add one to the line count.

        Raise an error if the line has too many cells, before memory is spent on splitting it.
        """
        self.n_lines += 1
        may_be_wide = len(line) > LIMITS[WIDEST] and '"' not in line
        if may_be_wide and max(map(line.count, ",;|\t")) >= LIMITS[WIDEST]:
            refuse_past_limit(f"{self.source}, line {self.n_lines}", WIDEST)
        return line.replace("\0", "").removeprefix("\ufeff")

    def next_block(self, size: int) -> Lines:
        """Return about `size` bytes of whole lines, as a view that the next read invalidates."""
        size = self._through_line(size)
        if has_quotes := self._holds(b'"', size):
            n_quotes = count(memoryview(self._buffer)[self._first : self._first + size], '"')
            for _ in range(_MOST_LINES_TO_CLOSE):
                if n_quotes % 2 == 0 or size > 2 * LIMITS[LONGEST]:
                    break
                size, before = self._through_line(size), size
                n_quotes += self._buffer.count(b'"', self._first + before, self._first + size)
        has_order_mark = self._holds(b"\xef", size) and self._holds(b"\xef\xbb\xbf", size)
        has_marks = has_order_mark or self._holds(b"\0", size)
        has_x = self._holds(b"x", size) or self._holds(b"X", size)
        return Lines(self._taken(size), has_quotes, has_marks, has_x)

    def _holds(self, part: bytes, size: int) -> bool:
        return self._buffer.find(part, self._first, self._first + size) >= 0

    def _taken(self, size: int) -> memoryview:
        self._first += size
        return memoryview(self._buffer)[self._first - size : self._first]

    def _through_line(self, place: int) -> int:
        """Read ahead to the end of the line that contains byte `place`, and return where it ends.

        Both offsets count from the first byte that has not been consumed.
        """
        ahead = 1 << 12
        while True:
            has_ended = not self._hold(place + ahead)
            end = _LINE_END.search(self._buffer, self._first + place, self._stop)
            if end and end.end() < self._stop:  # at the buffer's end, a line feed may yet follow
                return end.end() - self._first
            if has_ended:
                return self._stop - self._first
            if ahead > LIMITS[LONGEST]:
                n_above = self._buffer.count(b"\n", self._first, self._first + place)
                refuse_past_limit(f"{self.source}, line {self.n_lines + n_above + 1}", LONGEST)
            ahead = min(2 * ahead, LIMITS[LONGEST] + 1)

    def _hold(self, size: int) -> bool:
        """Read until `size` bytes are buffered. Return False if the stream ends first."""
        if self._first + size > len(self._buffer):
            held = self._buffer[self._first : self._stop]
            if size > len(self._buffer):
                self._buffer = bytearray(size + _START)
            self._buffer[: len(held)], self._first, self._stop = held, 0, len(held)
        while self._stop - self._first < size:
            if not (n_read := self._stream.readinto(memoryview(self._buffer)[self._stop :])):
                return False
            self._stop += n_read
        return True


def count(data: memoryview, character: str) -> int:
    codes = np.frombuffer(data, np.uint8)
    parts = (codes[first : first + (1 << 16)] for first in range(0, len(codes), 1 << 16))
    return sum(int(np.count_nonzero(part == ord(character))) for part in parts)


def has_hexadecimal(lines: Lines) -> bool:
    """Return whether the lines hold 0x or 0X."""
    codes = np.frombuffer(lines.data if lines.has_x else b"", np.uint8)
    parts = (codes[first : first + (1 << 16) + 1] for first in range(0, len(codes), 1 << 16))
    return any(((part[:-1] == ord("0")) & (part[1:] | 0x20 == ord("x"))).any() for part in parts)


def split_lines(text: str) -> Iterator[str]:
    """Split text into lines, keeping their line endings.

    `str.splitlines` is not used, since it also splits at characters that a cell may hold.
    """
    return (found[0] for found in _LINE.finditer(text))
