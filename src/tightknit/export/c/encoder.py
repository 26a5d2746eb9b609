"""Export of the encoder as C statements that add each feature to the first layers in `p`.

No feature is stored, so the stack does not grow with the table's width. Each type of block has its
own export function, whose statements share no variables. Numbers are finite, and `$GAP` is missing.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import singledispatch

import numpy as np

from tightknit.encoding.block import Block
from tightknit.encoding.categories import Levels, OneHot, Vocabulary
from tightknit.encoding.dates.calendar import WAVE_HEIGHT, Calendar
from tightknit.encoding.dates.cycles import WAVE_STEPS, Cycles
from tightknit.encoding.dates.holidays import CYCLE_DAYS, N_KEYS, Holidays, day_keys
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import MissingFlags, Numbers, Unscaled
from tightknit.encoding.sparse import N_KNOTS, SparseNumbers
from tightknit.encoding.target_encoding.categories import TargetEncoding
from tightknit.encoding.target_encoding.codes import NO_CODE
from tightknit.encoding.target_encoding.combinations import Combinations, multiplier
from tightknit.export.c.source import CSource, compound, encoded, number
from tightknit.export.spellings import missing_words, refuse_many_zones, refuse_text, spelled_places
from tightknit.tables.clocks import DAY, Zone
from tightknit.tables.notation.numbers import parse_numbers
from tightknit.tables.origin import Origin

Lines = Iterator[str]


class Columns:
    """A builder of the C expressions that read the input columns.

    It also assigns each encoded feature its index among the features of its kind.
    """

    def __init__(
        self, source: CSource, encoder: Encoder, origin: Origin, slots: Sequence[int]
    ) -> None:
        """Start the export. `slots` has each column's index in the C caller's input arrays."""
        self.source, self.schema, self.n_knots = source, encoder.schema, encoder.n_knots
        self.slots, self._origin, self._names = slots, origin, list(encoder.schema.by_name())
        self._next = {"direct": 0, "curves": 0, "levels": 0}
        self._first_level = 0

    def statements(self, encoder: Encoder) -> Lines:
        refuse_text(self.schema, "a C file")
        firsts = 0, encoder.n_direct, encoder.n_direct + encoder.embeddings(1, 1).n_curves
        for block in encoder.blocks:
            parts = zip(self._next, encoder.spans(type(block)), firsts, strict=True)
            self._next = {kind: span.start - first for kind, span, first in parts}
            yield from _export(block, self)

    def take(self, kind: str, count: int = 1) -> int:
        """Reserve `count` features, and return the first one's index among those of its kind.

        `kind` is "direct" for features with no embedding, "curves" for the inputs of numeric
        embeddings, or "levels" for those of categorical embeddings.
        """
        self._next[kind] += count
        return self._next[kind] - count

    def put(self, value: str) -> str:
        """Return a C statement that gives `value` to the next feature that has no embedding."""
        return f"$direct(p, {self.take('direct')}, {value});"

    def put_curve(self, position: str) -> str:
        return f"$curve(p, {self.take('curves')}, {position}, {self.n_knots});"

    def put_row(self, table: np.ndarray, row: str) -> str:
        """Return a C statement that gives one row of `table` to the next unembedded features.

        `table` is written to the file as a constant array. `row` is a C expression for the row's
        index.
        """
        name, width = self.source.table("effects", table), table.shape[1]
        return f"$direct_row(p, {self.take('direct', width)}, {name}, {row}, {width});"

    def level(self, column: int, vocabulary: Vocabulary) -> str:
        """Return a C expression for a category's row in the shared embedding table.

        Each call reserves the table's next rows for this column: one per category, and one for
        unknown categories.
        """
        self._first_level += len(vocabulary) + 1
        return f"{self._first_level - len(vocabulary) - 1} + {self.place(column, vocabulary)}"

    def number(self, column: int) -> str:
        """Return a C expression for a numeric column's value, or `$GAP` if it is missing."""
        cell = f"$number(x + {self.slots[column]})"
        is_number = self.schema.kinds[column] == "number"
        words = missing_words(self._origin, self._names[column]) * is_number
        marks = np.array([parse_numbers([word], "point")[0] for word in words])
        marks = np.unique(np.r_[marks, marks.astype(np.float32)])
        if not len(marks := marks[np.isfinite(marks)]):
            return cell
        return f"$unless({cell}, {self.source.table('missing', marks)}, {len(marks)})"

    def local_time(self, column: int, zone: Zone | None) -> str:
        refuse_many_zones(self.schema, column, zone)
        if not zone:
            return self.number(column)
        changes, offsets = (self.source.table("zone", v) for v in (zone.changes, zone.offsets))
        return f"$local_time({self.number(column)}, {changes}, {len(zone.changes)}, {offsets})"

    def place(self, column: int, vocabulary: Vocabulary) -> str:
        """Return a C expression for a category's index, or `len(vocabulary)` if it is unknown."""
        spelled = spelled_places(self._origin, self._names[column], vocabulary)
        labels = sorted((label for label in spelled if "\0" not in label), key=encoded)
        places = self.source.table("places", [spelled[label] for label in labels], "long")
        known = f"{self.source.strings('labels', labels)}, {places}, {len(labels)}"
        return f"$place(labels[{self.slots[column]}], {known}, {len(vocabulary)})"

    def position(self, value: str, block: Numbers, j: int, n_knots: int) -> str:
        """Return a C expression for the fractional knot index of `value` in a numeric embedding.

        `value` is a C expression, and `j` is the column's index within `block`.
        """
        knots = f"{self.source.table('knots', block.knots[j])}, {len(block.knots[j])}"
        return f"$position({value}, {number(block.centres[j])}, {knots}, {n_knots - 1})"


@singledispatch
def _export(block: Block, columns: Columns) -> Lines:
    raise ValueError(f"The model's inputs of type {type(block).__name__} have no form in C.")


@_export.register
def _unscaled(block: Unscaled, columns: Columns) -> Lines:
    yield f"for (long i = 0; i < {len(columns.slots)}; i++) $direct(p, i, x[i]);"


@_export.register
def _numbers(block: Numbers, columns: Columns, values: Sequence[str] = ()) -> Lines:
    values = values or list(map(columns.number, columns.schema.numeric))
    yield from _scaled(block, columns, values)
    for j in block.knots:
        yield columns.put_curve(columns.position(values[j], block, j, columns.n_knots))


def _scaled(block: Numbers | SparseNumbers, columns: Columns, values: Sequence[str]) -> Lines:
    for value, *scaling in zip(values, block.centres, block.factors, strict=True):
        arguments = ", ".join([value, *map(number, [*scaling, block.knee])])
        yield columns.put(f"$scaled({arguments})")


@_export.register
def _sparse_numbers(block: SparseNumbers, columns: Columns) -> Lines:
    centres, factors = (columns.source.table("scaling", v) for v in (block.centres, block.factors))
    value = f"$scaled($number(x + i), {centres}[i], {factors}[i], {number(block.knee)})"
    columns.take("direct", len(block.factors))
    yield f"for (long i = 0; i < {len(block.factors)}; i++) $direct(p, i, {value});"
    for j in block.numbers.knots if block.numbers else ():
        assert block.numbers
        position = columns.position(columns.number(block.filled[j]), block.numbers, j, N_KNOTS)
        share = f"$direct(p, {columns.take('direct', N_KNOTS)} + i, fmax(0, 1 - fabs(t - i)));"
        yield _given(position, [f"for (long i = 0; i < {N_KNOTS}; i++) {share}"])


def _given(value: str, lines: Iterable[str]) -> str:
    """Return a compound statement that runs the lines with the C variable `t` set to `value`."""
    return compound([f"double t = {value};", *lines])


@_export.register
def _cycles(block: Cycles, columns: Columns) -> Lines:
    waves = [
        f"$rounded_wave({columns.number(i)}, {number(period)}, {shift}, {WAVE_STEPS})"
        for shift in (0, 0.25)
        for i, period in zip(block.columns, block.periods, strict=True)
    ]
    return _numbers(block.waves, columns, waves)


@_export.register
def _calendar(block: Calendar, columns: Columns) -> Lines:
    for i, line in block.timelines.items():
        held = f"$is_gap(t) ? t : $clip(t, {number(line.first)}, {number(line.last)})"
        yield _given(columns.number(i), _numbers(line.trend, columns, [held]))
        local_time = columns.local_time(i, line.zone)
        waves = (f"$wave(t, {number(p)}, {shift})" for shift in (0, 0.25) for p in line.periods)
        values = [f"{WAVE_HEIGHT} * {wave}" for wave in waves]
        values += [f"$day(t, 7) == {weekday}" for weekday in line.weekdays]
        lines = [columns.put(f"$is_gap(t) ? 0 : {value}") for value in values]
        if line.has_hours:
            hours = f"$modulo(t, {DAY}) / {DAY} * {columns.n_knots - 1}"
            lines.append(columns.put_curve(f"$is_gap(t) ? 0 : {hours}"))
        if lines:
            yield _given(local_time, lines)


@_export.register
def _holidays(block: Holidays, columns: Columns) -> Lines:
    for effects in block.effects:
        keys = columns.source.table("days", day_keys()[effects.way], "short")
        row = f"$is_gap(t) ? {N_KEYS} : {keys}[$day(t, {CYCLE_DAYS})]"
        local_time = columns.local_time(effects.column, effects.zone)
        yield _given(local_time, [columns.put_row(effects.values, row)])


@_export.register
def _combinations(block: Combinations, columns: Columns) -> Lines:
    lines = []
    for i in sorted({i for each in block.combinations for i in each.columns}):
        code = f"({columns.place(i, known := block.vocabularies[i])} + 1) % {len(known) + 1}"
        lines.append(f"long long term{i} = {code} * {multiplier(i)}LL;")
    for each in block.combinations:
        key = " + ".join(f"term{i}" for i in each.columns)
        keys = f"{columns.source.table('keys', each.keys, 'long long')}, {len(each.keys)}"
        lines.append(columns.put_row(each.values - each.centres, f"$find({key}, {keys})"))
    yield compound(lines)


@_export.register
def _missing_flags(block: MissingFlags, columns: Columns) -> Lines:
    return (columns.put(f"$is_gap({columns.number(i)})") for i in block.columns)


@_export.register
def _one_hot(block: OneHot, columns: Columns) -> Lines:
    for i, known in block.vocabularies.items():
        first = columns.take("direct", len(known))
        yield f"$one_hot(p, {first}, {columns.place(i, known)}, {len(known)});"


@_export.register
def _levels(block: Levels, columns: Columns) -> Lines:
    for i, known in block.vocabularies.items():
        yield f"$level(p, {columns.take('levels')}, {columns.level(i, known)});"


@_export.register
def _target_encoding(block: TargetEncoding, columns: Columns) -> Lines:
    for i, known in block.vocabularies.items():
        if not (index := block.code_indexes.get(i)):
            yield columns.put_row(block.values[i], columns.place(i, known))
            continue
        key = f"t == floor(t) && fabs(t) < {NO_CODE}.0 ? (long long)t : {NO_CODE}LL"
        keys = f"{columns.source.table('keys', index.keys, 'long long')}, {len(index.keys)}"
        row = columns.put_row(block.values[i][index.places], f"$find({key}, {keys})")
        yield _given(columns.number(i), [row])
