"""Reading the X and y that an estimator's methods are given, in memory or in files.

The full readers load Arrow, so they are imported only for more than an array of numbers.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.data_checks.drift import DriftWatch
from tightknit.files.options import Files
from tightknit.model.model import Model
from tightknit.runtime.diagnostics import InputError, counted, option, warn
from tightknit.tables.reading.training_table import spelled_targets
from tightknit.tables.rows import Rows, group_codes, row_weights
from tightknit.tables.rules import Rules
from tightknit.tables.table import Table
from tightknit.tables.targets import (
    Targets,
    TargetType,
    are_markers,
    narrowed,
    no_targets,
    read_targets,
    warn_of_another_order,
)

if TYPE_CHECKING:
    from tightknit.files.source import Source


class InputReader(NamedTuple):
    """Reads tables and targets under one estimator's settings."""

    owner: str  # the estimator's name, for messages
    target_type: TargetType
    read_y: Callable[[Any, str], Targets]
    rules: Rules
    n_jobs: int | None
    target_names: tuple[str, ...] = ()  # the model's, if y is for one that is fitted

    def source(self, files: Files) -> "Source":
        from tightknit.files.source import Source

        return Source.of(files, self.rules, self.n_jobs)

    def tables(self, model: Model, X: Any, watch: DriftWatch | None = None) -> Iterator[Table]:
        """Yield X in chunks, each parsed into the columns that the model was trained on.

        Drift from the training data raises a warning, unless `watch` is given to collect it.
        """
        if isinstance(X, Table):  # It has been checked already.
            yield X
            return
        seen, reader = watch or DriftWatch(model), model.reader
        if isinstance(X, Files):
            source = self.source(X)
            for parser in reader.parsers(source, seen.notes, model.row_bytes, may_be_empty=True):
                yield seen.add(reader.read_features(parser))
        else:
            yield seen.add(reader.read(X, self.rules, seen.notes, self.owner))
        if not watch:
            seen.warn()

    def table(self, model: Model, X: Any, watch: DriftWatch | None = None) -> Table:
        """Return all of X as one table, parsed into the columns that the model was trained on."""
        return Table.concatenated(list(self.tables(model, X, watch)))

    def scored_rows(
        self, model: Model, X: Any, y: Any, weight: Any, sampled: bool = False
    ) -> Iterator[Rows]:
        """Yield the rows of X with their targets and weights, in chunks, for scoring.

        With `sampled`, files that hold their own targets give a single sample that fits in memory.
        """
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
            table = watch.add(X) if isinstance(X, Table) else self.table(model, X, watch)
            yield self.paired(X, table, y, weight)
        watch.warn()

    def targets(self, y: Any, name: str = "y") -> tuple[Targets, NDArray[np.bool_]]:
        """Return the parsed targets, and a mask of the rows that have at least one.

        A target is absent if it is NaN, or a marker such as one given in `missing`.
        """
        if isinstance(y, Targets):
            return y, np.ones(len(y.values), bool)
        is_absent: Any = False
        are_numbers, are_several = self.target_type == "numbers", getattr(y, "shape", ())[1:] > (1,)
        is_text = are_numbers and (y := read_targets(y, name)).values.dtype.kind in "OUT"
        if is_text and (y := spelled_targets(y, self.rules)).values.dtype.kind == "f":
            is_absent = np.isnan(y.values)
            y = y._replace(values=np.nan_to_num(y.values))
        elif are_several and self.rules.missing and self.target_type != "columns":
            # A marker is no valid label.
            is_absent = are_markers(y := read_targets(y, name), self.rules)
            y = y._replace(values=np.where(is_absent, 0, y.values.astype(object)))
        targets = self.read_y(y, name)
        is_absent = is_absent | are_markers(targets, self.rules)
        if len(targets.names) < 2:
            return targets, ~is_absent.any(axis=1)
        if is_absent.any():
            targets = targets._replace(values=np.where(is_absent, np.nan, targets.values))
        targets = narrowed(targets, self.target_names)
        return targets, ~np.isnan(targets.values).all(axis=1)

    def paired(
        self, X: Any, table: Table, y: Any, weight: Any, groups: Any = None, name: str = "y"
    ) -> Rows:
        """Combine an in-memory table with its targets, weights and groups into `Rows`.

        Rows with no target or a weight of zero are dropped. `table` is the parsed form of X,
        and `weight` and `groups` may name columns of X.
        """
        given = no_targets(len(table)) if self.target_type == "none" else y
        targets, kept = self.targets(given, name)
        codes = None if groups is None else group_codes(column_of(X, groups), len(table))
        rows = Rows.of(table, targets, row_weights(column_of(X, weight), len(table)), codes)
        warn_of_another_order(X, y)
        if not kept.all():
            if not kept.any():
                raise InputError(f"Every row's target is NaN, or is given to {option('missing')}.")
            warn(f"Left out {counted(int(np.sum(~kept)), 'row')} whose target stands for no value.")
            rows = rows.take(kept)
        return rows.without_absent()


def column_of(X: Any, given: Any) -> Any:
    """Return the values of the column of X that `given` names, or else `given` itself."""
    if not isinstance(given, str):
        return given
    from tightknit.tables.sources.frames import named_column

    return named_column(X, given)


def names_targets(model: Model, X: Any, y: Any) -> bool:
    """Return whether the targets are columns of the files X, rather than values in y."""
    return isinstance(X, Files) and model.reader.are_targets(y)
