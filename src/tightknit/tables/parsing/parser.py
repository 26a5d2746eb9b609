"""`Parser`, which converts raw Arrow columns to numbers, dates, booleans or categories."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.caching import cached_property
from tightknit.runtime.diagnostics import advice, counted, option, warn
from tightknit.tables.clocks import Clock, Zone, zone_change
from tightknit.tables.kinds import KINDS, conversion_of, notations_of
from tightknit.tables.notation.dates import parse_zones
from tightknit.tables.notation.numbers import MISSING
from tightknit.tables.notation.patterns import digit_patterns
from tightknit.tables.notation.units import NO_UNIT, Unit, find_unit
from tightknit.tables.origin import Notes, Origin, Spelling
from tightknit.tables.parsing.attempts import Attempt, iso_dates, plain_numbers
from tightknit.tables.parsing.changes import sign_of, unit_change
from tightknit.tables.parsing.formats import FormatResolver
from tightknit.tables.parsing.labels import KnownLabels, first_labels
from tightknit.tables.refusals import Strays
from tightknit.tables.rules import Rules
from tightknit.tables.sources.cells import TEXT, stored_values, zones_of
from tightknit.tables.sources.sheet import Sheet, TextColumn
from tightknit.tables.table import Categories, Column

_PLAIN = Spelling()
_UNIT_SAMPLE = 2000  # distinct texts
_MOST_PADDINGS = 50


@dataclass
class Parser:
    """A parser for the raw columns of one table or chunk, which records the formats it finds.

    At prediction time, `origin` holds the training table's formats, `known` its categories and
    `zones` the time zones of its dates. In training they are None and empty.
    """

    sheet: Sheet
    rules: Rules = field(default_factory=Rules)
    origin: Origin | None = None
    known: Mapping[str, KnownLabels] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)
    zones: Mapping[str, Zone | None] = field(default_factory=dict)
    spellings: dict[str, Spelling] = field(default_factory=dict, init=False)  # found in training
    clocks: dict[str, Clock] = field(default_factory=dict, init=False)

    @cached_property
    def formats(self) -> FormatResolver:
        return FormatResolver(self.sheet, self.rules, self.origin, self.notes, self.missing)

    def read(self, name: str, kind: str, is_lenient: bool = False) -> Column:
        """Return a column's values, parsed as `kind`.

        With `is_lenient`, an unparsable cell becomes missing, provided that some other cell parses.
        """
        if not KINDS[kind].conversion:
            return self.categories(self.sheet.column(name), name in dict(self.rules.needed))
        if is_lenient:
            self.allow_strays(name)
        if found := self.at_once(name, kind):
            return found[1]
        column = self.sheet.column(name)
        if kind == "date" and not (self.origin or self.formats.pattern(name)):
            self._infer_pattern(column)
        attempt = self.attempt(column, kind)
        return self.finish(attempt.with_numbers() if kind == "date" else attempt, is_lenient)

    def allow_strays(self, name: str) -> None:
        """Record that this column's unparsable cells count as missing, in later tables too."""
        if not self.spellings.get(name, _PLAIN).unreadable:
            self._note(name, unreadable=(0, len(self.sheet)))

    def at_once(self, name: str, wanted: str | None = None) -> tuple[str, Floats] | None:
        """Return a column's kind and values if it can be converted in one fast step, or else None.

        That works for typed columns, plain numbers and ISO 8601 dates. If `wanted` is given, the
        result is also None for a column of any other kind.
        """
        cells = self.sheet.columns[name]
        if typed := stored_values(cells):
            if wanted not in (None, typed[0]):
                return None
            return typed[0], self._checked(name, *typed, zones_of(cells))
        if cells.type != TEXT:
            return None
        if wanted in (None, "number") and (plain := plain_numbers(cells)):
            decimal, values = plain
            if decimal and not self.formats.is_plainly(name, decimal):
                return None
            self._follow(name, "number", decimal)
            return "number", self._checked(name, "number", values)
        if (pattern := self.formats.pattern(name)) and pattern.looks_like_iso:
            return None
        if wanted in (None, "date") and (dates := iso_dates(cells)):
            return "date", self._checked(name, "date", *dates)
        return None

    def categories(self, column: TextColumn, keeps_words: bool = False) -> Categories:
        """Convert a column of text to categories.

        With `keeps_words`, the standard missing-value markers, such as NA, are categories too. It
        has no effect on a column in `known`, which is matched with its training categories.
        """
        name, missing = column.name, self.missing(column.name)
        missing |= {f"{word}.0" for word in missing} | {word.removesuffix(".0") for word in missing}
        if name in self.known:
            return Categories.of(column.codes, self.known[name].match(column, missing))
        gaps = {raw for raw, text in zip(column.raw, column.texts, strict=True) if text in MISSING}
        # If missing values are also written another way, a marker like NA may be a real category.
        is_careful = self.sheet.has_nulls or name in self._declared
        keeps_words |= name in self.sheet.nominal or (is_careful and len(gaps) > 1)
        labels = first_labels(column, missing, keeps_words)
        if self.sheet.has_nulls:  # An exported graph gets the raw text, so it must know these.
            pairs = zip(column.raw, labels, strict=True)
            padded = [(raw, label) for raw, label in pairs if label and label != raw]
            paddings = sorted({raw.partition(label)[::2] for raw, label in padded if label in raw})
            words = sorted(gaps - {"", *labels})
            self._note(name, missing=tuple(words), paddings=tuple(paddings[:_MOST_PADDINGS]))
        return Categories.of(column.codes, labels)

    def attempt(self, column: TextColumn, kind: str, column_format: str | None = None) -> Attempt:
        """Try to parse a column as `kind`, and return the result, which marks the failed cells.

        If a column does not parse as plain numbers, it is tried again with a unit, as in "74 bhp".
        """
        name, spelling = column.name, self._spelling(column.name)
        column_format = column_format or self.formats.binding(name, kind)
        parse = partial(Attempt.of, column, kind, self.missing(name), column_format)
        if kind != "number":
            return parse(NO_UNIT, self.formats.pattern(name) if kind == "date" else None)
        earlier = self.notes.units.get((self.sheet.source, name))
        attempt = parse(Unit(*earlier or (spelling.unit, spelling.has_magnitudes)))
        if attempt.unit == NO_UNIT and attempt.stray.any() and not earlier:
            unit = find_unit(list(compress(column.texts, attempt.present))[:_UNIT_SAMPLE])
            return attempt if unit == NO_UNIT else parse(unit)
        return attempt

    def finish(self, attempt: Attempt, is_lenient: bool = False, is_guess: bool = False) -> Floats:
        """Turn a trial parse of a column's distinct texts into the final value of each row.

        An ambiguous format is resolved here. A cell that failed to parse either becomes missing or
        is refused, as `_handle_strays` decides. `is_guess` means that the kind was only guessed.
        """
        attempt = self._held_to_training(attempt)
        column, kind, values = attempt.column, attempt.kind, attempt.values
        name, pattern = column.name, attempt.pattern
        if attempt.stray.any():
            self._handle_strays(attempt, is_lenient, is_guess or name in self.notes.guessed)
        column_format = attempt.format
        if attempt.rival is not None:
            only_points = kind == "number" and "," not in "".join(column.texts)
            if not (column_format := self.formats.settle(name, kind, only_points)):
                cell = column.cite(np.abs(attempt.values - attempt.rival) > 0)
                finding = f"{cell}, {notations_of(kind).doubt}"
                self._refuse(name, finding, self.formats.question(name, kind))
            values = values if column_format == notations_of(kind).formats[0] else attempt.rival
        self._follow(name, kind, column_format)
        zones: Any = math.nan
        if kind == "number":
            self._note_unit(attempt)
        elif kind == "date":
            self._note(name, pattern=pattern and pattern.text)
            zones = (pattern.zones if pattern else parse_zones)(column.texts)[column.codes]
        return self._checked(name, kind, values[column.codes], zones)

    def missing(self, name: str) -> frozenset[str]:
        """Return a column's custom missing-value markers, whether given now or in training."""
        earlier = (*self.origin.missing, *self._spelling(name).missing) if self.origin else ()
        return self.rules.words(name).union(earlier)

    def _checked(self, name: str, kind: str, stored: NDArray[Any], zones: Any = math.nan) -> Floats:
        """Return the values as floats, with NaN for those that equal a missing-value marker.

        An infinite value is an error. Dates are returned in UTC.
        """
        keeps_float32 = self.sheet.is_in_memory and stored.dtype == np.float32
        values = stored if keeps_float32 else stored.astype(np.float64, copy=False)
        if kind != "boolean" and (words := self.missing(name)):
            found = self.notes.formats.get((self.sheet.source, name))
            column_format = found or notations_of(kind).formats[0]
            formats = {column_format, "point"} if kind == "number" else {column_format}
            marks = [conversion_of(kind).from_texts([word], f) for word in words for f in formats]
            is_gap = np.isin(stored, np.array(marks, np.result_type(stored, np.float32)))
            is_gap |= np.isinf(values) & np.isinf(marks).any()  # A marker parses without its sign.
            values = np.where(is_gap, np.nan, values)
        if (is_infinite := np.isinf(values)).any():
            cell = self.sheet.column(name).cite_row(int(is_infinite.argmax()))
            strays = Strays(f"{cell}, which is infinite", None, int(is_infinite.sum()), ["inf"])
            self.notes.refusals.add_strays(self.sheet.key(name), strays)
            values = np.where(is_infinite, np.nan, values)
        return self._in_utc(name, values, zones) if kind == "date" else values

    def _handle_strays(self, attempt: Attempt, is_lenient: bool, is_guess: bool) -> None:
        """Handle the cells that failed to parse: treat them as missing, or refuse them.

        They count as missing if the column allowed that in training or the user declares its kind,
        unless they seem to be written in another format or unit. They also do, with a warning, if
        `is_lenient` is set and some other cell parsed.
        """
        column, name, kind = attempt.column, attempt.column.name, attempt.kind
        count, key = column.count(attempt.stray), self.sheet.key(name)
        noun = conversion_of(kind).noun
        noun += f" in {attempt.unit.name!r}" * (attempt.unit.name not in ("", "+"))
        noun += f" such as {attempt.pattern.example!r}" if attempt.pattern else ""
        finding = f"{column.cite(attempt.stray)}, which is not {noun}"
        first = column.codes[attempt.stray[column.codes].argmax()]
        none_parsed, is_declared = np.isnan(attempt.values).all(), self._declared.get(name) == kind
        n_unreadable = self._spelling(name).unreadable
        is_allowed = bool(n_unreadable) or (is_declared and not is_lenient)
        other = self._attempt_other_format(attempt) if attempt.format and not is_lenient else None
        if other and not other.stray[first]:
            finding += f" in the column's way of writing, {attempt.format!r}"
            has_own_rule = name in dict(self.rules.decimal + self.rules.date_order)
            if not other.stray.any() and not has_own_rule:
                cure = advice(notations_of(kind).option, {key: other.format})
                self._refuse(name, f"{finding}.", f"Give {cure} if it is all written so.")
                return
            is_allowed = is_declared and bool(other.stray.any())
        is_other_unit = attempt.unit != NO_UNIT and none_parsed and column.texts[first][0].isdigit()
        if is_other_unit and not (n_unreadable and n_unreadable[0]):
            self._refuse(name, f"{finding}.", "Convert it to the unit that the model knows.")
        elif is_allowed:
            self.notes.unreadable[name] += count
            self.notes.unreadable_rows[name] = attempt.stray[column.codes]
            self.notes.first_unreadable.setdefault(name, finding)
        elif is_lenient and none_parsed:
            remedy = f"Give the spelling with {option('date_format', ...)}, or another kind."
            finding += ", and nor is any other cell."
            self._refuse(name, finding, remedy if kind == "date" else "Give it another kind.")
        elif is_lenient:
            self._note(name, unreadable=(count, len(self.sheet)))
            cure = f" If the column holds categories, give {advice('kinds', {key: 'category'})}."
            warn(f"{finding}. Taken as missing: {counted(count, 'such cell')}.{cure * is_guess}")
        else:
            words = list(compress(column.texts, attempt.stray))
            strays = Strays(finding, None if kind == "boolean" else kind, count, words, is_guess)
            self.notes.refusals.add_strays(key, strays)

    def _refuse(self, name: str, finding: str, remedy: str) -> None:
        self.notes.refusals.add(self.sheet.key(name), finding, remedy)

    def _attempt_other_format(self, attempt: Attempt) -> Attempt:
        [other] = set(notations_of(attempt.kind).formats) - {attempt.format}
        return replace(self.attempt(attempt.column, attempt.kind, other), format=other)

    def _infer_pattern(self, column: TextColumn) -> None:
        """Find the spelling of dates that are digits alone, and refuse them if it is unclear."""
        name, key = column.name, self.sheet.key(column.name)
        sample = column.texts[:: 1 + len(column.texts) // _UNIT_SAMPLE]
        if patterns := digit_patterns(sample, self.rules.format_for(name, "date")):
            self.formats.inferred[name] = patterns[0]
        if len(patterns) > 1:
            finding = f"{column.cite([text.isdecimal() for text in column.texts])}, which could be"
            cures = " or ".join(advice("date_format", {key: pattern}) for pattern in patterns)
            self._refuse(name, f"{finding} more than one date.", f"Give {cures}.")

    def _held_to_training(self, attempt: Attempt) -> Attempt:
        """Return the column parsed in its training format, unless enough cells show a new format.

        `attempt` is returned unchanged if they do, or if the user or an earlier chunk has fixed the
        format. A few cells in the other format must not change the meaning of many ambiguous ones,
        such as 01/02/2024.
        """
        name, kind = attempt.column.name, attempt.kind
        if attempt.format is None or self.formats.usual(name, kind) in (None, attempt.format):
            return attempt
        if self.formats.binding(name, kind):
            return attempt
        usual = self._attempt_other_format(attempt)
        n_changed = np.count_nonzero(np.abs(attempt.values - usual.values) > 0)
        n_proofs = np.count_nonzero(usual.stray & ~attempt.stray)
        if n_changed and n_proofs < max(3, n_changed / 4):
            return usual
        if n_changed and kind == "date":
            self.notes.doubts[name] = f"is read as {attempt.format!r}, and was {usual.format!r}"
        return attempt

    def _note_unit(self, attempt: Attempt) -> None:
        name, (unit, has_magnitudes) = attempt.column.name, attempt.unit
        currency = sign_of(attempt, warns=not self.origin)
        self._note(name, unit=unit, has_magnitudes=has_magnitudes, currency=currency)
        if self.origin and (doubt := unit_change(unit, currency, self._spelling(name))):
            self.notes.doubts[name] = doubt
        if not self.origin or np.isnan(attempt.values).all():
            return
        self.notes.units.setdefault((self.sheet.source, name), attempt.unit)
        if (
            currency not in ("", "%")
            and self.notes.currencies.setdefault(name, currency) != currency
        ):
            cell = attempt.column.cite([currency in text for text in attempt.column.texts])
            finding = f"{cell}, and earlier rows are in {self.notes.currencies[name]}."
            self._refuse(name, finding, "Convert the column to one currency.")

    def _in_utc(self, name: str, seconds: Floats, offsets: Any) -> Floats:
        """Return a column's dates in UTC, and record their UTC offsets.

        A date without an offset is a local time in the zone of the training dates, if they had one.
        """
        is_present, offsets = ~np.isnan(seconds), np.broadcast_to(offsets, seconds.shape)
        is_naive = is_present & np.isnan(offsets)
        if found := tuple(np.unique(offsets[is_present & ~is_naive]).astype(int).tolist()):
            self.clocks[name] = Clock(offsets, getattr(self.sheet.columns[name].type, "tz", None))
        self._note(name, zones=found)
        if is_present.any() and (doubt := zone_change(found, self._spelling(name).zones)):
            self.notes.doubts[name] = doubt
        if not is_naive.any():
            return seconds
        zone = self.zones.get(name) if self.origin else Zone.fit(seconds, self.clocks.get(name))
        if zone is None:
            return seconds
        self.clocks[name] = clock = Clock(np.where(is_naive, zone.offsets_at(seconds), offsets))
        return np.where(is_naive, seconds - clock.offsets, seconds)

    def _follow(self, name: str, kind: str, column_format: str | None) -> None:
        if column_format:
            self.formats.follow(name, kind, column_format)
            self._note(name, format=column_format, is_given=bool(self.rules.format_for(name, kind)))

    def _spelling(self, name: str) -> Spelling:
        return self.origin.spelling(name) if self.origin else _PLAIN

    def _note(self, name: str, **facts: Any) -> None:
        """Record facts about a column's format, such as its unit, during training only."""
        if not self.origin:
            self.spellings[name] = replace(self.spellings.get(name, _PLAIN), **facts)

    @cached_property
    def _declared(self) -> dict[str, str]:
        return dict(self.rules.kinds)
