"""From what `fit` is given, in memory or in files, to rows."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from tightknit.core.array_checks import CellError
from tightknit.models.origin import Origin
from tightknit.models.pooling import common_table, pooled
from tightknit.models.remainder import Remainder
from tightknit.models.rows import Rows
from tightknit.reading.examples import Examples
from tightknit.reading.files import Files, each
from tightknit.reading.source import Source
from tightknit.reading.survey import Survey
from tightknit.runtime.ranks import Ranks
from tightknit.tables.convert import as_table
from tightknit.tables.targets import Given


@dataclass
class Intake:
    """`rows` are all of them, or a sample beside a `remainder`."""

    owner: str  # the estimator's name
    read_y: Callable[[Any, str], Given]
    has_classes: bool
    ranks: Ranks
    rows: Rows = field(init=False)
    remainder: Remainder | None = None
    validation: Rows | None = None
    origin: Origin = field(default_factory=Origin)

    def take(self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any, groups: Any) -> None:
        if isinstance(X_val, Files) and not (isinstance(X, Files) and y_val is None):
            raise ValueError("X_val can be Files only when X is, and then it holds y_val too.")
        if (X_val is None) != (y_val is None) and not isinstance(X_val, Files):
            raise ValueError("X_val and y_val go together; give both or neither.")
        self.ranks.require_same({"X": isinstance(X, Files), "X_val": type(X_val).__name__})
        if isinstance(X, Files):
            survey = self._survey(X, y, sample_weight, groups)
            self.take_survey(survey, Source.of(X_val) if isinstance(X_val, Files) else None)
        else:
            table = common_table(X, self.ranks)
            self.rows = Rows.checked(table, self.read_y(y, "y"), sample_weight, groups)
            if self.ranks.size > 1:
                self.rows, self.remainder = pooled(self.rows, self.ranks, self.has_classes)
        if y_val is not None:
            self.validation = self._validation(X_val, y_val)
            if self.ranks.size > 1:
                self.validation, _ = pooled(self.validation, self.ranks, has_classes=False)

    def take_survey(self, survey: Survey, validation: Source | None) -> None:
        def pieces(extra: int) -> Iterator[Rows]:
            for examples in survey.further_examples(extra):
                if examples.weights is None or examples.weights.any():
                    yield self._rows(examples).without_absent()

        self.origin, self.rows = survey.needs.origin, self._rows(survey.examples)
        self.rows = replace(self.rows, own=survey.own).without_absent()
        if not survey.is_whole or self.ranks.size > 1:
            budget = None if survey.is_whole else survey.budget
            self.remainder = Remainder(self.ranks, survey.n_further, pieces, budget)
        if validation:
            X, y = survey.needs.sampled_examples(validation, self.ranks)
            survey.examples.refuse_new_classes(y, validation.name)
            self.validation = self._validation(X, y)

    def _survey(self, files: Files, y: Any, sample_weight: Any, groups: Any) -> Survey:
        if sample_weight is not None or groups is not None:
            raise ValueError("With Files, name the columns: Files(..., weight=..., group=...).")
        if not all(isinstance(name, str) for name in (y if isinstance(y, list | tuple) else [y])):
            raise ValueError(
                "With Files, y is the name of the column to predict, or a list of them."
            )
        task = "classification" if self.has_classes else "regression"
        survey = Survey(Source.of(files), each(y), task, self.ranks)
        for name, reason in survey.examples.left_out.items():
            warnings.warn(
                f"Column {name!r} is left out ({reason}). Name it in drop, or keep it with "
                "categorical or numeric.",
                stacklevel=4,
            )
        return survey

    def _rows(self, examples: Examples) -> Rows:
        places = examples.places
        if examples.weights is not None and not examples.weights.any():
            raise ValueError(f"Every weight in {places.source} is zero.")
        try:
            rows = Rows.checked(examples.X, self.read_y(examples.y, "y"), None, examples.groups)
        except CellError as error:
            raise ValueError(
                f"{places.source}, {places.place(error.row)}: {error.finding}"
            ) from None
        return replace(rows, numbers=places.lines, weights=examples.weights)

    def _validation(self, X: Any, y: Any) -> Rows:
        table = as_table(X, self.rows.table.schema, owner=self.owner)
        return Rows.checked(table, self.read_y(y, "y_val"))
