"""From what the estimators' methods are given, in memory or in files, to tables and rows.

The readers load Arrow, so they are imported only for more than an array of numbers.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tightknit.files.options import Files, InFiles
from tightknit.model.drift import DriftWatch
from tightknit.model.model import Model
from tightknit.runtime.diagnostics import InputError, counted, option, warn
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.tables.convert import training_table
from tightknit.tables.origin import Origin
from tightknit.tables.rows import Rows
from tightknit.tables.rules import Rules, each
from tightknit.tables.table import Table
from tightknit.tables.targets import Targets, have_values, target_names, warn_of_another_order
from tightknit.training.distributed import pooled

if TYPE_CHECKING:
    from tightknit.files.source import Source

ReadY = Callable[[Any, str], Targets]


class Inputs(NamedTuple):
    """An estimator's way of reading."""

    owner: str  # its name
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
            for rows in [reader.sampled_rows(source, watch.notes)] if sampled else every_row:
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

    def paired(
        self, X: Any, table: Table, y: Any, weight: Any, groups: Any = None, name: str = "y"
    ) -> Rows:
        """The rows of a table in memory that have a weight and targets."""
        targets = y if isinstance(y, Targets) else self.read_y(y, name)
        rows = Rows.checked(table, targets, weight, groups)
        warn_of_another_order(X, y)
        if not (kept := have_values(targets, self.rules)).all():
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
        table, origin = training_table(X, self.rules.without(is_about_y), ranks, **how)
        return self.paired(X, table, y, weight, groups), origin


def names_targets(model: Model, X: Any, y: Any) -> bool:
    return isinstance(X, Files) and model.reader.are_targets(y)


class TrainingReader(NamedTuple):
    inputs: Inputs
    has_classes: bool
    ranks: Ranks
    is_literal: bool

    def read(
        self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any, groups: Any
    ) -> tuple[Rows, Rows | None, Origin]:
        """The rows that `fit` is given, any validation rows, and how their table was written."""
        inputs, ranks, is_in_files, validation = (
            self.inputs,
            self.ranks,
            isinstance(X, InFiles),
            None,
        )
        if isinstance(X_val, Files) and not (is_in_files and y_val is None):
            raise ValueError("X_val can be Files only when X is, and then it holds y_val too.")
        if (X_val is None) != (y_val is None) and not isinstance(X_val, Files):
            raise ValueError("X_val and y_val go together; give both or neither.")
        ranks.require_same({"X": is_in_files, "X_val": type(X_val).__name__})
        if is_in_files:
            if sample_weight is not None or groups is not None:
                raise ValueError("With Files, name the columns: Files(..., weight=..., group=...).")
            # The command line has made its survey already, to see which estimator it takes.
            survey = self._survey(X, y) if isinstance(X, Files) else X
            rows, origin = survey.rows.changed(self._checked), survey.schema.origin
            if isinstance(X_val, Files):
                validation = self._checked(survey.validation_rows(X_val), "y_val")
        else:
            rows, origin = inputs.first_rows(
                X, y, sample_weight, groups, ranks, is_literal=self.is_literal
            )
            rows = pooled(rows, ranks, self.has_classes) if ranks.size > 1 else rows
        if y_val is not None:
            from tightknit.tables.reader import TableReader

            reader = replace(
                TableReader.of(rows.table, origin), targets=dict.fromkeys(rows.y.names, "")
            )
            table = reader.read(X_val, inputs.rules, owner=inputs.owner)
            validation = inputs.paired(X_val, table, y_val, None, name="y_val")
            if ranks.size > 1:
                validation = replace(pooled(validation, ranks, False), unsampled=None)
        return rows, validation, origin

    def _survey(self, files: Files, y: Any) -> Any:
        from tightknit.files.survey import Survey
        from tightknit.tables.features import warn_of_left_out

        if not all(isinstance(name, str) for name in (y if isinstance(y, list | tuple) else [y])):
            raise ValueError(
                "With Files, y is the name of the column to predict, or a list of them."
            )
        task = "classification" if self.has_classes else "regression"
        survey = Survey(self.inputs.source(files), each(y), task, self.ranks)
        warn_of_left_out(survey.schema.origin.left_out)
        return survey

    def _checked(self, rows: Rows, name: str = "y") -> Rows:
        with rows.places.cited():
            return replace(rows, y=self.inputs.read_y(rows.y, name)).without_absent()
