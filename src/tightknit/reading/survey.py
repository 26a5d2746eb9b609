"""What a sample of the training files settles, and the way to read the other rows."""

import warnings
from collections.abc import Iterator

import numpy as np

from tightknit.reading.examples import Examples, Roles, read_examples, read_targets, with_roles
from tightknit.reading.files import each
from tightknit.reading.gaps import Gaps
from tightknit.reading.needs import Needs, origin_of
from tightknit.reading.sampling import Sample
from tightknit.reading.source import Source
from tightknit.runtime.ranks import Ranks
from tightknit.tables.sheet import Sheet


class Survey:
    """`examples` are the sample's rows that have targets. They are the same on every rank."""

    def __init__(self, source: Source, targets: list[str], task: str | None, ranks: Ranks) -> None:
        self._source = source.shared_out(ranks)
        files, self.budget = source.files, source.budget
        lists = each(files.drop), each(files.categorical), each(files.numeric)
        self._roles = Roles(targets, *lists, files.weight, files.group)
        ranks.require_same({"the columns' roles": self._roles, "the task": task})
        if self.budget:
            source.check_rereadable("--max-memory")
        sample = self._sample(task, ranks)
        self._sampled, self.n_further = sample.positions, sample.n_rows - len(sample.positions)
        self.n_rows, self.is_whole = sample.n_in_all, sample.is_whole
        if files.group and not self.is_whole:
            raise ValueError(
                "--group needs all the rows in one memory. Put the groups to hold out in a file "
                "of their own, and give it to --validation."
            )

        reader = source.reader(sample.sheet)
        self.name, self._roles = sample.sheet.source, self._roles.found_in(sample.sheet)
        self.examples = examples = read_examples(reader, self._roles, task, not self.is_whole)
        self.own, self._ways = sample.own[examples.kept], reader.earlier
        if self.is_whole:
            (gaps := Gaps()).add(examples.kept, sample.sheet)
            gaps.warn(self.name)
        origin = origin_of(reader, examples.left_out)
        X, y = examples.X.schema, examples.y.schema
        self.needs = Needs(X.by_name(), y.by_name(), origin, bool(X.names))

    def further_examples(self, extra: int) -> Iterator[Examples]:
        """This process's rows that are not in the sample. Each will need `extra` bytes more."""
        if self.is_whole:
            return
        gaps, n_read = Gaps(), 0
        for sheet in self._source.sheets(self._roles.target, extra):
            if not len(sheet):
                continue
            reader = self.needs.reader(self._source, sheet, self._ways)
            X, y = self.needs.read_features(reader), self.needs.read_targets(reader)
            unsampled = np.ones(len(sheet), bool)
            places = self._sampled - n_read
            unsampled[places[(places >= 0) & (places < len(sheet))]] = False
            n_read += len(sheet)
            if n_read > self.n_further + len(self._sampled):
                break
            if (kept := gaps.rows_with_targets(y, sheet) & unsampled).any():
                yield with_roles(self.examples.classify, X, y, kept, reader, self._roles)
        if n_read != self.n_further + len(self._sampled):
            raise ValueError(f"{self.name} changed while it was being read.")
        gaps.warn(self.name)

    def describe(self) -> str:
        n_rows = len(self.examples.X) if self.is_whole else self.n_rows
        return f"{self.name}: {self.examples.describe(n_rows)}"

    def _sample(self, task: str | None, ranks: Ranks) -> Sample:
        def lone_target(sheet: Sheet) -> str | None:
            targets = self._roles.found_in(sheet).target
            return targets[0] if len(targets) == 1 and task != "regression" else None

        sample = Sample.drawn(self._source, self._roles.target, ranks, lone_target)
        if sample.is_whole or not (target := lone_target(sample.sheet)):
            return sample
        with warnings.catch_warnings(action="ignore"):  # they come when it is read in earnest
            roles = self._roles.found_in(sample.sheet)
            classify, _ = read_targets(self._source.reader(sample.sheet), roles, task)
        return sample.with_every_value(target, ranks) if classify else sample
