"""Progress messages on standard error, for loops that turn out to be slow."""

import sys
import time
from collections.abc import Iterator

from tightknit.runtime.diagnostics import say

_PATIENCE = 3.0  # seconds before the first message
_BETWEEN_LINES, _BETWEEN_REDRAWS = 10.0, 0.5


def counting_rows(n_rows: int, verb: str) -> Iterator[int]:
    """Iterate over `range(n_rows)`, reporting progress if the loop takes over a few seconds.

    Each report opens with `verb`, which says what was done to the rows. On a terminal, one line is
    redrawn in place. Elsewhere, each report is a new line.
    """
    began, is_terminal, is_drawn = time.monotonic(), sys.stderr.isatty(), False
    due = _PATIENCE
    for row in range(n_rows):
        if row and (spent := time.monotonic() - began) >= due:
            minutes, seconds = divmod(round(spent * (n_rows / row - 1)), 60)
            line = f"{verb} {row:,} of {n_rows:,} rows; about {minutes}:{seconds:02} left"
            say(f"\r{line}\x1b[K" if is_terminal else f"{line}\n")
            due = spent + (_BETWEEN_REDRAWS if is_terminal else _BETWEEN_LINES)
            is_drawn = is_terminal
        yield row
    if is_drawn:
        say("\r\x1b[K")
