"""From what the estimators' methods are given, in memory or in files, to tables and rows.

The readers of files load Arrow, so they are imported only once a file is given.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tightknit.files.options import Files, InFiles, Origin, each
from tightknit.model.drift import DriftWatch
from tightknit.model.model import Model
from tightknit.model.tasks import Classification
from tightknit.runtime.diagnostics import warn
from tightknit.runtime.ranks import Ranks
from tightknit.tables.convert import as_table
from tightknit.tables.rows import Rows
from tightknit.tables.table import Table
from tightknit.tables.targets import Targets
from tightknit.training.distributed import common_table, pooled

if TYPE_CHECKING:
    from tightknit.files.schema import InputSchema
    from tightknit.files.source import Source

ReadY = Callable[[Any, str], Targets]


class TrainingReader(NamedTuple):
    owner: str  # the estimator's name
    read_y: ReadY
    has_classes: bool
    ranks: Ranks

    def read(
        self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any, groups: Any
    ) -> tuple[Rows, Rows | None, Origin]:
        """The rows that `fit` is given, any validation rows, and how their files were written."""
        validation, origin = None, Origin()
        ranks, is_in_files = self.ranks, isinstance(X, InFiles)
        if isinstance(X_val, Files) and not (is_in_files and y_val is None):
            raise ValueError("X_val can be Files only when X is, and then it holds y_val too.")
        if (X_val is None) != (y_val is None) and not isinstance(X_val, Files):
            raise ValueError("X_val and y_val go together; give both or neither.")
        ranks.require_same({"X": is_in_files, "X_val": type(X_val).__name__})
        if is_in_files:
            if sample_weight is not None or groups is not None:
                raise ValueError("With Files, name the columns: Files(..., weight=..., group=...).")
            survey = self._survey(X, y) if isinstance(X, Files) else X
            rows, origin = survey.rows.changed(self._checked), survey.schema.origin
            if isinstance(X_val, Files):
                validation = self._checked(survey.validation_rows(X_val), "y_val")
        else:
            rows = Rows.checked(common_table(X, ranks), self.read_y(y, "y"), sample_weight, groups)
            rows = rows.without_absent()
            rows = pooled(rows, ranks, self.has_classes) if ranks.size > 1 else rows
        if y_val is not None:
            table = as_table(X_val, rows.table.schema, owner=self.owner)
            validation = Rows.checked(table, self.read_y(y_val, "y_val"))
            if ranks.size > 1:
                validation = replace(pooled(validation, ranks, False), unsampled=None)
        return rows, validation, origin

    def _survey(self, files: Files, y: Any) -> Any:
        from tightknit.files.survey import Survey

        if not all(isinstance(name, str) for name in (y if isinstance(y, list | tuple) else [y])):
            raise ValueError(
                "With Files, y is the name of the column to predict, or a list of them."
            )
        task = "classification" if self.has_classes else "regression"
        survey = Survey(files, each(y), task, self.ranks)
        for name, reason in survey.schema.origin.left_out.items():
            warn(
                f"Column {name!r} is left out ({reason}). Name it in drop, or keep it with "
                "categorical or numeric."
            )
        return survey

    def _checked(self, rows: Rows, name: str = "y") -> Rows:
        with rows.places.cited():
            return replace(rows, y=self.read_y(rows.y, name)).without_absent()


def opened(model: Model, files: Files) -> tuple["InputSchema", "Source"]:
    from tightknit.files.schema import InputSchema
    from tightknit.files.source import Source

    targets = dict.fromkeys(model.task.names, model.task.kind)
    return InputSchema(model.encoder.schema, targets, model.origin), Source.of(files)


def tables(model: Model, X: Any) -> Iterator[Table]:
    """X as the model's columns, a piece at a time. A `Table` has been looked over already."""
    watch = DriftWatch(model.encoder)
    if isinstance(X, Files):
        schema, source = opened(model, X)
        for parser in schema.parsers(source, model.row_bytes):
            yield watch.add(schema.read_features(parser))
    else:
        owner = "Classifier" if isinstance(model.task, Classification) else "Regressor"
        table = as_table(X, model.encoder.schema, owner=owner)
        yield table if isinstance(X, Table) else watch.add(table)
    watch.warn()


def names_targets(model: Model, X: Any, y: Any) -> bool:
    return isinstance(X, Files) and opened(model, X)[0].are_targets(y)


def labelled_rows(
    model: Model, X: Any, y: Any, weight: Any, read_y: ReadY, sampled: bool = False
) -> Iterator[Rows]:
    """Rows to score, a piece at a time. With `sampled`, one piece, within any limit on memory."""
    watch = DriftWatch(model.encoder)
    if names_targets(model, X, y):
        schema, source = opened(model, X)
        every_row = schema.rows(source, model.row_bytes, weight)
        for rows in [schema.sampled_rows(source)] if sampled else every_row:
            watch.add(rows.table)
            yield rows
    else:
        table = Table.concatenated(list(tables(model, X)))
        table = watch.add(table) if isinstance(X, Table) else table
        yield Rows.checked(table, y if isinstance(y, Targets) else read_y(y, "y"), weight)
    watch.warn()
