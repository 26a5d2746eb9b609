"""The first reading of a training table: a sample settles its columns, and the rest can follow."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tightknit.files.options import Files, InFiles, rules_of
from tightknit.files.reading import Expected
from tightknit.files.sampling import Sample
from tightknit.files.schema import InputSchema, RowReader, refuse_no_targets
from tightknit.files.source import Source
from tightknit.runtime.checks import check_limit
from tightknit.runtime.diagnostics import (
    InputError,
    counted,
    listing,
    option,
    warn,
    without_warnings,
)
from tightknit.runtime.ranks import Ranks
from tightknit.tables.arrays import numeric_table
from tightknit.tables.inference.features import choose_features, origin_of, why_useless
from tightknit.tables.inference.guessing import guess
from tightknit.tables.kinds import KINDS, label_of
from tightknit.tables.origin import Notes, Spelling
from tightknit.tables.parsing.parser import Parser
from tightknit.tables.rows import Rows, UnsampledRows
from tightknit.tables.rules import IGNORE
from tightknit.tables.sources.sheet import Sheet
from tightknit.tables.table import Categories, Column, Table, is_missing

_MOST_CLASSES = 20  # whole numbers with more distinct values than this are taken as amounts


class Roles(NamedTuple):
    """The columns that are not features. Each field is named after its option."""

    target: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None

    def found_in(self, sheet: Sheet) -> "Roles":
        """The same roles, under the sheet's own names."""
        if not (self.target or sheet.targets):
            held = listing(sheet.names) or "features alone"
            raise InputError(
                f"Give the column to predict with {option('y', ...)}. {sheet.source} has {held}."
            )
        weight, group = (name and sheet.find(name) for name in (self.weight, self.group))
        return Roles(list(map(sheet.find, self.target or sheet.targets)), weight, group)

    @property
    def columns(self) -> list[str]:
        return [*self.target, *filter(None, {self.weight, self.group})]

    def check(self, parser: Parser) -> None:
        ignored = {name for name, kind in parser.rules.kinds if kind == IGNORE}
        for name, count in Counter(
            [*self.target, *ignored.union(self.columns[len(self.target) :])]
        ).items():
            if count > 1:
                raise ValueError(f"The options give column {name!r} two roles.")
        for name in self.columns:
            parser.sheet.check_single(name)


def guess_targets(parser: Parser, roles: Roles, task: str | None) -> tuple[bool, Table]:
    """Whether the targets are classes, and the targets."""
    names, kinds = roles.target, dict(parser.rules.kinds)
    kinds = {name: "category" if kind == "text" else kind for name, kind in kinds.items()}
    typed = [_first_reading(parser, name, kinds.get(name), task) for name in names]
    for name, (kind, column) in zip(names, typed, strict=True):
        if is_missing(column).all():
            refuse_no_targets(parser.sheet.source, [name])
        if kind == "date":
            raise ValueError(f"The target {name!r} holds dates, not classes or numbers.")
        if kind == "category" and task == "regression":
            raise InputError(f"Regression needs numbers, but {name!r} is given as categories.")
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
        is_declared = task or names[0] in kinds or names[0] in parser.sheet.nominal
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
    classify = bool(task) or (whole and few and kinds.get(names[0]) != "number")
    if classify and not task and _are_counts(values):
        warn(
            f"The target {names[0]!r} is taken as {n_distinct} classes, but looks like counts. For "
            f"their mean, give {option('loss', 'poisson')}."
        )
    return classify, Table.of(typed, names)


def _are_counts(values: Any) -> bool:
    """From zero, and much rarer at each step."""
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[:3].tolist() == [0, 1, 2] and counts[0] > 1.3 * counts[1] > 1.7 * counts[2]


def _is_label(column: Column) -> bool:
    """Whether the column says only yes or no."""
    if isinstance(column, Categories):
        return {label.lower() for label in column.labels} <= {"yes", "no", "0", "1"}
    return bool(np.isin(column[~np.isnan(column)], (0, 1)).all())


def _first_reading(
    parser: Parser, name: str, kind: str | None, task: str | None
) -> tuple[str, Column]:
    if kind and kind != "category":
        return kind, parser.read(name, kind, is_lenient=True)
    if not kind:
        typed = _read(parser, name, "number") if task == "regression" else guess(parser, name)
        spelling = parser.spellings.get(name, Spelling())
        if (spelling.unit or spelling.has_magnitudes) and task != "regression":
            labels = parser.sheet.column(name)
            if task or len(labels.raw) <= _MOST_CLASSES:  # such as 36 months and 60 months
                del parser.spellings[name]
                return "category", parser.categories(labels)
        # A class such as NA stays one where a gap would have been stored as such.
        if typed[0] != "category" or not parser.sheet.has_nulls:
            return typed
    parser.spellings.pop(name, None)
    return "category", parser.categories(parser.sheet.column(name), keeps_words=True)


def _read(parser: Parser, name: str, kind: str) -> tuple[str, Column]:
    return kind, parser.read(name, kind)


class Survey(InFiles):
    """`rows` are the sample's that have targets. They are the same on every rank.

    `task` is "classification" or "regression". With None, the targets decide.
    """

    def __init__(self, source: Source, targets: list[str], task: str | None, ranks: Ranks) -> None:
        self._source = source = source.shared_out(ranks)
        files, self._ranks = source.files, ranks
        self._roles = Roles(targets, files.weight, files.group)
        ranks.require_same({"the columns' roles": (self._roles, source.rules), "the task": task})
        if source.budget:
            source.check_rereadable("max_memory")
        self._stamps = source.stamps() if source.can_be_reread else None
        sample = self._sample(task)
        self._sampled, self._n_local = sample.positions, sample.n_rows
        self._is_spread = not sample.is_whole or ranks.size > 1
        sheet, reader = sample.sheet, RowReader(files.weight, files.group, self._is_spread)
        self.name, self._roles = sheet.source, self._roles.found_in(sheet)
        self._roles.check(parser := self._parser(sheet))
        self.has_classes, y = guess_targets(parser, self._roles, task)
        if not (kept := reader.has_targets(y, sheet)).any():
            refuse_no_targets(self.name, self._roles.target)
        if sheet.matrix is None:
            X, left_out = choose_features(parser, self._roles.columns, len(sheet) / sample.n_in_all)
        else:
            check_limit("columns", sheet.matrix.shape[1] - sheet.first_index)
            X, left_out = numeric_table(sheet.matrix[:, sheet.first_index :]), {}
        self.rows, self._ways = reader.rows(parser, X, y, kept), parser.notes.ways
        if self.rows.weights is not None and not self.rows.weights.any():
            raise ValueError(f"Every weight in {self.name} is zero.")
        self.n_rows = len(self.rows) if sample.is_whole else sample.n_in_all
        if sample.is_whole:
            reader.warn(self.name)
        if self._is_spread:
            n_unsampled = sample.n_rows - len(sample.positions)
            unsampled = UnsampledRows(ranks, n_unsampled, self._unsampled, source.budget)
            if sample.is_whole:
                unsampled = UnsampledRows(ranks, 0, lambda extra: iter(()))
            self.rows = replace(self.rows, unsampled=unsampled, is_local=sample.is_local[kept])
        self.schema = InputSchema.of(X, origin_of(parser, left_out), y)

    def source_of(self, files: Files) -> Source:
        """Other files, to be read under the same rules."""
        rules = self._source.rules + rules_of(files)
        return replace(Source.of(files), rules=rules, use_threads=self._source.use_threads)

    def validation_rows(self, files: Files, roles: RowReader) -> Rows:
        source = self.source_of(files)
        rows = self.schema.sampled_rows(source, Notes(), self._ranks, roles)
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
        reader, n_read, source = RowReader(*self._roles[1:], is_spread=True), 0, self._source
        expected = self.schema.expected(self._roles.columns[len(self._roles.target) :])._replace(
            names=self._roles.target
        )
        notes = Notes(dict(self._ways))
        self._check_unchanged(self._n_local)
        for sheet in filter(len, source.sheets(expected, extra)):
            parser = self.schema.parser(sheet, source.rules, notes)
            X, y = self.schema.read_features(parser), self.schema.read_targets(parser)
            unsampled = np.ones(len(sheet), bool)
            places = self._sampled - n_read
            unsampled[places[(places >= 0) & (places < len(sheet))]] = False
            if (n_read := n_read + len(sheet)) > self._n_local:
                break
            if (kept := reader.has_targets(y, sheet) & unsampled).any():
                yield reader.rows(parser, X, y, kept)
        self._check_unchanged(n_read)
        reader.warn(self.name)
        for name, finding in notes.first_unreadable.items():
            warn(f"{finding}. Taken as missing: {counted(notes.unreadable[name], 'such cell')}.")

    def _check_unchanged(self, n_rows: int) -> None:
        if n_rows != self._n_local or self._source.stamps() != self._stamps:
            raise ValueError(f"{self.name} changed while it was being read.")

    def _parser(self, sheet: Sheet) -> Parser:
        return Parser(sheet, self._source.rules.found(sheet.find, sheet.lookup_any))

    def _sample(self, task: str | None) -> Sample:
        def lone_target(sheet: Sheet) -> str | None:
            targets = self._roles.found_in(sheet).target
            return targets[0] if len(targets) == 1 and task != "regression" else None

        named = [name for name, _ in self._source.rules.kinds]
        expected = Expected(self._roles.target, verbatim=named)
        sample = Sample(self._source, expected, self._ranks, lone_target)
        if sample.is_whole or not (target := lone_target(sample.sheet)):
            return sample
        with without_warnings():  # they come when it is read in earnest
            roles = self._roles.found_in(sample.sheet)
            has_classes, _ = guess_targets(self._parser(sample.sheet), roles, task)
        if has_classes:
            sample.add_every_value(target)
        return sample


def _labels(rows: Rows) -> set[str]:
    return set(map(label_of, set(rows.y.values[:, 0].tolist())))
