"""The columns of a training file that are not features, and what its targets are."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tightknit.files.schema import refuse_no_targets
from tightknit.runtime.diagnostics import (
    InputError,
    advice,
    listing,
    option,
    warn,
)
from tightknit.tables.inference.features import why_useless
from tightknit.tables.inference.guessing import guess
from tightknit.tables.notation.numbers import parse_numbers
from tightknit.tables.origin import Spelling
from tightknit.tables.parsing.parser import Parser
from tightknit.tables.rules import IGNORE
from tightknit.tables.sources.sheet import Sheet
from tightknit.tables.table import Categories, Column, Schema, Table, is_missing
from tightknit.tables.targets import TargetType

_MOST_CLASSES = 20  # an integer target with more distinct values is taken as regression
_MANY_CLASSES = 100


class Roles(NamedTuple):
    """The names of the target, weight and group columns, which are not features."""

    target: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None

    def found_in(self, sheet: Sheet, needs_target: bool = True) -> "Roles":
        """Return a copy with each name or position replaced by its exact name in `sheet`."""
        target = (self.target or sheet.targets) if needs_target else ()
        if needs_target and not target:
            held = listing(sheet.names) or "features alone"
            cure = (
                f"{advice('y', sheet.names[-1])}, for example" if sheet.names else option("y", ...)
            )
            raise InputError(f"Give the column to predict with {cure}. {sheet.source} has {held}.")
        weight, group = (name and sheet.find(name) for name in (self.weight, self.group))
        return Roles(list(map(sheet.find, target)), weight, group)

    @property
    def others(self) -> list[str]:
        """The names of the weight and group columns, if there are any."""
        return list(filter(None, {self.weight, self.group}))

    def check(self, parser: Parser) -> None:
        """Raise an error if a column has two roles, or shares its name with another column."""
        ignored = {name for name, kind in parser.rules.kinds if kind == IGNORE}
        for name, count in Counter([*self.target, *ignored.union(self.others)]).items():
            if count > 1:
                raise ValueError(f"The options give column {name!r} two roles.")
        for name in (*self.target, *self.others):
            parser.sheet.check_single(name)


def guess_targets(
    parser: Parser, roles: Roles, given: TargetType | None
) -> tuple[TargetType, Table]:
    """Parse the target columns, and decide whether they are class labels or numbers.

    Return that `TargetType`, and the targets as a `Table`. The type is inferred only if `given` is
    None.
    """
    if given == "none":
        return given, Table(Schema(()), np.empty((len(parser.sheet), 0)))
    names, kinds = roles.target, dict(parser.rules.kinds)
    kinds = {name: "category" if kind == "text" else kind for name, kind in kinds.items()}
    typed = [_first_reading(parser, name, kinds.get(name), given) for name in names]
    for name, (kind, column) in zip(names, typed, strict=True):
        if is_missing(column).all():
            refuse_no_targets(parser.sheet.source, [name])
        if kind == "date":
            raise ValueError(f"The target {name!r} holds dates, not classes or numbers.")
        if kind == "category" and given == "numbers":
            raise InputError(f"Regression needs numbers, but {name!r} is given as categories.")
    if given in ("numbers", "columns"):
        return given, Table.of(typed, names)

    if len(names) > 1:
        if given is None and not all(_is_label(column) for _, column in typed):
            return "numbers", Table.of([_read(parser, name, "number") for name in names], names)
        for name, (_, column) in zip(names, typed, strict=True):
            if not _is_label(column):
                raise ValueError(f"Each of several class targets must be 0 or 1; {name!r} is not.")
        return "labels", Table.of([_read(parser, name, "boolean") for name in names], names)

    column = typed[0][1]
    if isinstance(column, Categories):
        is_declared = given or names[0] in kinds or names[0] in parser.sheet.nominal
        if not is_declared and why_useless(names[0], *typed[0]):
            raise InputError(
                f"The target {names[0]!r} is text with {len(column.labels):,} different values in "
                f"{len(column.codes):,} rows. If they are classes, give "
                f"{advice('task', 'classification')}.{_if_numbers(names[0], column)}"
            )
        if not is_declared and len(column.labels) > _MOST_CLASSES:
            hint = _if_numbers(names[0], column)
            if hint or len(column.labels) >= _MANY_CLASSES:
                warn(f"The target {names[0]!r} is taken as {len(column.labels):,} classes.{hint}")
        return "labels", Table.of(typed, names)
    values = column[~np.isnan(column)]
    whole, n_distinct = not (values % 1).any(), len(np.unique(values))
    if given and not whole:
        typed = [_read(parser, names[0], "category")]
    few = n_distinct <= max(2, min(_MOST_CLASSES, len(values) / 2))
    classify = bool(given) or (whole and few and kinds.get(names[0]) != "number")
    if classify and not given and _are_counts(values):
        warn(
            f"The target {names[0]!r} is taken as {n_distinct} classes, but looks like counts. For "
            f"their mean, give {advice('loss', 'poisson')}."
        )
    return "labels" if classify else "numbers", Table.of(typed, names)


def _if_numbers(name: str, column: Categories) -> str:
    """Return the advice to read a target as numbers, if some of its labels are, or else ""."""
    if np.isnan(parse_numbers(column.labels, "point")).all():
        return ""
    return f" If it holds amounts, give {advice('kinds', {name: 'number'})}."


def _are_counts(values: Any) -> bool:
    """Return whether the values look like counts, and not classes.

    They do if the smallest are 0, 1 and 2, and each of those is clearly rarer than the one before.
    """
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[:3].tolist() == [0, 1, 2] and counts[0] > 1.3 * counts[1] > 1.7 * counts[2]


def _is_label(column: Column) -> bool:
    """Return whether a column is binary, holding only 0 and 1, or yes and no."""
    if isinstance(column, Categories):
        return {label.lower() for label in column.labels} <= {"yes", "no", "0", "1"}
    return bool(np.isin(column[~np.isnan(column)], (0, 1)).all())


def _first_reading(
    parser: Parser, name: str, kind: str | None, given: TargetType | None
) -> tuple[str, Column]:
    """Parse a target column, and return its kind and its values.

    The kind is inferred if `kind` is None. `given` says whether the task needs class labels or
    numbers, if that is known.
    """
    if kind and kind != "category":
        return kind, parser.read(name, kind, is_lenient=True)
    if not kind:
        typed = _read(parser, name, "number") if given == "numbers" else guess(parser, name)
        spelling = parser.spellings.get(name, Spelling())
        if (spelling.unit or spelling.has_magnitudes) and given not in ("numbers", "columns"):
            labels = parser.sheet.column(name)
            if given or len(labels.raw) <= _MOST_CLASSES:  # such as 36 months and 60 months
                del parser.spellings[name]
                return "category", parser.categories(labels)
        # If the source can store nulls, a marker such as NA is a real class.
        if typed[0] != "category" or not parser.sheet.has_nulls:
            return typed
    parser.spellings.pop(name, None)
    return "category", parser.categories(parser.sheet.column(name), keeps_words=True)


def _read(parser: Parser, name: str, kind: str) -> tuple[str, Column]:
    return kind, parser.read(name, kind)
