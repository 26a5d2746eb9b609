"""The first pass over training files, which infers their schema from a sample of the rows."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tightknit.files.options import Files, InFiles, rules_of
from tightknit.files.reading import Expected
from tightknit.files.sampling import Sample
from tightknit.files.schema import InputSchema, RowReader, refuse_no_targets
from tightknit.files.source import Source
from tightknit.files.totals import warn_of_subtotals
from tightknit.runtime.checks import check_limit
from tightknit.runtime.diagnostics import (
    InputError,
    advice,
    counted,
    listing,
    option,
    warn,
    without_warnings,
)
from tightknit.runtime.ranks import Ranks
from tightknit.tables.arrays import numeric_table
from tightknit.tables.identifiers import left_out_identifiers
from tightknit.tables.inference.features import choose_features, origin_of, why_useless
from tightknit.tables.inference.guessing import guess
from tightknit.tables.kinds import KINDS
from tightknit.tables.notation.numbers import parse_numbers
from tightknit.tables.origin import Notes, Spelling
from tightknit.tables.parsing.parser import Parser
from tightknit.tables.rows import Rows, UnsampledRows
from tightknit.tables.rules import IGNORE
from tightknit.tables.sources.sheet import Sheet
from tightknit.tables.table import Categories, Column, Schema, Table, is_missing, is_sorted_by_class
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

    Return that type, "labels", "numbers" or "none", and the targets as a `Table`. The type is
    inferred only if `given` is None.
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
    if given == "numbers":
        return "numbers", Table.of(typed, names)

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
        if (spelling.unit or spelling.has_magnitudes) and given != "numbers":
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


def _is_sorted_by_class(y: Table) -> bool:
    column = y.column(0)
    return is_sorted_by_class(column.codes if isinstance(column, Categories) else column)


def _has_repeats(sheet: Sheet, name: str) -> bool:
    """Return whether the sheet has a column of this name, in which some cell occurs twice."""
    return (own := sheet.lookup(name)) is not None and len(sheet.column(own).raw) < len(sheet)


class Survey(InFiles):
    """A training table in files, with its schema inferred from a sample of its rows.

    `rows` are the sample's rows that have targets, and are the same on every MPI rank. If
    `target_type` is None, it is inferred from the targets. With `schema`, the columns are those of
    a fitted model, and are not inferred.
    """

    def __init__(
        self,
        source: Source,
        targets: list[str],
        target_type: TargetType | None,
        ranks: Ranks,
        schema: InputSchema | None = None,
    ) -> None:
        self._source = source = source.shared_out(ranks)
        files, self._ranks, self._known = source.files, ranks, schema
        self._roles = Roles(targets, files.weight, files.group)
        ranks.require_same({"the columns' roles": (self._roles, source.rules)})
        ranks.require_same({"the task": target_type})
        if source.budget:
            source.check_rereadable("max_memory")
        self._stamps = source.stamps() if source.can_be_reread else None
        sample = self._sample(target_type)
        self._sampled, self._n_local = sample.positions, sample.n_rows
        self._is_spread = not sample.is_whole or ranks.size > 1
        parser = self._parser(sample.sheet)
        sheet, reader = parser.sheet, RowReader(files.weight, files.group, self._is_spread)
        reader.may_add_classes = not schema
        self.name, self.group = sheet.source, files.group
        self._formats, self._identifiers = parser.notes.formats, reader.identifiers
        with (refusals := parser.notes.refusals).gathered():
            y = self._targets(parser, target_type)
            X, left_out = self._features(parser, y, len(sheet) / sample.n_in_all)
            self.schema = schema or InputSchema.of(X, origin_of(parser, left_out), y)
            if refusals.has_only_strays and not sample.is_whole:  # Other rows may hold more.
                refusals.clear()
                deque(self._unsampled(0), 0)
        if not (kept := reader.has_targets(y, sheet)).any():
            refuse_no_targets(self.name, self._roles.target)
        if sheet.header_lines and not schema:
            warn_of_subtotals(sheet, X)
        if not files.group:
            names = left_out_identifiers(schema.origin.left_out if schema else left_out)
            reader.identifiers = [name for name in names if _has_repeats(sheet, name)]
        self._identifiers = reader.identifiers
        self.rows = reader.rows(parser, X, y, kept)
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

    @property
    def files(self) -> Files:
        return self._source.files

    def source_of(self, files: Files) -> Source:
        """Return a source for other files, to be parsed under the same rules as these."""
        rules = self._source.rules + rules_of(files)
        return replace(Source.of(files), rules=rules, use_threads=self._source.use_threads)

    def describe(self, task: str) -> str:
        """Return a summary of what was decided about the columns, for the user to check."""
        schema, targets = self.schema.schema, self.rows.y.names
        if self.target_type == "labels" and len(targets) > 1:
            task = f"multilabel {task}"
        elif self.target_type == "labels":
            n_classes = len(set(self.rows.y.values[:, 0].tolist()))
            task += f", {n_classes} class{'es' * (n_classes > 1)}"
        groups = defaultdict(list)
        for name, kind in zip(schema.names or (), schema.kinds, strict=False):  # sparse: no names
            groups[KINDS[kind].plural].append(name)
        for name, reason in self.schema.origin.left_out.items():
            groups[f"left out ({reason})"].append(name)
        size = f"{counted(self.n_rows, 'row')}, {counted(len(schema.kinds), 'feature')}"
        lines = [f"{self.name}: {size}", f"target ({task}): {listing(targets)}"]
        for file, skipped in self._source.skipped.items():
            lines += [
                f"skipped{f' in {file}' * bool(self._source.paths[1:])}: {rows}" for rows in skipped
            ]
        lines += [f"{title}: {listing(names)}" for title, names in groups.items()]
        return "\n  ".join(lines)

    def _unsampled(self, extra: int) -> Iterator[Rows]:
        """Read the files again, and yield in chunks this MPI rank's rows outside the sample.

        `extra` is the number of bytes that each row will need later, besides its cells.
        """
        reader = RowReader(*self._roles[1:], is_spread=True, identifiers=self._identifiers)
        n_read, source, others = 0, self._source, [*self._roles.others, *self._identifiers]
        expected = self.schema.expected(others)._replace(names=self._roles.target)
        notes = Notes(dict(self._formats), guessed=() if self._known else self.schema.features)
        self._check_unchanged(self._n_local)
        sheets: Iterator[Sheet] = filter(len, source.sheets(expected, extra))
        sheets = map(self._known.renamed, sheets) if self._known else sheets
        parsers = (self.schema.parser(sheet, source.rules, notes) for sheet in sheets)
        for parser in self.schema.refusing_all_at_once(parsers, notes):
            (X, y), sheet = self.schema.read_rows(parser), parser.sheet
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
        if known := self._known:
            return known.parser(known.renamed(sheet), self._source.rules, Notes())
        return Parser(sheet, self._source.rules.found(sheet.find, sheet.lookup_any))

    def _targets(self, parser: Parser, target_type: TargetType | None) -> Table:
        if self._known:
            self.target_type = target_type
            return self._known.read_targets(parser)
        self._roles = self._roles.found_in(parser.sheet, target_type != "none")
        self._roles.check(parser)
        self.target_type, y = guess_targets(parser, self._roles, target_type)
        return y

    def _features(
        self, parser: Parser, y: Table, sampled_share: float
    ) -> tuple[Table, dict[str, str]]:
        """Return the features, and the reason for leaving out each of the other columns."""
        if self._known:
            return self._known.read_features(parser), {}
        if (sheet := parser.sheet).matrix is None:
            others = [*self._roles.target, *self._roles.others]
            is_sorted = partial(_is_sorted_by_class, y) if self.target_type == "labels" else bool
            return choose_features(parser, others, sampled_share, is_sorted=is_sorted)
        check_limit("columns", sheet.matrix.shape[1] - sheet.first_index)
        return numeric_table(sheet.matrix[:, sheet.first_index :]), {}

    def _sample(self, target_type: TargetType | None) -> Sample:
        """Return a sample of the rows, with at least one row of every class."""

        def class_column(sheet: Sheet) -> str | None:
            if target_type not in (None, "labels"):
                return None
            targets = (self._roles if self._known else self._roles.found_in(sheet)).target
            return sheet.lookup(targets[0]) if len(targets) == 1 else None

        named = [name for name, _ in self._source.rules.kinds]
        expected = Expected(self._roles.target, verbatim=named)
        if known := self._known:
            expected = known.expected()._replace(numeric=(), labels=known.known)
        sample = Sample(self._source, expected, self._ranks, class_column)
        if sample.is_whole or not (target := class_column(sample.sheet)):
            return sample
        if target_type is None:
            parser = self._parser(sample.sheet)
            # Warnings and refusals are given when the sample is parsed again.
            with without_warnings(), (refusals := parser.notes.refusals).gathered():
                target_type, _ = guess_targets(parser, self._roles.found_in(sample.sheet), None)
                refusals.clear()
        if target_type == "labels":
            sample.add_every_value(target)
        return sample
