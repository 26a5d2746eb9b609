"""Reading a sheet's columns as the kinds that are asked for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.diagnostics import InputError, counted, option, warn
from tightknit.tables.clocks import Clock, zone_change
from tightknit.tables.kinds import KINDS
from tightknit.tables.notation.dates import parse_zones
from tightknit.tables.notation.numbers import MISSING
from tightknit.tables.notation.units import NO_UNIT, Unit, find_unit
from tightknit.tables.origin import Notes, Origin, Spelling
from tightknit.tables.parsing.attempts import (
    Attempt,
    conversion_of,
    iso_dates,
    notations_of,
    plain_numbers,
)
from tightknit.tables.parsing.changes import sign_of, unit_change
from tightknit.tables.parsing.formats import Ways
from tightknit.tables.parsing.labels import KnownLabels, first_labels, literal_labels
from tightknit.tables.rules import Rules
from tightknit.tables.sources.cells import TEXT, stored_values, zones_of
from tightknit.tables.sources.sheet import Sheet, TextColumn
from tightknit.tables.table import Categories, Column

_PLAIN = Spelling()
_UNIT_SAMPLE = 2000  # distinct texts
_MOST_PADDINGS = 50


@dataclass
class Parser:
    """Reads one sheet. `origin` and `known` are a model's, and None and empty in training."""

    sheet: Sheet
    rules: Rules = field(default_factory=Rules)
    origin: Origin | None = None
    known: Mapping[str, KnownLabels] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)
    is_literal: bool = False  # in training, labels are read as format 1 read them
    spellings: dict[str, Spelling] = field(default_factory=dict, init=False)  # as found here
    clocks: dict[str, Clock] = field(default_factory=dict, init=False)

    @cached_property
    def ways(self) -> Ways:
        return Ways(self.sheet, self.rules, self.origin, self.notes, self.missing)

    def read(self, name: str, kind: str, is_lenient: bool = False) -> Column:
        """With `is_lenient`, a cell that cannot be read is missing."""
        if not KINDS[kind].conversion:
            return self.categories(self.sheet.column(name))
        if is_lenient:
            self.allow_strays(name)
        if found := self.at_once(name, kind):
            return found[1]
        attempt = self.attempt(self.sheet.column(name), kind)
        return self.finish(attempt.with_numbers() if kind == "date" else attempt, is_lenient)

    def allow_strays(self, name: str) -> None:
        """In later tables too, a cell of this column that cannot be read is missing."""
        if not self.spellings.get(name, _PLAIN).unreadable:
            self._note(name, unreadable=(0, len(self.sheet)))

    def at_once(self, name: str, wanted: str | None = None) -> tuple[str, Floats] | None:
        """The kind and values of a column that has a type, or that a program wrote plainly."""
        cells = self.sheet.columns[name]
        if typed := stored_values(cells):
            if wanted not in (None, typed[0]):
                return None
            return typed[0], self._checked(name, *typed, zones_of(cells))
        if cells.type != TEXT:
            return None
        if wanted in (None, "number") and (plain := plain_numbers(cells)):
            way, values = plain
            if way and not self.ways.is_plainly(name, way):
                return None
            self._follow(name, "number", way)
            return "number", self._checked(name, "number", values)
        if wanted in (None, "date") and (dates := iso_dates(cells)):
            return "date", self._checked(name, "date", *dates)
        return None

    def categories(self, column: TextColumn, keeps_words: bool = False) -> Categories:
        """With `keeps_words`, NA and its like are labels in any case."""
        name, missing = column.name, self.missing(column.name)
        missing |= {f"{word}.0" for word in missing} | {word.removesuffix(".0") for word in missing}
        if name in self.known:
            return Categories.of(column.codes, self.known[name].match(column, missing))
        if self.is_literal:
            return Categories.of(column.codes, literal_labels(column, missing))
        gaps = {raw for raw, text in zip(column.raw, column.texts, strict=True) if text in MISSING}
        # Where a gap has another spelling, such a word may well mean something else.
        is_careful = self.sheet.has_nulls or name in self._declared
        keeps_words |= name in self.sheet.nominal or (is_careful and len(gaps) > 1)
        labels = first_labels(column, missing, keeps_words)
        if self.sheet.has_nulls:  # An exported graph is given the text as it stands here.
            pairs = zip(column.raw, labels, strict=True)
            padded = {
                raw.partition(label)[::2]
                for raw, label in pairs
                if label and label != raw and label in raw
            }
            words = gaps - {"", *labels}
            self._note(
                name, missing=tuple(sorted(words)), paddings=tuple(sorted(padded)[:_MOST_PADDINGS])
            )
        return Categories.of(column.codes, labels)

    def attempt(self, column: TextColumn, kind: str, way: str | None = None) -> Attempt:
        name, spelling = column.name, self._spelling(column.name)
        way, missing = way or self.ways.binding(name, kind), self.missing(name)
        unit = Unit(spelling.unit, spelling.has_magnitudes) if kind == "number" else NO_UNIT
        attempt = Attempt.of(column, kind, missing, way, unit)
        if kind == "number" and unit == NO_UNIT and attempt.stray.any():
            unit = find_unit(list(compress(column.texts, attempt.present))[:_UNIT_SAMPLE])
            return attempt if unit == NO_UNIT else Attempt.of(column, kind, missing, way, unit)
        return attempt

    def finish(self, attempt: Attempt, is_lenient: bool = False, advice: str = "") -> Floats:
        """Each row's value. `advice` ends the message about a text that does not parse."""
        attempt = self._held_to_training(attempt)
        column, kind, values = attempt.column, attempt.kind, attempt.values
        name = column.name
        if attempt.stray.any():
            self._handle_strays(attempt, is_lenient, advice)
        way = attempt.way
        if attempt.rival is not None:
            only_points = kind == "number" and "," not in "".join(column.texts)
            if not (way := self.ways.settle(name, kind, only_points)):
                differing = np.abs(attempt.values - attempt.rival) > 0
                raise InputError(f"{column.cite(differing)}, {notations_of(kind).question}")
            values = values if way == notations_of(kind).ways[0] else attempt.rival
        self._follow(name, kind, way)
        if kind == "number":
            self._note_unit(attempt)
        zones = parse_zones(column.texts)[column.codes] if kind == "date" else math.nan
        return self._checked(name, kind, values[column.codes], zones)

    def missing(self, name: str) -> frozenset[str]:
        """The user's own words for no value."""
        earlier = (*self.origin.missing, *self._spelling(name).missing) if self.origin else ()
        return self.rules.words(name).union(earlier)

    def _checked(self, name: str, kind: str, stored: NDArray[Any], zones: Any = math.nan) -> Floats:
        """As floats, without the values that stand for none."""
        keeps_float32 = self.sheet.is_in_memory and stored.dtype == np.float32
        values = stored if keeps_float32 else stored.astype(np.float64, copy=False)
        if kind != "boolean" and (words := self.missing(name)):
            way = self.notes.ways.get((self.sheet.source, name)) or notations_of(kind).ways[0]
            ways = {way, "point"} if kind == "number" else {way}
            marks = [conversion_of(kind).from_texts([word], way) for word in words for way in ways]
            is_gap = np.isin(stored, np.array(marks, np.result_type(stored, np.float32)))
            values = np.where(is_gap, np.nan, values)
        if np.isinf(values).any():
            cell = self.sheet.column(name).cite_row(int(np.isinf(values).argmax()))
            raise InputError(f"{cell}, which is infinite. {self._remedy(name, 'inf')}.")
        if kind == "date":
            self._note_zones(name, values, zones)
        return values

    def _handle_strays(self, attempt: Attempt, is_lenient: bool, advice: str) -> None:
        column, name = attempt.column, attempt.column.name
        count = column.count(attempt.stray)
        noun = conversion_of(attempt.kind).noun
        noun += f" in {attempt.unit.name!r}" * (attempt.unit.name not in ("", "+"))
        finding = f"{column.cite(attempt.stray)}, which is not {noun}"
        word = column.texts[column.codes[attempt.stray[column.codes].argmax()]]
        is_other_way = (
            attempt.way and not self._attempt_other_way(attempt).stray[column.texts.index(word)]
        )
        is_other_unit = (
            attempt.unit != NO_UNIT and np.isnan(attempt.values).all() and word[0].isdigit()
        )
        if is_other_way and not is_lenient:
            raise InputError(
                f"{finding} in the column's way of writing, {attempt.way!r}. Give "
                f"{option(notations_of(attempt.kind).option, ...)} if the whole column is "
                "written otherwise."
            )
        n_unreadable = self._spelling(name).unreadable
        if n_unreadable and (n_unreadable[0] or not is_other_unit):
            self.notes.unreadable[name] += count
            self.notes.first_unreadable.setdefault(name, finding)
        elif is_lenient and not np.isnan(attempt.values).all():
            self._note(name, unreadable=(count, len(self.sheet)))
            warn(f"{finding}. Taken as missing: {counted(count, 'such cell')}.{advice}")
        else:
            finding += f" (the first of {count} such cells)" * (count > 1)
            raise InputError(
                f"{finding}. {self._remedy(name, word)} if it stands for no value.{advice}"
            )

    def _attempt_other_way(self, attempt: Attempt) -> Attempt:
        [other] = set(notations_of(attempt.kind).ways) - {attempt.way}
        return self.attempt(attempt.column, attempt.kind, other)

    def _remedy(self, name: str, word: str) -> str:
        return f"Correct it, or give {option('missing', {self.sheet.key(name): word[:60]})}"

    def _held_to_training(self, attempt: Attempt) -> Attempt:
        """A few cells that are written the other way do not change the meaning of many."""
        name, kind = attempt.column.name, attempt.kind
        if attempt.way is None or self.ways.usual(name, kind) in (None, attempt.way):
            return attempt
        if self.ways.binding(name, kind):
            return attempt
        usual = self._attempt_other_way(attempt)
        n_changed = np.count_nonzero(np.abs(attempt.values - usual.values) > 0)
        n_proofs = np.count_nonzero(usual.stray & ~attempt.stray)
        if n_changed and n_proofs < max(3, n_changed / 4):
            return usual
        if n_changed and kind == "date":
            self.notes.doubts[name] = f"is read as {attempt.way!r}, and was {usual.way!r}"
        return attempt

    def _note_unit(self, attempt: Attempt) -> None:
        name, (unit, has_magnitudes) = attempt.column.name, attempt.unit
        currency = sign_of(attempt, warns=not self.origin)
        self._note(name, unit=unit, has_magnitudes=has_magnitudes, currency=currency)
        if self.origin and (
            doubt := unit_change(unit, currency, self._spelling(name), self.origin)
        ):
            self.notes.doubts[name] = doubt

    def _note_zones(self, name: str, seconds: Floats, zones: Any) -> None:
        is_present = ~np.isnan(seconds)
        zones = np.broadcast_to(zones, seconds.shape)
        if found := tuple(np.unique(zones[is_present & ~np.isnan(zones)]).astype(int).tolist()):
            self.clocks[name] = Clock(zones, getattr(self.sheet.columns[name].type, "tz", None))
        self._note(name, zones=found)
        if is_present.any() and (doubt := zone_change(found, self._spelling(name).zones)):
            self.notes.doubts[name] = doubt

    def _follow(self, name: str, kind: str, way: str | None) -> None:
        if way:
            self.ways.follow(name, kind, way)
            self._note(name, way=way, is_given=bool(self.rules.way(name, kind)))

    def _spelling(self, name: str) -> Spelling:
        return self.origin.spelling(name) if self.origin else _PLAIN

    def _note(self, name: str, **facts: Any) -> None:
        if not self.origin:
            self.spellings[name] = replace(self.spellings.get(name, _PLAIN), **facts)

    @cached_property
    def _declared(self) -> dict[str, str]:
        return dict(self.rules.kinds)
