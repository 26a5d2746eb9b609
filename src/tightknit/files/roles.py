"""Which columns of a training file are its targets, features, weights and groups."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from tightknit.runtime.diagnostics import (
    InputError,
    Option,
    listing,
)
from tightknit.tables.convert import as_table
from tightknit.tables.guessing import follows_lines, guess, why_useless
from tightknit.tables.parsing import Parser
from tightknit.tables.sheet import Sheet
from tightknit.tables.table import Categories, Column, Table, is_missing

_MOST_CLASSES = 20  # whole numbers with more distinct values than this are taken as amounts


class Roles(NamedTuple):
    """What the user says about the columns. Each field is named after its option."""

    target: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None

    def found_in(self, sheet: Sheet) -> "Roles":
        """The same roles, under the sheet's own names."""
        if not (self.target or sheet.targets):
            held = listing(sheet.names) or "features alone"
            raise InputError(
                "Give the column to predict with ",
                Option("y", ...),
                f". {sheet.source} has {held}.",
            )
        roles = Roles(
            [sheet.find(name) for name in self.target or sheet.targets],
            [sheet.find(name) for name in self.drop],
            [sheet.find(name) for name in self.categorical],
            [sheet.find(name) for name in self.numeric],
            None if self.weight is None else sheet.find(self.weight),
            None if self.group is None else sheet.find(self.group),
        )
        apart = [*roles.target, *{*roles.drop, roles.weight, roles.group} - {None}]
        typed = [*set(roles.categorical), *set(roles.numeric), *set(roles.drop)]
        for name, count in [*Counter(apart).items(), *Counter(typed).items()]:
            if count > 1:
                raise ValueError(f"The options give column {name!r} two roles.")
        return roles

    def kind_of(self, name: str) -> str | None:
        return (
            "category" if name in self.categorical else "number" if name in self.numeric else None
        )


def guess_features(parser: Parser, roles: Roles, is_sample: bool) -> tuple[Table, dict[str, str]]:
    """The features, and why each other column is left out."""
    if parser.sheet.matrix is not None:
        return as_table(parser.sheet.matrix[:, parser.sheet.first_index :]), {}
    kept, left_out = {}, {}
    for name in parser.sheet.names:
        if name in (*roles.target, *roles.drop, roles.weight, roles.group):
            continue
        if name in parser.sheet.index and not roles.kind_of(name):
            left_out[name] = "unnamed index"
            continue
        kept[name] = _read(parser, name, roles.kind_of(name))
        is_declared = roles.kind_of(name) or name in parser.sheet.nominal
        if not is_declared and (reason := why_useless(name, *kept[name])):
            left_out[name] = reason
        elif not is_declared and is_sample and follows_lines(kept[name][1], parser.sheet):
            left_out[name] = "row numbers"
    if len(kept) == 1 and left_out.get(only := next(iter(kept))) == "row numbers":
        del left_out[only]  # Then it is the x of a curve.
    kept = {name: typed for name, typed in kept.items() if name not in left_out}
    if not kept:
        reasons = "".join(f" {name!r} is left out ({why})." for name, why in left_out.items())
        advice = " ", Option("categorical", ...), " or ", Option("numeric", ...), " keeps a column."
        refusal = f"{parser.sheet.source} has no column to learn from.{reasons}"
        raise InputError(refusal, *advice if left_out else ())
    return Table.of(list(kept.values()), list(kept)), left_out


def guess_targets(parser: Parser, roles: Roles, task: str | None) -> tuple[bool, Table]:
    """Whether the targets are classes, and the targets."""
    names = roles.target
    forced: str | None = "number" if task == "regression" else None
    typed = [_read(parser, name, roles.kind_of(name) or forced) for name in names]
    for name, (kind, column) in zip(names, typed, strict=True):
        if is_missing(column).all():
            refuse_no_targets(parser.sheet.source, [name])
        if kind == "date":
            raise ValueError(f"The target {name!r} holds dates, not classes or numbers.")
        if kind == "category" and task == "regression":
            raise InputError(
                f"Regression needs numbers, but {name!r} is given to ",
                Option("categorical", ...),
                ".",
            )
    if task == "regression":
        return False, Table.of(typed, names)

    if len(names) > 1:
        if task is None and not all(_is_label(column) for _, column in typed):
            return False, Table.of([_read(parser, name, "number") for name in names], names)
        for name, (_, column) in zip(names, typed, strict=True):
            if not _is_label(column):
                raise ValueError(f"Each of several class targets must be 0 or 1; {name!r} is not.")
        return True, Table.of([_read(parser, name, "boolean") for name in names], names)

    column = typed[0][1]
    if isinstance(column, Categories):
        is_declared = task or roles.kind_of(names[0]) or names[0] in parser.sheet.nominal
        if not is_declared and why_useless(names[0], *typed[0]):
            raise InputError(
                f"The target {names[0]!r} is text with {len(column.labels):,} different values in "
                f"{len(column.codes):,} rows. If they are classes, give ",
                Option("task", "classification"),
                ".",
            )
        return True, Table.of(typed, names)
    values = column[~np.isnan(column)]
    whole, n_distinct = not (values % 1).any(), len(np.unique(values))
    if task and not whole:
        typed = [_read(parser, names[0], "category")]
    few = n_distinct <= max(2, min(_MOST_CLASSES, len(values) / 2))
    classify = bool(task) or (whole and few and names[0] not in roles.numeric)
    return classify, Table.of(typed, names)


def _is_label(column: Column) -> bool:
    """Whether the column says only yes or no."""
    if isinstance(column, Categories):
        return {label.lower() for label in column.labels} <= {"yes", "no", "0", "1"}
    return bool(np.isin(column[~np.isnan(column)], (0, 1)).all())


def _read(parser: Parser, name: str, kind: str | None) -> tuple[str, Column]:
    return (kind, parser.read(name, kind)) if kind else guess(parser, name)


def refuse_no_targets(source: str, names: Sequence[str]) -> NoReturn:
    raise ValueError(f"No row of {source} has a value for {listing(names)}.")
