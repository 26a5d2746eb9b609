"""The first reading of a training table: a sample settles its columns, and the rest can follow."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tightknit.files.options import Files, InFiles, each
from tightknit.files.origin import Origin
from tightknit.files.roles import Roles, guess_features, guess_targets, refuse_no_targets
from tightknit.files.sampling import Sample
from tightknit.files.schema import InputSchema, RowReader
from tightknit.files.source import Source
from tightknit.runtime.diagnostics import (
    InputError,
    Option,
    counted,
    listing,
)
from tightknit.runtime.ranks import Ranks
from tightknit.tables.kinds import KINDS, label_of
from tightknit.tables.rows import Rows, UnsampledRows
from tightknit.tables.sheet import Sheet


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
            refusal = (
                " needs all the rows in one memory. Put the groups to hold out in a file "
                "of their own, and give it to "
            )
            raise InputError(Option("group"), refusal, Option("X_val", ...), ".")

        sheet, reader = sample.sheet, RowReader(files.weight, files.group)
        self.name, self._roles, parser = (
            sheet.source,
            self._roles.found_in(sheet),
            source.parser(sheet),
        )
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
            unsampled = UnsampledRows(
                ranks, sample.n_rows - len(sample.positions), self._unsampled, source.budget
            )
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
        if (
            self.has_classes
            and len(rows.y.names) == 1
            and (new := _labels(rows) - _labels(self.rows))
        ):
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
        return "\n  ".join(
            [*lines, *(f"{title}: {listing(names)}" for title, names in groups.items())]
        )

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

        sample = Sample.drawn(self._source, self._roles.target, self._ranks, lone_target)
        if sample.is_whole or not (target := lone_target(sample.sheet)):
            return sample
        with warnings.catch_warnings(action="ignore"):  # they come when it is read in earnest
            roles = self._roles.found_in(sample.sheet)
            has_classes, _ = guess_targets(self._source.parser(sample.sheet), roles, task)
        return sample.with_every_value(target, self._ranks) if has_classes else sample


def _labels(rows: Rows) -> set[str]:
    return set(map(label_of, set(rows.y.values[:, 0].tolist())))
