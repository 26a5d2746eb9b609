"""The first pass over training files, which infers their schema from a sample of the rows."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tightknit.files.options import Files, InFiles, rules_of
from tightknit.files.reading import Expected
from tightknit.files.sampling import Sample
from tightknit.files.schema import InputSchema, RowReader, refuse_no_targets
from tightknit.files.source import Source
from tightknit.files.targets import Roles, guess_targets
from tightknit.files.totals import warn_of_subtotals
from tightknit.runtime.checks import check_limit
from tightknit.runtime.diagnostics import (
    counted,
    listing,
    warn,
    without_warnings,
)
from tightknit.runtime.ranks import Ranks
from tightknit.tables.arrays import numeric_table
from tightknit.tables.identifiers import left_out_identifiers
from tightknit.tables.inference.features import choose_features, origin_of
from tightknit.tables.kinds import KINDS
from tightknit.tables.origin import Notes
from tightknit.tables.parsing.parser import Parser
from tightknit.tables.rows import Rows, UnsampledRows
from tightknit.tables.sources.sheet import Sheet
from tightknit.tables.table import Categories, Table, is_sorted_by_class
from tightknit.tables.targets import TargetType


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
        lines = [f"{self.name}: {size}", f"target ({task}): {listing(targets) or 'none'}"]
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
