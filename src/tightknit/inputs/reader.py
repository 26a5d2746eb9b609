"""From what the estimators' methods are given, in memory or in files, to tables and rows.

The readers load Arrow, so they are imported only for more than an array of numbers.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.data_checks.drift import DriftWatch
from tightknit.files.options import Files
from tightknit.model.model import Model
from tightknit.runtime.diagnostics import InputError, counted, option, warn
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.tables.hashing import text_hashes
from tightknit.tables.kinds import label_of
from tightknit.tables.origin import Origin
from tightknit.tables.reading.training_table import spelled_targets, training_table
from tightknit.tables.rows import Rows
from tightknit.tables.rules import IGNORE, Rules
from tightknit.tables.table import Table
from tightknit.tables.targets import (
    Targets,
    have_values,
    read_targets,
    target_names,
    warn_of_another_order,
)

if TYPE_CHECKING:
    from tightknit.files.source import Source

ReadY = Callable[[Any, str], Targets]


class Inputs(NamedTuple):
    """An estimator's way of reading."""

    owner: str  # its name
    has_classes: bool
    read_y: ReadY
    rules: Rules
    n_jobs: int | None

    def source(self, files: Files) -> "Source":
        from tightknit.files.source import Source

        return Source.of(files, self.rules, self.n_jobs)

    def tables(self, model: Model, X: Any, watch: DriftWatch | None = None) -> Iterator[Table]:
        """X as the model's columns, a piece at a time. With no `watch`, changes get a warning."""
        if isinstance(X, Table):  # It has been looked over already.
            yield X
            return
        seen, reader = watch or DriftWatch(model), model.reader
        if isinstance(X, Files):
            for parser in reader.parsers(
                self.source(X), seen.notes, model.row_bytes, may_be_empty=True
            ):
                yield seen.add(reader.read_features(parser))
        else:
            yield seen.add(reader.read(X, self.rules, seen.notes, self.owner))
        if not watch:
            seen.warn()

    def labelled_rows(
        self, model: Model, X: Any, y: Any, weight: Any, sampled: bool = False
    ) -> Iterator[Rows]:
        """Rows to score, a piece at a time. With `sampled`, one piece that fits the memory."""
        watch, reader = DriftWatch(model), model.reader
        if names_targets(model, X, y):
            source = self.source(X)
            every_row = reader.rows(source, watch.notes, model.row_bytes, weight)
            if sampled:
                every_row = iter([reader.weighted_sample(source, watch.notes, weight)])
            for rows in every_row:
                watch.add(rows.table)
                yield rows
        else:
            table = (
                watch.add(X)
                if isinstance(X, Table)
                else Table.concatenated(list(self.tables(model, X, watch)))
            )
            yield self.paired(X, table, y, weight)
        watch.warn()

    def targets(self, y: Any, name: str = "y") -> tuple[Targets, NDArray[np.bool_]]:
        """With the rows whose targets are no word for a missing value."""
        if isinstance(y, Targets):
            return y, np.ones(len(y.values), bool)
        is_spelled: Any = True
        is_text = not self.has_classes and (y := read_targets(y, name)).values.dtype.kind in "OUT"
        if is_text and (y := spelled_targets(y, self.rules)).values.dtype.kind == "f":
            is_spelled = ~np.isnan(y.values).any(axis=1)
            y = y._replace(values=np.nan_to_num(y.values))
        targets = self.read_y(y, name)
        return targets, have_values(targets, self.rules) & is_spelled

    def column(self, X: Any, given: Any) -> Any:
        """The values of X's column, if `given` names one."""
        if not isinstance(given, str):
            return given
        from tightknit.tables.sources.frames import named_column

        return named_column(X, given)

    def paired(
        self, X: Any, table: Table, y: Any, weight: Any, groups: Any = None, name: str = "y"
    ) -> Rows:
        """The rows of a table in memory that have a weight and targets."""
        targets, kept = self.targets(y, name)
        rows = Rows.checked(table, targets, self.column(X, weight), self.column(X, groups))
        warn_of_another_order(X, y)
        if not kept.all():
            if not kept.any():
                raise InputError(f"Every row's target is given to {option('missing')}.")
            warn(f"Left out {counted(int(np.sum(~kept)), 'row')} whose target stands for no value.")
            rows = rows.take(kept)
        return rows.without_absent()

    def first_rows(
        self, X: Any, y: Any, weight: Any, groups: Any = None, ranks: Ranks = ALONE, **how: bool
    ) -> tuple[Rows, Origin]:
        """Of a table in memory, from which a model learns its columns."""
        is_about_y = set(target_names(y)).difference(map(str, getattr(X, "columns", ())))
        roles = Rules(tuple((name, IGNORE) for name in (weight, groups) if isinstance(name, str)))
        table, origin = training_table(X, self.rules.without(is_about_y) + roles, ranks, **how)
        if ranks.size > 1 and groups is not None:  # so that a group is the same one on every rank
            labels = np.asarray(self.column(X, groups))
            groups = text_hashes(map(label_of, labels)) if labels.shape == (len(table),) else labels
            rows = self.paired(X, table, y, weight, labels)
            return replace(rows, groups=groups[rows.places.numbers]), origin
        return self.paired(X, table, y, weight, groups), origin


def names_targets(model: Model, X: Any, y: Any) -> bool:
    return isinstance(X, Files) and model.reader.are_targets(y)


def with_roles(files: Any, weight: Any, groups: Any) -> Any:
    roles = {
        name: given for name, given in (("weight", weight), ("group", groups)) if given is not None
    }
    if not all(isinstance(given, str) for given in roles.values()):
        raise ValueError(
            "With Files, name the columns, as in sample_weight='count' or groups='id'."
        )
    return replace(files, **roles) if roles else files
