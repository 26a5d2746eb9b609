"""What a user says about a table's columns, which overrules any guess."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tightknit.runtime.checks import check_choice
from tightknit.runtime.diagnostics import InputError
from tightknit.runtime.settings import Setting

IGNORE = "ignore"
# Each option's kind of column, and the two ways of writing that it chooses between.
WAYS = {"decimal": ("number", ("point", "comma")), "date_order": ("date", ("dmy", "mdy"))}

Ways = str | Mapping[Any, str] | Iterable[str] | None
Words = str | float | Mapping[Any, Any] | Iterable[str | float] | None
Scoped = tuple[tuple[str | None, str], ...]  # values, each for one column or, with None, for all


@dataclass(frozen=True)
class Rules:
    """Where two rules for a column differ in a way of writing, the later one holds."""

    kinds: tuple[tuple[str, str], ...] = ()
    decimal: Scoped = ()
    date_order: Scoped = ()
    missing: Scoped = ()

    @classmethod
    def of(cls, holder: Any, kinds: Iterable[tuple[Any, str]] = ()) -> Rules:
        """From an estimator's settings, or a `Files`."""
        decimal, date_order = (check_ways(name, getattr(holder, name)) for name in WAYS)
        named = tuple((str(column), kind) for column, kind in kinds)
        return cls(named, decimal, date_order, check_missing("missing", holder.missing))

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __add__(self, other: Rules) -> Rules:
        return Rules(**{name: rules + vars(other)[name] for name, rules in vars(self).items()})

    def found(self, find: Callable[[str], str], lookup: Callable[[str], str | None]) -> Rules:
        """The same rules under a table's own names. `find` refuses a name that `lookup` lacks."""

        def renamed(rules: Any) -> Any:
            return tuple((column and find(column), value) for column, value in rules)

        def split(column: str | None, text: str) -> tuple[str | None, str]:
            """A word for no value may hold "=" itself, so only a column's name makes it a pair."""
            name, is_pair, word = text.rpartition("=")
            is_scoped = column is None and is_pair and lookup(name)
            return (name, word) if is_scoped else (column, text)

        missing = renamed(split(*rule) for rule in self.missing)
        rules = Rules(renamed(self.kinds), renamed(self.decimal), renamed(self.date_order), missing)
        kinds = dict(rules.kinds)
        for column, kind in rules.kinds:
            if kinds[column] != kind:
                raise InputError(f"The options give column {column!r} two roles.")
        return rules

    def without(self, columns: Collection[str]) -> Rules:
        """Less those that are for these columns alone."""
        return Rules(
            *(tuple(r for r in rules if r[0] not in columns) for rules in vars(self).values())
        )

    def way(self, column: str | None, kind: str) -> str | None:
        ways = dict(self.decimal if kind == "number" else self.date_order if kind == "date" else ())
        return ways.get(column) or ways.get(None)

    def words(self, column: str | None) -> frozenset[str]:
        """For no value."""
        return frozenset(word for scope, word in self.missing if scope in (None, column))


def check_ways(name: str, value: Any) -> Scoped:
    """From one way, a dict from columns to ways, or texts such as "start=dmy"."""
    if isinstance(value, Mapping):
        pairs = [(None if column is None else str(column), way) for column, way in value.items()]
    else:
        pairs = [(text.rpartition("=")[0] or None, text.rpartition("=")[2]) for text in each(value)]
    return tuple((column, check_choice(name, way, WAYS[name][1])) for column, way in pairs)


def check_missing(name: str, value: Any) -> Scoped:
    """From words or numbers, or a dict from columns to them."""
    if not isinstance(value, Mapping):
        return tuple((None, word) for word in each(value))
    scopes = {None if column is None else str(column): words for column, words in value.items()}
    return tuple((column, word) for column, words in scopes.items() for word in each(words))


def each(given: Any) -> list[str]:
    """One name, path or word, or several."""
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    items = given if is_many else [] if given is None else [given]
    return [os.fspath(item) if isinstance(item, os.PathLike) else str(item) for item in items]


# The rows that `Files` and the estimators' settings share.
DECIMAL = Setting("[COLUMN=]point|comma", "The decimal mark in text.", check_ways, list)
DATE_ORDER = Setting("[COLUMN=]dmy|mdy", "How to read 01/02/2024.", check_ways, list)
MISSING_WORDS = Setting("[COLUMN=]TEXT", "A word or number for no value.", check_missing, list)
