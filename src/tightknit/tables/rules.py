"""The user's options for parsing a table's columns, which override type and format inference."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tightknit.runtime.checks import check_choice, refuse_setting
from tightknit.runtime.diagnostics import InputError
from tightknit.runtime.settings import Setting

IGNORE = "ignore"
# For each format option: the kind of column that it applies to, and its two possible values.
FORMAT_OPTIONS = {"decimal": ("number", ("point", "comma")), "date_order": ("date", ("dmy", "mdy"))}

GivenFormats = str | Mapping[Any, str] | Iterable[str] | None
Words = str | float | Mapping[Any, Any] | Iterable[str | float] | None
Scoped = tuple[tuple[str | None, str], ...]  # (column, value) pairs; None means all columns


@dataclass(frozen=True)
class Rules:
    """The column kinds, formats and missing-value markers that a user gave.

    A format for one column overrides a format for all columns. Otherwise, the later format wins.
    Missing-value markers add up, and two different kinds for one column are an error.
    """

    kinds: tuple[tuple[str, str], ...] = ()
    decimal: Scoped = ()
    date_order: Scoped = ()
    missing: Scoped = ()
    date_format: Scoped = ()
    # Columns with a role, with no values. None is left out, and as categories they keep even NA.
    needed: Scoped = ()

    @classmethod
    def of(cls, holder: Any, kinds: Iterable[tuple[Any, str]] = ()) -> Rules:
        """Build the parsing rules from the options of `holder`, an estimator or a `Files`.

        `kinds` holds (column, kind) pairs, for the columns whose type the user gave.
        """
        decimal = check_formats("decimal", holder.decimal)
        date_order = check_formats("date_order", holder.date_order)
        named = tuple((str(column), kind) for column, kind in kinds)
        missing = check_missing("missing", holder.missing)
        return cls(
            named, decimal, date_order, missing, check_patterns("date_format", holder.date_format)
        )

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __add__(self, other: Rules) -> Rules:
        return Rules(**{name: rules + vars(other)[name] for name, rules in vars(self).items()})

    def found(self, find: Callable[[str], str], lookup: Callable[[str], str | None]) -> Rules:
        """Return these rules with each column reference replaced by the column's exact name.

        `find` and `lookup` both map a user's name or position to that exact name. For an unknown
        column, `find` raises an error and `lookup` returns None.
        """

        def renamed(rules: Any) -> Any:
            return tuple((column and find(column), value) for column, value in rules)

        def split(column: str | None, text: str) -> tuple[str | None, str]:
            """Return a marker or a date pattern as (column, text), splitting "column=text".

            The text is split only if its first part names a column, since the text may itself
            contain "=".
            """
            signs = (i for i, letter in enumerate(text) if letter == "=" and column is None)
            pairs = ((text[:i], text[i + 1 :]) for i in signs if lookup(text[:i]))
            return next(pairs, (column, text))

        given = vars(self) | {
            name: [split(*rule) for rule in vars(self)[name]] for name in ("missing", "date_format")
        }
        rules = Rules(*map(renamed, given.values()))
        kinds = dict(rules.kinds)
        for column, kind in rules.kinds:
            if kinds[column] != kind:
                raise InputError(f"The options give column {column!r} two roles.")
        return rules

    def without(self, columns: Collection[str]) -> Rules:
        """Return these rules without the ones that are specific to any of `columns`."""
        kept = (tuple(r for r in rules if r[0] not in columns) for rules in vars(self).values())
        return Rules(*kept)

    def format_for(self, column: str | None, kind: str) -> str | None:
        """Return the decimal mark or date order that the user gave for a column, or None.

        `kind` is "number" or "date". A rule for this column takes priority over one for all
        columns.
        """
        formats = dict({"number": self.decimal, "date": self.date_order}.get(kind, ()))
        return formats.get(column) or formats.get(None)

    def words(self, column: str | None) -> frozenset[str]:
        """Return the missing-value markers that apply to a column."""
        return frozenset(word for scope, word in self.missing if scope in (None, column))


def check_formats(name: str, value: Any) -> Scoped:
    """Validate a format option, and return it as (column, format) pairs.

    The value may be one format, a dict from columns to formats, or texts such as "start=dmy".
    """
    if isinstance(value, Mapping):
        pairs = [(_scope(column), choice) for column, choice in value.items()]
    else:
        pairs = [(text.rpartition("=")[0] or None, text.rpartition("=")[2]) for text in each(value)]
    _, choices = FORMAT_OPTIONS[name]
    return tuple((column, check_choice(name, choice, choices)) for column, choice in pairs)


def check_patterns(name: str, value: Any) -> Scoped:
    """Validate the `date_format` option, and return it as (column, pattern) pairs.

    The value may be one pattern, a dict from columns to patterns, or texts such as "start=%d%m%Y".
    """
    if not value:
        return ()
    from tightknit.tables.notation.patterns import Pattern

    pairs = check_missing(name, value)
    for _, pattern in pairs:
        if not Pattern(pattern).is_valid:
            refuse_setting(name, "use the codes of strptime, as in '%d/%m/%Y %H:%M'", pattern)
    return pairs


def check_missing(name: str, value: Any) -> Scoped:
    """Validate the `missing` option, and return it as (column, marker) pairs.

    The value may be words or numbers, or a dict from columns to those.
    """
    given = value if isinstance(value, Mapping) else {None: value}
    return tuple((_scope(column), word) for column, words in given.items() for word in each(words))


def _scope(column: Any) -> str | None:
    return None if column is None else str(column)


def each(given: Any) -> list[str]:
    """Return a list of strings for an option that may hold one value or several.

    None gives an empty list, and a single name, path or number gives a list of one.
    """
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    items = given if is_many else [] if given is None else [given]
    return [os.fspath(item) if isinstance(item, os.PathLike) else str(item) for item in items]


# The settings that `Files` and the estimators share.
DECIMAL = Setting("[COLUMN=]point|comma", "The decimal mark in text.", check_formats, list)
DATE_ORDER = Setting("[COLUMN=]dmy|mdy", "How to read 01/02/2024.", check_formats, list)
DATE_FORMAT = Setting(
    "[COLUMN=]FORMAT", "How dates are spelled, as in %d%m%Y.", check_patterns, list
)
MISSING_WORDS = Setting("[COLUMN=]TEXT", "A word or number for no value.", check_missing, list)
