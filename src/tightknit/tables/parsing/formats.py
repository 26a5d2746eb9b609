"""Settling each column's way of writing: its decimal mark, or the order of its days and months."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tightknit.runtime.diagnostics import warn
from tightknit.tables.notation.units import NO_UNIT
from tightknit.tables.origin import Notes, Origin
from tightknit.tables.parsing.attempts import (
    Attempt,
    conversion_of,
    iso_dates,
    notations_of,
    plain_numbers,
    shows_decimals,
)
from tightknit.tables.rules import Rules
from tightknit.tables.sources.cells import MIXED, TEXT
from tightknit.tables.sources.sheet import Sheet


@dataclass
class Ways:
    """Text such as 1,234 or 01/02/2024 is read the way that the rules give; else the way that the
    rest of its column shows, or the other columns; else as in training. Otherwise it is refused.
    """

    sheet: Sheet
    rules: Rules
    origin: Origin | None
    notes: Notes
    missing: Callable[[str], frozenset[str]]  # a column's words for no value
    followed: dict[str, str] = field(default_factory=dict, init=False)  # each kind's first way
    _shown: dict[str, dict[str, str]] = field(default_factory=dict, init=False)

    def shown(self, kind: str) -> dict[str, str]:
        """The columns whose text shows how it writes this kind, each with that way."""
        if kind not in self._shown:
            written = [n for n, cells in self.sheet.columns.items() if cells.type in (TEXT, MIXED)]
            ways = {name: self.way_shown(name, kind) for name in written}
            self._shown[kind] = {name: way for name, way in ways.items() if way}
        return self._shown[kind]

    def way_shown(self, name: str, kind: str) -> str | None:
        cells = self.sheet.columns[name]
        if cells.type == TEXT and (plain := plain_numbers(cells)):
            return (
                plain[0]
                if kind == "number" and plain[0] and shows_decimals(cells, plain[0])
                else None
            )
        if cells.type == TEXT and iso_dates(cells):
            return None
        column, missing = self.sheet.column(name), self.missing(name)
        if Attempt.of(column.first(20), kind, missing, None, NO_UNIT).stray.any():
            return None
        attempt = Attempt.of(column, kind, missing, None, NO_UNIT)
        return None if attempt.stray.any() else attempt.way

    def is_plainly(self, name: str, way: str) -> bool:
        """Whether numbers that have no other mark are surely written this way."""
        if binding := self.binding(name, "number"):
            return binding == way
        if shows_decimals(self.sheet.columns[name], way):
            return self.usual(name, "number") in (None, way)
        return self.settle(name, "number", way == "point") == way

    def settle(self, name: str, kind: str, only_points: bool) -> str | None:
        """The way to read a column that fits both."""
        usual, shown = self.usual(name, kind), self.shown(kind)
        if usual and self.origin:  # only a column that has changed its way says that this one has
            trained = set(self.origin.columns)
            shown = {n: w for n, w in shown.items() if n in trained and w != self.usual(n, kind)}
        if len(ways := set(shown.values())) == 1:
            return ways.pop()
        # Those who write 1.234 for a thousand and more also separate cells with semicolons.
        is_point = only_points and self.sheet.delimiter != ";"
        if is_point and self.sheet.delimiter in ("", ",") and not usual:
            return "point"
        return usual or self.notes.look_ahead(name, kind) or ("point" if is_point else None)

    def binding(self, name: str, kind: str) -> str | None:
        """The way that this column must be read in, if one is settled."""
        if not (notations := conversion_of(kind).notations):
            return None
        spelling, earlier = (
            (self.origin or Origin()).spelling(name),
            self.notes.ways.get((self.sheet.source, name)),
        )
        given = spelling.way if spelling.is_given and kind == "date" else None
        return (
            self.rules.way(name, kind) or given or (earlier if earlier in notations.ways else None)
        )

    def usual(self, name: str, kind: str) -> str | None:
        if not (origin := self.origin):
            return None
        delimiters = {self.sheet.delimiter, origin.delimiter}
        if kind == "number" and len(delimiters) > 1 and all(delimiters):
            return None  # another program wrote this file
        way = origin.spelling(name).way
        return way if way in notations_of(kind).ways else origin.notations.get(kind)

    def follow(self, name: str, kind: str, way: str) -> None:
        self.notes.ways[self.sheet.source, name] = way
        is_chosen = self.rules.way(name, kind) or self.usual(name, kind) == way
        if not is_chosen and self.followed.setdefault(kind, way) != way:
            warn(
                f"{self.sheet.source}: the {kind}s in column {name!r} are read as {way!r}, "
                f"and those in an earlier column as {self.followed[kind]!r}.",
            )
