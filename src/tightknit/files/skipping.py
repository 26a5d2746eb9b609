"""The `skip` option, which names the lines of a file that are no part of its table."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from tightknit.runtime.checks import refuse_setting
from tightknit.runtime.diagnostics import advice, option, warn

_SPAN = r"-\d+|\d+(?:-\d*)?"
_SPANS = re.compile(rf"(?s)(?:(.+)=)?((?:{_SPAN})(?:, ?(?:{_SPAN}))*)")
_RULE = "be lines counted from 1, as in 2,5-7,90- or -3 for the last three, or a line's first word"


class Skip(NamedTuple):
    """The lines that the user has asked to skip in one file."""

    spans: tuple[range, ...] = ()
    openings: tuple[str, ...] = ()  # the texts that such lines start with
    n_last: int = 0  # rows at the end
    allows_guesses: bool = True  # rows that seem to be notes or totals are skipped too

    @classmethod
    def of(cls, given: Any, source: str = "") -> "Skip":
        """Return what the value of `skip` says of the file `source`. An invalid one is an error."""
        spans, openings, n_last, allows_guesses = list[range](), list[str](), 0, True
        for file, item in _items(given):
            match = _SPANS.fullmatch(item)
            if file and Path(file).resolve() != Path(source).resolve():
                continue
            if item in ("False", "none"):
                allows_guesses = False
            elif item in ("", "True"):
                refuse_setting("skip", _RULE, given)
            elif not match:
                openings.append(item)
            for span in match[2].replace(" ", "").split(",") if match else ():
                first, dash, last = span.partition("-")
                if not first:
                    n_last = max(n_last, int(last))
                    continue
                spans.append(range(int(first), int(last or (sys.maxsize if dash else first)) + 1))
                if not (spans[-1].start and spans[-1]):
                    refuse_setting("skip", _RULE, given)
        return cls(tuple(spans), tuple(openings), n_last, allows_guesses)

    def has(self, line: int, text: str) -> bool:
        """Return whether a line, given by its number and its text, is to be skipped."""
        is_named = bool(self.openings) and text.lstrip('" ').startswith(self.openings)
        return is_named or any(line in span for span in self.spans)

    def may_have(self, first: int, last: int) -> bool:
        """Return whether any line from `first` to `last` may be one to skip."""
        return bool(self.openings) or any(s.start <= last and first < s.stop for s in self.spans)


def check_skip(name: str, value: Any) -> None:
    for file in {file for file, _ in _items(value)}:
        if file and file != "-" and not Path(file).exists():
            warn(f"{option(name)} names the file {file!r}, which does not exist.")
        Skip.of(value, file)


def spelled_lines(lines: Iterable[int]) -> str:
    """Return rising line numbers in short, as in "2,5-7"."""
    runs = (
        [line for _, line in run] for _, run in groupby(enumerate(lines), lambda p: p[1] - p[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def skip_advice(file: str, lines: Iterable[int]) -> str:
    """Return the advice to skip some lines. It names the file, as a command may read others too."""
    return advice("skip", {file: spelled_lines(lines)})


def _items(given: Any, file: str = "") -> Iterator[tuple[str, str]]:
    """Yield each part of the option's value as text, after its file if it is for only one."""
    if isinstance(given, Mapping):
        for key, item in given.items():
            yield from _items(item, str(key))
    elif isinstance(given, Iterable) and not isinstance(given, str):
        for item in given:
            yield from _items(item, file)
    elif isinstance(given, str | Integral):
        match = _SPANS.fullmatch(text := str(given))
        yield (match[1], match[2]) if match and match[1] else (file, text)
    elif given is not None:
        refuse_setting("skip", _RULE, given)
