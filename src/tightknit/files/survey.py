"""The first reading of a training table: a sample settles its columns, and the rest can follow."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tightknit.files.options import Files, InFiles, Origin, each
from tightknit.files.sampling import Sample
from tightknit.files.schema import InputSchema, RowReader, refuse_no_targets
from tightknit.files.source import Source
from tightknit.runtime.diagnostics import InputError, counted, listing, option
from tightknit.runtime.ranks import Ranks
from tightknit.tables.convert import as_table
from tightknit.tables.guessing import follows_lines, guess, why_useless
from tightknit.tables.kinds import KINDS, label_of
from tightknit.tables.parsing import Parser
from tightknit.tables.rows import Rows, UnsampledRows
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
                f"Give the column to predict with {option('y', ...)}. {sheet.source} has {held}."
            )
        lists = self.target or sheet.targets, self.drop, self.categorical, self.numeric
        target, drop, categorical, numeric = (list(map(sheet.find, names)) for names in lists)
        weight, group = (name and sheet.find(name) for name in (self.weight, self.group))
        apart = [*target, *{*drop, weight, group} - {None}]
        typed = [*set(categorical), *set(numeric), *set(drop)]
        for name, count in [*Counter(apart).items(), *Counter(typed).items()]:
            if count > 1:
                raise ValueError(f"The options give column {name!r} two roles.")
        return Roles(target, drop, categorical, numeric, weight, group)

    def kind_of(self, name: str) -> str | None:
        kind = "number" if name in self.numeric else None
        return "category" if name in self.categorical else kind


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
        if left_out:
            reasons += f" {option('categorical', ...)} or {option('numeric', ...)} keeps a column."
        raise InputError(f"{parser.sheet.source} has no column to learn from.{reasons}")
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
                f"Regression needs numbers, but {name!r} is given to {option('categorical', ...)}."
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
                f"{len(column.codes):,} rows. If they are classes, give "
                f"{option('task', 'classification')}."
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


class Survey(InFiles):
    """`rows` are the sample's that have targets. They are the same on every rank.

    `task` is "classification" or "regression". With None, the targets decide.
    """

    def __init__(self, files: Files, targets: list[str], task: str | None, ranks: Ranks) -> None:
        self._source = source = Source.of(files).shared_out(ranks)
        lists = each(files.drop), each(files.categorical), each(files.numeric)
        self._roles, self._ranks = Roles(targets, *lists, files.weight, files.group), ranks
        ranks.require_same({"the columns' roles": self._roles, "the task": task})
        if source.budget:
            source.check_rereadable("max_memory")
        sample = self._sample(task)
        self._sampled, self._n_local = sample.positions, sample.n_rows
        if files.group and not sample.is_whole:
            raise InputError(
                f"{option('group')} needs all the rows in one memory. Put the groups to hold out "
                f"in a file of their own, and give it to {option('X_val', ...)}."
            )

        sheet, reader = sample.sheet, RowReader(files.weight, files.group)
        self.name, self._roles = sheet.source, self._roles.found_in(sheet)
        parser = source.parser(sheet)
        self.has_classes, y = guess_targets(parser, self._roles, task)
        if not (kept := reader.has_targets(y, sheet)).any():
            refuse_no_targets(self.name, self._roles.target)
        X, left_out = guess_features(parser, self._roles, not sample.is_whole)
        self.rows, self._ways = reader.rows(parser, X, y, kept), parser.earlier
        if self.rows.weights is not None and not self.rows.weights.any():
            raise ValueError(f"Every weight in {self.name} is zero.")
        self.n_rows = len(self.rows) if sample.is_whole else sample.n_in_all
        if sample.is_whole:
            reader.warn(self.name)
        if not sample.is_whole or ranks.size > 1:
            n_unsampled = sample.n_rows - len(sample.positions)
            unsampled = UnsampledRows(ranks, n_unsampled, self._unsampled, source.budget)
            if sample.is_whole:
                unsampled = UnsampledRows(ranks, 0, lambda extra: iter(()))
            self.rows = replace(self.rows, unsampled=unsampled, is_local=sample.is_local[kept])
        origin = Origin(
            columns=tuple(sheet.names),
            left_out=left_out,
            has_header=sheet.has_header,
            delimiter=sheet.delimiter,
            missing=tuple(sorted(parser.missing)),
            notations=parser.followed | parser.given,
            array_widths=dict(sheet.array_widths),
            first_index=None if sheet.matrix is None else sheet.first_index,
        )
        self.schema = InputSchema(X.schema, y.schema.by_name(), origin)

    def validation_rows(self, files: Files) -> Rows:
        source = Source.of(files)
        rows = self.schema.sampled_rows(source, self._ranks)
        is_single = self.has_classes and len(rows.y.names) == 1
        if is_single and (new := _labels(rows) - _labels(self.rows)):
            raise ValueError(
                f"{source.name} has the class {listing(sorted(new))}, which training lacks."
            )
        return rows

    def describe(self) -> str:
        """What was decided, for the user to check."""
        schema, targets = self.schema.schema, self.rows.y.names
        task = "classification" if self.has_classes else "regression"
        if self.has_classes and len(targets) > 1:
            task = "multilabel classification"
        elif self.has_classes:
            task += f", {(n_classes := len(_labels(self.rows)))} class{'es' * (n_classes > 1)}"
        groups = defaultdict(list)
        for name, kind in zip(schema.names or (), schema.kinds, strict=False):  # sparse: no names
            groups[KINDS[kind].plural].append(name)
        for name, reason in self.schema.origin.left_out.items():
            groups[f"left out ({reason})"].append(name)
        size = f"{counted(self.n_rows, 'row')}, {counted(len(schema.kinds), 'feature')}"
        lines = [f"{self.name}: {size}", f"target ({task}): {listing(targets)}"]
        lines += [f"{title}: {listing(names)}" for title, names in groups.items()]
        return "\n  ".join(lines)

    def _unsampled(self, extra: int) -> Iterator[Rows]:
        reader, n_read = RowReader(self._roles.weight), 0
        for sheet in filter(len, self._source.sheets(self._roles.target, extra)):
            parser = self.schema.parser(self._source, sheet, self._ways)
            X, y = self.schema.read_features(parser), self.schema.read_targets(parser)
            unsampled = np.ones(len(sheet), bool)
            places = self._sampled - n_read
            unsampled[places[(places >= 0) & (places < len(sheet))]] = False
            if (n_read := n_read + len(sheet)) > self._n_local:
                break
            if (kept := reader.has_targets(y, sheet) & unsampled).any():
                yield reader.rows(parser, X, y, kept)
        if n_read != self._n_local:
            raise ValueError(f"{self.name} changed while it was being read.")
        reader.warn(self.name)

    def _sample(self, task: str | None) -> Sample:
        def lone_target(sheet: Sheet) -> str | None:
            targets = self._roles.found_in(sheet).target
            return targets[0] if len(targets) == 1 and task != "regression" else None

        sample = Sample(self._source, self._roles.target, self._ranks, lone_target)
        if sample.is_whole or not (target := lone_target(sample.sheet)):
            return sample
        with warnings.catch_warnings(action="ignore"):  # they come when it is read in earnest
            roles = self._roles.found_in(sample.sheet)
            has_classes, _ = guess_targets(self._source.parser(sample.sheet), roles, task)
        if has_classes:
            sample.add_every_value(target)
        return sample


def _labels(rows: Rows) -> set[str]:
    return set(map(label_of, set(rows.y.values[:, 0].tolist())))
