"""From a training file to features, targets, weights and groups."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.reading.gaps import has_targets, refuse_no_targets
from tightknit.tables.columns import Categories, Column, assemble, is_missing, label_of
from tightknit.tables.convert import as_table, take
from tightknit.tables.guessing import follows_lines, guess, why_useless
from tightknit.tables.leaks import leaks
from tightknit.tables.sheet import Sheet, counted, listing
from tightknit.tables.splicing import rows_of
from tightknit.tables.table import Kind, Table
from tightknit.tables.values import Reader

_MOST_CLASSES = 20  # Whole numbers with more distinct values than this are taken as amounts.
_PLURALS = {"number": "numbers", "boolean": "booleans", "date": "dates", "category": "categories"}


@dataclass(frozen=True)
class Roles:
    """What the flags say about the columns. Each field is named after its flag."""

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
            raise ValueError(
                f"Give the column to predict with --target. {sheet.source} has {held}."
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
                raise ValueError(f"The flags give column {name!r} two roles.")
        return roles

    def kind_of(self, name: str) -> Kind | None:
        return (
            "category" if name in self.categorical else "number" if name in self.numeric else None
        )


@dataclass(frozen=True)
class Examples:
    X: Table
    y: Table
    weights: NDArray[Any] | None
    groups: NDArray[Any] | None
    classify: bool
    kept: NDArray[np.bool_]  # which of the sheet's rows these are
    places: Sheet  # their lines, with no cells
    left_out: dict[str, str] = field(default_factory=dict)

    def warn_of_leaks(self) -> None:
        for name, target in leaks(self.X, self.y, self.classify):
            warnings.warn(
                f"Column {name!r} alone all but gives {target!r} away. If it will not be known "
                f"when you predict, give --drop {name!r}.",
                stacklevel=2,
            )

    def refuse_new_classes(self, y: Table, source: str) -> None:
        def labels(table: Table) -> set[str]:
            if table.categories:
                return set(table.categories[0].labels)
            return set(map(label_of, np.unique(table.numbers)))

        if self.classify and len(y.schema.kinds) == 1 and (new := labels(y) - labels(self.y)):
            raise ValueError(
                f"{source} has the class {listing(sorted(new))}, which training lacks."
            )

    def describe(self, n_rows: int) -> str:
        """What was decided, for the user to check."""
        names, targets = self.X.schema.names or (), self.y.schema.names or ()
        task = "classification" if self.classify else "regression"
        if self.classify and len(targets) > 1:
            task = "multilabel classification"
        elif self.classify:
            labels = self.y.categories[0].labels if self.y.categories else np.unique(self.y.numbers)
            task += f", {len(labels)} class{'es' * (len(labels) > 1)}"
        groups = defaultdict(list)
        for name, kind in zip(names, self.X.schema.kinds, strict=False):  # sparse ones have none
            groups[_PLURALS[kind]].append(name)
        for name, reason in self.left_out.items():
            groups[f"left out ({reason})"].append(name)
        return "\n".join(
            [
                f"{counted(n_rows, 'row')}, {counted(len(self.X.schema.kinds), 'feature')}",
                f"  target ({task}): {listing(targets)}",
                *(f"  {title}: {listing(members)}" for title, members in groups.items()),
            ]
        )


def read_examples(reader: Reader, roles: Roles, task: str | None, is_sample: bool) -> Examples:
    """Decides each column's kind. `roles` are under the sheet's own names."""
    classify, y = read_targets(reader, roles, task)
    if not (rows := has_targets(y)).any():
        refuse_no_targets(reader.sheet.source, roles.target)
    X, left_out = _read_features(reader, roles, is_sample)
    return replace(with_roles(classify, X, y, rows, reader, roles), left_out=left_out)


def with_roles(
    classify: bool, X: Table, y: Table, rows: NDArray[np.bool_], reader: Reader, roles: Roles
) -> Examples:
    """Those rows, with their weights and groups."""
    weights = groups = None
    if roles.weight:
        weights = np.asarray(reader.read(roles.weight, "number"))
        _refuse(reader, roles.weight, rows & ~(weights >= 0), "a weight must be 0 or more")
        weights = weights[rows]
    if roles.group:
        groups = reader.categories(reader.sheet.column(roles.group)).codes
        _refuse(reader, roles.group, rows & (groups < 0), "every row needs a group")
        groups = groups[rows]
    places = rows_of(replace(reader.sheet, joined={}, matrix=None), np.flatnonzero(rows))
    if not rows.all():
        X, y = take(X, rows), take(y, rows)
    return Examples(X, y, weights, groups, classify, rows, places)


def _read(reader: Reader, name: str, kind: Kind | None) -> tuple[Kind, Column]:
    return (kind, reader.read(name, kind)) if kind else guess(reader, name)


def _refuse(reader: Reader, name: str, rows: NDArray[np.bool_], rule: str) -> None:
    if rows.any():
        raise ValueError(f"{reader.sheet.column(name).cite_row(int(rows.argmax()))}, but {rule}.")


def _read_features(reader: Reader, roles: Roles, is_sample: bool) -> tuple[Table, dict[str, str]]:
    if reader.sheet.matrix is not None:
        return as_table(reader.sheet.matrix[:, reader.sheet.first_index :]), {}
    kept, left_out = {}, {}
    for name in reader.sheet.names:
        if name in (*roles.target, *roles.drop, roles.weight, roles.group):
            continue
        if name in reader.sheet.index and not roles.kind_of(name):
            left_out[name] = "unnamed index"
            continue
        kept[name] = _read(reader, name, roles.kind_of(name))
        is_declared = roles.kind_of(name) or name in reader.sheet.nominal
        if not is_declared and (reason := why_useless(name, *kept[name])):
            left_out[name] = reason
        elif not is_declared and is_sample and follows_lines(kept[name][1], reader.sheet):
            left_out[name] = "row numbers"
    if len(kept) == 1 and left_out.get(only := next(iter(kept))) == "row numbers":
        del left_out[only]  # Then it is the x of a curve.
    kept = {name: typed for name, typed in kept.items() if name not in left_out}
    if not kept:
        reasons = "".join(f" {name!r} is left out ({why})." for name, why in left_out.items())
        advice = " --categorical or --numeric keeps a column." if left_out else ""
        raise ValueError(f"{reader.sheet.source} has no column to learn from.{reasons}{advice}")
    return assemble(list(kept.values()), list(kept)), left_out


def read_targets(reader: Reader, roles: Roles, task: str | None) -> tuple[bool, Table]:
    """Whether the targets are classes, and the targets."""
    names = roles.target
    forced: Kind | None = "number" if task == "regression" else None
    typed = [_read(reader, name, roles.kind_of(name) or forced) for name in names]
    for name, (kind, column) in zip(names, typed, strict=True):
        if is_missing(column).all():
            refuse_no_targets(reader.sheet.source, [name])
        if kind == "date":
            raise ValueError(f"The target {name!r} holds dates, not classes or numbers.")
        if kind == "category" and task == "regression":
            raise ValueError(f"Regression needs numbers, but {name!r} is given to --categorical.")
    if task == "regression":
        return False, assemble(typed, names)

    if len(names) > 1:
        if task is None and not all(_is_label(column) for _, column in typed):
            return False, assemble([_read(reader, name, "number") for name in names], names)
        for name, (_, column) in zip(names, typed, strict=True):
            if not _is_label(column):
                raise ValueError(f"Each of several class targets must be 0 or 1; {name!r} is not.")
        return True, assemble([_read(reader, name, "boolean") for name in names], names)

    column = typed[0][1]
    if isinstance(column, Categories):
        is_declared = task or roles.kind_of(names[0]) or names[0] in reader.sheet.nominal
        if not is_declared and why_useless(names[0], *typed[0]):
            raise ValueError(
                f"The target {names[0]!r} is text with {len(column.labels):,} different values in "
                f"{len(column.codes):,} rows. If they are classes, give --task classification."
            )
        return True, assemble(typed, names)
    values = column[~np.isnan(column)]
    whole, n_distinct = not (values % 1).any(), len(np.unique(values))
    if task and not whole:
        typed = [_read(reader, names[0], "category")]
    few = n_distinct <= max(2, min(_MOST_CLASSES, len(values) / 2))
    classify = bool(task) or (whole and few and names[0] not in roles.numeric)
    return classify, assemble(typed, names)


def _is_label(column: Column) -> bool:
    """Whether the column says only yes or no."""
    if isinstance(column, Categories):
        return {label.lower() for label in column.labels} <= {"yes", "no", "0", "1"}
    return bool(np.isin(column[~np.isnan(column)], (0, 1)).all())
