"""Reading the arguments of `fit` as training rows and validation rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tightknit.files.options import Files, InFiles, rules_of
from tightknit.inputs.pooling import pooled
from tightknit.inputs.reader import InputReader, column_of
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.tables.arrays import check_shape
from tightknit.tables.hashing import Hashes, text_hashes
from tightknit.tables.identifiers import identifier_hashes, left_out_identifiers
from tightknit.tables.kinds import label_of
from tightknit.tables.origin import Notes, Origin
from tightknit.tables.reading.training_table import training_table
from tightknit.tables.rows import Rows
from tightknit.tables.rules import IGNORE, Rules, each
from tightknit.tables.table import is_sorted_by_class
from tightknit.tables.targets import column_kind, read_targets, target_names

if TYPE_CHECKING:
    from tightknit.files.schema import InputSchema


class FitArguments(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any = None
    X_val: Any = None
    y_val: Any = None
    sample_weight_val: Any = None
    groups: Any = None


class TrainingData(NamedTuple):
    """The arguments of `fit` once read.

    They are the training rows, the record of how their table was parsed, and any validation rows.
    """

    rows: Rows
    origin: Origin  # how the table was written
    validation: Rows | None = None
    group_column: str | None = None  # the column that holds the groups, and so is no feature


class TrainingReader(NamedTuple):
    """Reads the arguments of `fit` into training and validation rows.

    The columns' types are inferred, unless `schema` gives those of an already fitted model.
    """

    reader: InputReader
    ranks: Ranks = ALONE
    schema: "InputSchema | None" = None
    more_to_come: bool = False  # these rows are only the first, as in `partial_fit`
    make_parser: Callable[..., Any] | None = None  # see `training_table`

    def read(self, given: FitArguments) -> TrainingData:
        X, X_val, needs_y = given.X, given.X_val, self.reader.target_type != "none"
        if given.sample_weight_val is not None and X_val is None:
            raise ValueError("sample_weight_val needs X_val.")
        if needs_y and (X_val is None) != (given.y_val is None) and not isinstance(X_val, Files):
            raise ValueError("X_val and y_val go together; give both or neither.")
        self.ranks.require_same({"X": isinstance(X, InFiles), "X_val": type(X_val).__name__})
        data, schema = self._in_files(given) if isinstance(X, InFiles) else self._in_memory(given)
        return data if X_val is None else self.with_validation(data, given, schema)

    def with_validation(
        self, data: TrainingData, given: FitArguments, schema: "InputSchema | None" = None
    ) -> TrainingData:
        """Read X_val and y_val, and return `data` with them as its validation set.

        Unless validation weights are given, they come from the column that holds the training
        weights, if X_val has it.
        """
        from tightknit.files.schema import InputSchema, RowReader
        from tightknit.tables.sources.frames import has_column

        X, X_val, weight, reader = given.X, given.X_val, given.sample_weight_val, self.reader
        # Columns that the task reads itself keep their spelling.
        kind = "category" if reader.target_type == "columns" else column_kind(data.rows.y.values)
        kinds = dict.fromkeys(data.rows.y.names, kind)
        schema = schema or replace(InputSchema.of(data.rows.table, data.origin), targets=kinds)
        if not isinstance(X_val, Files):
            table = schema.read(X_val, reader.rules, owner=reader.owner)
            if weight is None and _is_name(name := given.sample_weight) and has_column(X_val, name):
                weight = name
            rows = reader.paired(X_val, table, given.y_val, weight, name="y_val")
            return data._replace(validation=replace(pooled(rows, self.ranks), unsampled=None))
        if not (given.y_val is None or schema.are_targets(given.y_val)):
            raise ValueError("When X_val is Files, it holds y_val too. Leave y_val out.")
        if isinstance(X, Files):  # Its rules hold for X_val too.
            reader = reader._replace(rules=reader.rules + rules_of(X))
        named = X_val.weight, given.sample_weight, X.weight if isinstance(X, Files) else None
        roles = RowReader(next(filter(_is_name, named), None), may_lack_weight=True)
        if weight is not None:
            roles = RowReader(_with_roles(X_val, weight, None).weight)
        rows = schema.sampled_rows(reader.source(X_val), Notes(), self.ranks, roles)
        return data._replace(validation=self._checked(rows, "y_val"))

    def _in_memory(self, given: FitArguments) -> tuple[TrainingData, "InputSchema | None"]:
        (X, y, weight, *_, groups), reader, ranks = given, self.reader, self.ranks
        if self.schema:
            table = self.schema.read(X, reader.rules, owner=reader.owner)
            origin = self.schema.origin
            check_shape((len(table), 1))
        else:
            only_in_y = set(target_names(y)).difference(map(str, getattr(X, "columns", ())))
            roles = Rules(tuple((name, IGNORE) for name in (weight, groups) if _is_name(name)))
            rules = reader.rules.without(only_in_y) + roles
            is_sorted = partial(self._is_sorted_by_class, y)
            ways = self.more_to_come, self.make_parser, is_sorted
            table, origin = training_table(X, rules, ranks, *ways)
        rows = reader.paired(X, table, y, weight, groups)
        if ranks.size > 1 and groups is not None:  # A group must be the same one on every rank.
            hashes = text_hashes(map(label_of, np.asarray(column_of(X, groups))))
            rows = replace(rows, groups=hashes[rows.places.numbers])
        if groups is None:
            found = _identifiers(X, left_out_identifiers(origin.left_out), ranks)
            rows = replace(rows, identifiers={k: v[rows.places.numbers] for k, v in found.items()})
        rows = pooled(rows, ranks, has_classes=reader.target_type == "labels")
        group_column = groups if _is_name(groups) else None
        return TrainingData(rows, origin, group_column=group_column), self.schema

    def _is_sorted_by_class(self, y: Any) -> bool:
        if self.reader.target_type != "labels":
            return False
        return all(self.ranks.gathered(is_sorted_by_class(read_targets(y).values[:, 0])))

    def _in_files(self, given: FitArguments) -> tuple[TrainingData, "InputSchema"]:
        from tightknit.files.survey import Survey

        # The command line gives a survey, which it has made already to find the task.
        survey = X = _with_roles(given.X, given.sample_weight, given.groups)
        if isinstance(X, Files):
            source, targets = self.reader.source(X), self._target_columns(given.y)
            survey = Survey(source, targets, self.reader.target_type, self.ranks, self.schema)
        rows = survey.rows.changed(self._checked)
        return TrainingData(rows, survey.schema.origin, group_column=survey.group), survey.schema

    def _target_columns(self, y: Any) -> list[str]:
        if self.schema:
            targets = tuple(self.schema.targets)
            if y is not None and not self.schema.are_targets(y):
                raise ValueError(f"With Files, y names the model's targets: {targets}.")
            return list(targets)
        names = y if isinstance(y, list | tuple) else [y]
        if self.reader.target_type != "none" and not all(map(_is_name, names)):
            raise ValueError(
                "With Files, y is the name of the column to predict, or a list of them."
            )
        return each(y)

    def _checked(self, rows: Rows, name: str = "y") -> Rows:
        with rows.places.cited():
            return replace(rows, y=self.reader.read_y(rows.y, name)).without_absent()


def _identifiers(X: Any, names: list[str], ranks: Ranks) -> dict[str, Hashes]:
    """Return the hashed cells of those of the named columns of X in which some cell repeats."""
    found = {}
    for name in names:
        values = None
        # A column that is left out may be absent, or hold cells of any type.
        with suppress(TypeError, ValueError):
            values = column_of(X, name)
        if not all(ranks.gathered(values is not None)) or values is None:
            continue
        # An entity's rows may lie on different ranks, so no rank can rule repeats out.
        if ranks.size > 1 or len(set(values.tolist())) < len(values):
            found[name] = identifier_hashes(values)
    return found


def _is_name(given: Any) -> bool:
    return isinstance(given, str)


def _with_roles(files: Any, weight: Any, groups: Any) -> Any:
    """Return `files` with its weight and group columns set to the names that `fit` was given."""
    roles = {k: given for k, given in (("weight", weight), ("group", groups)) if given is not None}
    if not all(map(_is_name, roles.values())):
        raise ValueError(
            "With Files, name the columns, as in sample_weight='count' or groups='id'."
        )
    return replace(files, **roles) if roles else files
