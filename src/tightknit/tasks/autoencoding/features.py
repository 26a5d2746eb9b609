"""From a table to its variables, and from those to the arrays that an autoencoder works on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.encoder import Encoder
from tightknit.runtime.caching import cached_property
from tightknit.runtime.stored_names import stored
from tightknit.tables.clocks import DAY, Zone
from tightknit.tables.table import Categories, Column, Schema, Table, is_missing
from tightknit.tasks.autoencoding.variables import LabelVariable, NumberVariable, Variable

Key = tuple[int, str]  # a column's position, and which aspect of it a variable is
VALUE = "value"  # the aspect that is the cell itself

_N_TOPICS = 4
_WEEKDAYS = "Fri", "Mon", "Sat", "Sun", "Thu", "Tue", "Wed"
_WEEKDAY_CODES = np.array([4, 0, 2, 3, 1, 5, 6, -1], np.int32)  # from 1 January 1970, a Thursday
_LABEL_SIZE = 2.0  # of a one-hot input
_LEAST_VARIANCE, _LEAST_VARIANCE_OF_A_LABEL = 1e-3, 0.05


class Cells(NamedTuple):
    """Some rows of a table, encoded."""

    inputs: NDArray[np.float32]  # the variables' inputs, and then a flag for each column's gaps
    values: list[NDArray[Any]]  # for each variable, its numbers or its labels' places
    gaps: NDArray[np.bool_]  # (rows, columns)

    def take(self, rows: Any) -> "Cells":
        return Cells(self.inputs[rows], [each[rows] for each in self.values], self.gaps[rows])


@stored("autoencoder_features", "schema keys variables zones topics")
@dataclass(frozen=True)
class Features:
    """The variables of a table's columns.

    A column is its own variable. A date adds its weekday and its time of day, and text adds its
    length and its main topics. All but a date itself are *judged*: they can make a row odd. Later
    rows always have new dates, so those cannot.
    """

    schema: Schema
    keys: tuple[Key, ...] = ()
    variables: tuple[Variable, ...] = ()
    zones: Mapping[int, Zone | None] = field(default_factory=dict)
    topics: Encoder | None = None

    @classmethod
    def fit(cls, table: Table, topics: Encoder | None) -> "Features":
        zones = {i: Zone.fit(table.number_column(i), clock) for i, clock in table.clocks.items()}
        blank, found = cls(table.schema, zones=zones, topics=topics), dict[Key, Variable]()
        for key, column in blank._aspects(table):
            variable: Variable | None
            if isinstance(column, Categories):
                variable = LabelVariable.fit(column)
            else:
                variable = NumberVariable.fit(column, not blank._is_judged(key))
            if variable:
                found[key] = variable
        return replace(blank, keys=tuple(found), variables=tuple(found.values()))

    @property
    def n_columns(self) -> int:
        return len(self.schema.kinds)

    @cached_property
    def value_variables(self) -> dict[int, int]:
        """The index of each column's own variable. A column that had no value has none."""
        return {column: v for v, (column, aspect) in enumerate(self.keys) if aspect == VALUE}

    @cached_property
    def judged(self) -> list[int]:
        return [v for v, key in enumerate(self.keys) if self._is_judged(key)]

    @property
    def share_of_labels(self) -> float:
        """The share of the judged variables that are categories."""
        return float(np.mean([isinstance(self.variables[v], LabelVariable) for v in self.judged]))

    # The networks' inputs

    @cached_property
    def input_columns(self) -> NDArray[np.intp]:
        """The column that each input stands for."""
        columns = np.repeat([column for column, _ in self.keys], self._input_widths)
        return np.concatenate([columns, np.arange(self.n_columns)])

    @cached_property
    def hidden_inputs(self) -> NDArray[np.float32]:
        """The inputs of a row that has only gaps."""
        return np.repeat(np.array([0, 1], np.float32), [sum(self._input_widths), self.n_columns])

    @cached_property
    def judged_inputs(self) -> NDArray[np.intp] | slice:
        if len(self.judged) == len(self.keys):
            return slice(None)
        are_judged = np.repeat(list(map(self._is_judged, self.keys)), self._input_widths)
        return np.flatnonzero(np.pad(are_judged, (0, self.n_columns), constant_values=True))

    def encode(self, table: Table) -> Cells:
        aspects, values, start = dict(self._aspects(table)), list[NDArray[Any]](), 0
        gaps = np.array([is_missing(column) for _, column in table.columns()]).T
        # Each variable fills whole rows of the transpose, which is quicker.
        inputs = np.zeros((len(self.input_columns), len(table)), np.float32)
        for key, variable, width in zip(self.keys, self.variables, self._input_widths, strict=True):
            column: Any = aspects[key]
            if isinstance(variable, LabelVariable):
                values.append(places := variable.places(column))
                inputs[start + places[places >= 0], np.flatnonzero(places >= 0)] = _LABEL_SIZE
            else:
                values.append(column)
                inputs[start], inputs[start + 1] = variable.inputs(column)
                inputs[start : start + width, np.isnan(column)] = 0
            start += width
        inputs[start:] = gaps.T
        return Cells(np.ascontiguousarray(inputs.T), values, gaps)

    def masked(self, inputs: NDArray[np.float32], hidden: NDArray[np.bool_]) -> NDArray[np.float32]:
        """Return the inputs with gaps in the cells that `hidden`, of (rows, columns), marks."""
        return np.where(hidden[:, self.input_columns], self.hidden_inputs, inputs)

    # The imputers' outputs

    @cached_property
    def output_spans(self) -> list[slice]:
        """Each variable's outputs: a standardised number, or the chance of each label."""
        stops = np.cumsum(widths := [variable.width for variable in self.variables])
        return list(map(slice, (stops - widths).tolist(), stops.tolist()))

    @cached_property
    def output_columns(self) -> NDArray[np.intp]:
        return np.repeat([column for column, _ in self.keys], [v.width for v in self.variables])

    @cached_property
    def mean_outputs(self) -> Floats:
        return np.hstack([getattr(variable, "shares", 0.0) for variable in self.variables])

    def targets(self, cells: Cells) -> NDArray[np.float32]:
        """Return the outputs that would be exact, with NaN for the gaps."""
        pieces = (
            _one_hot(values, v.width) if isinstance(v, LabelVariable) else v.standardised(values)
            for v, values in zip(self.variables, cells.values, strict=True)
        )
        return np.column_stack([piece.astype(np.float32) for piece in pieces])

    # What rows are judged by

    @cached_property
    def least_variances(self) -> Floats:
        """For each coordinate, the variance below which its changes are taken as noise."""
        judged = [self.variables[v] for v in self.judged]
        return np.repeat(list(map(_least_variance, judged)), [v.width for v in judged])

    def coordinates(self, cells: Cells, guesses: NDArray[Any]) -> Floats:
        """Return the rows as points: the judged numbers, scaled, and the labels as one-hot.

        `guesses` are an imputer's outputs for the rows that have gaps, which fill them.
        """
        points, start = np.empty((len(self.least_variances), len(cells.gaps))), 0
        has_gaps = cells.gaps.any(axis=1)
        for v in self.judged:
            variable, values = self.variables[v], cells.values[v]
            if (is_gap := cells.gaps[:, self.keys[v][0]]).any():
                outputs, values = guesses[is_gap[has_gaps], self.output_spans[v]], values.copy()
                is_number = isinstance(variable, NumberVariable)
                values[is_gap] = variable.decoded(outputs) if is_number else outputs.argmax(axis=1)  # type: ignore[call-arg]
            if isinstance(variable, NumberVariable):
                points[start] = variable.robustly_scaled(values)
            else:
                points[start : start + variable.width] = (
                    np.arange(variable.width)[:, None] == values
                )
            start += variable.width
        return points.T

    def rarities(self, cells: Cells) -> tuple[Floats, Floats]:
        """Return each cell's rarity in its own column, and what being out of range adds to that.

        Both are (rows, columns), and 0 for a gap.
        """
        inside, outside = np.zeros((2, self.n_columns, len(cells.gaps)))
        for v in self.judged:
            variable, values, column = self.variables[v], cells.values[v], self.keys[v][0]
            if isinstance(variable, LabelVariable):
                inside[column] += variable.rarities[values]
            else:
                inside[column] += variable.rarity(values)
                is_out = (values < variable.knots[0]) | (values > variable.knots[-1])
                outside[column, is_out] += variable.rarity_outside(values[is_out])
        return np.where(cells.gaps, 0, inside.T), outside.T

    def is_sound(self) -> bool:
        blocks = self.topics.blocks if self.topics else ()
        columns = {column for column, _ in self.keys}
        is_placed = len(self.keys) == len(self.variables) and columns <= set(range(self.n_columns))
        is_placed &= all(block.is_sound(self.schema) for block in blocks)
        return is_placed and all(variable.is_sound() for variable in self.variables)

    @cached_property
    def _input_widths(self) -> list[int]:
        return [v.width if isinstance(v, LabelVariable) else 2 for v in self.variables]

    def _is_judged(self, key: Key) -> bool:
        return (self.schema.kinds[key[0]], key[1]) != ("date", VALUE)

    def _aspects(self, table: Table) -> Iterator[tuple[Key, Column]]:
        topics = self.topics.transform(table, np.dtype(np.float64)) if self.topics else None
        for i, (kind, column) in enumerate(table.columns()):
            is_labelled = isinstance(column, Categories)
            yield (i, VALUE), column if is_labelled else np.ascontiguousarray(column, np.float64)
            if kind == "date":
                days, seconds = np.divmod(table.local_times(i, self.zones.get(i)), DAY)
                weekdays = _WEEKDAY_CODES[np.nan_to_num(days % 7, nan=7).astype(np.intp)]
                yield (i, "weekday"), Categories(weekdays, _WEEKDAYS)
                yield (i, "time of day"), seconds / DAY
            elif kind == "text" and isinstance(column, Categories):
                yield (i, "length"), np.log1p([*map(len, column.labels), np.nan])[column.codes]
                if self.topics and topics is not None:
                    for k, j in enumerate(np.flatnonzero(self.topics.sources == i)[:_N_TOPICS]):
                        yield (i, f"topic {k}"), np.where(column.codes < 0, np.nan, topics[:, j])


def _one_hot(places: NDArray[np.intp], width: int) -> NDArray[np.float32]:
    ones = (places[:, None] == np.arange(width)).astype(np.float32)
    ones[places < 0] = np.nan
    return ones


def _least_variance(variable: Variable) -> float:
    if isinstance(variable, LabelVariable):
        return _LEAST_VARIANCE_OF_A_LABEL
    if len(variable.knots) == 2:  # Two values are labels, whatever their type.
        return (
            _LEAST_VARIANCE_OF_A_LABEL
            * float(np.ptp(variable.robustly_scaled(variable.knots))) ** 2
        )
    # If most rows hold one value, such as 0, the central rows may all hold it. The rest are not
    # therefore absurd.
    return _LEAST_VARIANCE + (variable.tied**2 * variable.deviation / variable.spread) ** 2 / 2
