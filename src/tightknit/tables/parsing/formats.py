"""Inference of each column's format: its decimal mark, or the order of its days and months."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tightknit.runtime.diagnostics import advice, warn
from tightknit.tables.kinds import conversion_of, notations_of
from tightknit.tables.notation.patterns import Pattern
from tightknit.tables.notation.units import NO_UNIT
from tightknit.tables.origin import Notes, Origin
from tightknit.tables.parsing.attempts import Attempt, iso_dates, plain_numbers, shows_decimals
from tightknit.tables.rules import Rules
from tightknit.tables.sources.cells import MIXED, TEXT
from tightknit.tables.sources.sheet import Sheet


@dataclass
class FormatResolver:
    """Chooses the format in which to parse ambiguous text, such as 1,234 or 01/02/2024.

    The choice comes from the first of these that decides it: the user's options, the rest of the
    column, the other columns, the format used in training, and the column's later chunks. If none
    does, the parser raises an error, except that numbers with no commas are taken to have decimal
    points unless the file's delimiter is a semicolon.
    """

    sheet: Sheet
    rules: Rules
    origin: Origin | None
    notes: Notes
    missing: Callable[[str], frozenset[str]]  # returns a column's missing-value markers
    followed: dict[str, str] = field(default_factory=dict, init=False)  # first format used, by kind
    inferred: dict[str, str] = field(default_factory=dict, init=False)  # date patterns, by column
    _shown: dict[str, dict[str, str]] = field(default_factory=dict, init=False)

    def shown(self, kind: str) -> dict[str, str]:
        """Return the format of each column whose text is unambiguous, by the column's name.

        The format is the decimal mark if `kind` is "number", and the date order if it is "date".
        """
        if kind not in self._shown:
            written = [n for n, cells in self.sheet.columns.items() if cells.type in (TEXT, MIXED)]
            formats = {name: self.format_shown(name, kind) for name in written}
            self._shown[kind] = {name: shown for name, shown in formats.items() if shown}
        return self._shown[kind]

    def format_shown(self, name: str, kind: str) -> str | None:
        """Return a column's decimal mark or date order if its own text proves it, or else None."""
        cells = self.sheet.columns[name]
        if cells.type == TEXT and (plain := plain_numbers(cells)):
            mark = plain[0] if kind == "number" else None
            return mark if mark and shows_decimals(cells, mark) else None
        if cells.type == TEXT and iso_dates(cells):
            return None
        column, missing = self.sheet.column(name), self.missing(name)
        pattern = self.pattern(name) if kind == "date" else None
        if Attempt.of(column.first(20), kind, missing, None, NO_UNIT, pattern).stray.any():
            return None
        attempt = Attempt.of(column, kind, missing, None, NO_UNIT, pattern)
        return None if attempt.stray.any() else attempt.format

    def is_plainly(self, name: str, decimal: str) -> bool:
        """Return whether `decimal`, "point" or "comma", is the decimal mark of column `name`.

        The column must hold plain numbers in which that is the only separator. It could still be a
        thousands separator, as in 1,234.
        """
        if binding := self.binding(name, "number"):
            return binding == decimal
        if shows_decimals(self.sheet.columns[name], decimal):
            return self.usual(name, "number") in (None, decimal)
        return self.settle(name, "number", decimal == "point") == decimal

    def settle(self, name: str, kind: str, only_points: bool) -> str | None:
        """Return the format for a column whose text parses in both formats, or None if undecided.

        The evidence is the other columns, the format in training, the file's delimiter and later
        chunks. `only_points` means that the column holds numbers with no commas.
        """
        usual, shown = self.usual(name, kind), self.shown(kind)
        if usual and self.origin:  # only other columns that changed format can override training's
            trained = set(self.origin.columns)
            shown = {n: f for n, f in shown.items() if n in trained and f != self.usual(n, kind)}
        if len(formats := set(shown.values())) == 1:
            return formats.pop()
        # Locales that write a thousand as 1.000 also use semicolons as the delimiter.
        is_point = only_points and self.sheet.delimiter != ";"
        if is_point and self.sheet.delimiter in ("", ",") and not usual:
            return "point"
        return usual or self.notes.look_ahead(name, kind) or ("point" if is_point else None)

    def binding(self, name: str, kind: str) -> str | None:
        """Return the format that the user or an earlier chunk has fixed for a column, if any."""
        if not (notations := conversion_of(kind).notations):
            return None
        spelling = (self.origin or Origin()).spelling(name)
        trained = spelling.format if spelling.is_given and kind == "date" else None
        given = self.rules.format_for(name, kind) or trained
        earlier = self.notes.formats.get((self.sheet.source, name))
        return given or (earlier if earlier in notations.formats else None)

    def pattern(self, name: str) -> Pattern | None:
        """Return the spelling of a column's dates that was given or found in training, if any."""
        given = dict(self.rules.date_format)
        trained = self.origin.spelling(name).pattern if self.origin else self.inferred.get(name)
        text = given.get(name) or given.get(None) or trained
        return Pattern(text) if text else None

    def question(self, name: str, kind: str) -> str:
        """Return the sentence that asks for the format of an ambiguous column.

        The advice is for all the columns, unless it would be wrong for another one.
        """
        notations, key = notations_of(kind), self.sheet.key(name)
        values = [{key: f} if self.shown(kind) else f for f in notations.formats]
        return f"{notations.request} {' or '.join(advice(notations.option, v) for v in values)}."

    def usual(self, name: str, kind: str) -> str | None:
        """Return the decimal mark or date order that a column had in training, or None.

        If the column had none of its own, that of the training table is used. A decimal mark is not
        carried over to a file with a different delimiter.
        """
        if not (origin := self.origin):
            return None
        delimiters = {self.sheet.delimiter, origin.delimiter}
        if kind == "number" and len(delimiters) > 1 and all(delimiters):
            return None  # a different delimiter means that another program wrote this file
        trained = origin.spelling(name).format
        return trained if trained in notations_of(kind).formats else origin.notations.get(kind)

    def follow(self, name: str, kind: str, column_format: str) -> None:
        """Record a column's number or date format, so that later chunks are parsed the same way.

        Warn if the format was inferred, and differs from that of an earlier column.
        """
        self.notes.formats[self.sheet.source, name] = column_format
        is_chosen = self.rules.format_for(name, kind) or self.usual(name, kind) == column_format
        if not is_chosen and self.followed.setdefault(kind, column_format) != column_format:
            warn(
                f"{self.sheet.source}: the {kind}s in column {name!r} are read as "
                f"{column_format!r}, and those in an earlier column as {self.followed[kind]!r}.",
            )
