"""From the arguments of `fit` to its training and validation rows."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

from tightknit.files.options import Files, InFiles
from tightknit.inputs.pooling import pooled
from tightknit.inputs.reader import Inputs, with_roles
from tightknit.model.model import Model
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.ranks import Ranks
from tightknit.tables.arrays import check_shape
from tightknit.tables.origin import Notes, Origin
from tightknit.tables.rows import Rows
from tightknit.tables.rules import each


class FitArguments(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any
    X_val: Any
    y_val: Any
    sample_weight_val: Any
    groups: Any


class TrainingReader(NamedTuple):
    inputs: Inputs
    ranks: Ranks
    is_literal: bool

    def read(self, given: FitArguments) -> tuple[Rows, Rows | None, Origin]:
        """The rows that `fit` is given, any validation rows, and how their table was written."""
        X, y, sample_weight, X_val, y_val, _, groups = given
        inputs, ranks = self.inputs, self.ranks
        is_in_files, validation = isinstance(X, InFiles), None
        if isinstance(X_val, Files) and not (is_in_files and y_val is None):
            raise ValueError("X_val can be Files only when X is, and then it holds y_val too.")
        if (X_val is None) != (y_val is None) and not isinstance(X_val, Files):
            raise ValueError("X_val and y_val go together; give both or neither.")
        ranks.require_same({"X": is_in_files, "X_val": type(X_val).__name__})
        if is_in_files:
            X = with_roles(X, sample_weight, groups)
            # The command line has made its survey already, to see which estimator it takes.
            survey = self._survey(X, y) if isinstance(X, Files) else X
            self._note_left_out(survey, is_said=survey is X)
            rows, origin = survey.rows.changed(self._checked), survey.schema.origin
            if isinstance(X_val, Files):
                roles = self._validation_roles(given)
                validation = self._checked(survey.validation_rows(X_val, roles), "y_val")
        else:
            rows, origin = inputs.first_rows(
                X, y, sample_weight, groups, ranks, is_literal=self.is_literal
            )
            rows = pooled(rows, ranks, inputs.has_classes) if ranks.size > 1 else rows
        if y_val is not None:
            from tightknit.tables.reading.reader import TableReader

            reader = replace(
                TableReader.of(rows.table, origin), targets=dict.fromkeys(rows.y.names, "")
            )
            table = reader.read(X_val, inputs.rules, owner=inputs.owner)
            validation = inputs.paired(
                X_val, table, y_val, self._validation_weight(given), name="y_val"
            )
            if ranks.size > 1:
                validation = replace(pooled(validation, ranks, False), unsampled=None)
        return rows, validation, origin

    def read_again(self, model: Model, given: FitArguments) -> tuple[Rows, Rows | None, Origin]:
        """As `read`, but as the columns of a model that is to be trained on."""
        X, y, sample_weight, X_val, y_val, _, groups = given
        if self.ranks.size > 1 or getattr(X, "max_memory", None):
            raise InputError(f"{option('warm_start')} needs all the rows in one process's memory.")
        if (X_val is None) != (y_val is None) and not isinstance(X_val, Files):
            raise ValueError("X_val and y_val go together; give both or neither.")

        def rows_of(
            X: Any, y: Any, weight: Any = None, groups: Any = None, roles: Any = None
        ) -> Rows:
            if not isinstance(X, Files):
                table = model.reader.read(X, self.inputs.rules, owner=self.inputs.owner)
                check_shape((len(table), 1))
                return self.inputs.paired(X, table, y, weight, groups)
            if y is not None and not model.reader.are_targets(y):
                raise ValueError(f"With Files, y names the model's targets: {model.task.names}.")
            source = self.inputs.source(files := with_roles(X, weight, groups))
            roles = roles or RowReader(files.weight, files.group)
            return self._checked(model.reader.sampled_rows(source, Notes(), roles=roles))

        from tightknit.files.schema import RowReader

        validation = None
        if isinstance(X_val, Files):
            validation = rows_of(X_val, y_val, roles=self._validation_roles(given))
        elif X_val is not None:
            validation = rows_of(X_val, y_val, self._validation_weight(given))
        return rows_of(X, y, sample_weight, groups), validation, model.origin

    def _validation_weight(self, given: FitArguments) -> Any:
        """Unless it is given, the column that weighs the training rows, if X_val has that too."""
        name = given.sample_weight
        if given.sample_weight_val is not None or not isinstance(name, str) or self.is_literal:
            return given.sample_weight_val
        from tightknit.tables.sources.frames import has_column

        return name if has_column(given.X_val, name) else None

    def _validation_roles(self, given: FitArguments) -> Any:
        from tightknit.files.schema import RowReader

        if given.sample_weight_val is not None:
            return RowReader(with_roles(given.X_val, given.sample_weight_val, None).weight)
        name = given.X_val.weight or given.sample_weight or getattr(given.X, "weight", None)
        is_named = isinstance(name, str) and not self.is_literal
        return RowReader(name if is_named else None, may_lack_weight=True)

    def _survey(self, files: Files, y: Any) -> Any:
        from tightknit.files.survey import Survey

        if not all(isinstance(name, str) for name in (y if isinstance(y, list | tuple) else [y])):
            raise ValueError(
                "With Files, y is the name of the column to predict, or a list of them."
            )
        task = "classification" if self.inputs.has_classes else "regression"
        return Survey(self.inputs.source(files), each(y), task, self.ranks)

    def _note_left_out(self, survey: Any, is_said: bool) -> None:
        """The model keeps the warning, though the user may have been told already."""
        from tightknit.tables.inference.features import warn_of_left_out

        with warnings.catch_warnings(action="ignore") if is_said else nullcontext():
            warn_of_left_out(survey.schema.origin.left_out)

    def _checked(self, rows: Rows, name: str = "y") -> Rows:
        with rows.places.cited():
            return replace(rows, y=self.inputs.read_y(rows.y, name)).without_absent()
