"""Export of the encoder as C statements that fill the feature array `f`.

Each type of block has its own export function.
"""

from collections.abc import Iterator, Sequence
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
from tightknit.export.c.source import CSource, encoded, number
from tightknit.export.spellings import missing_words, refuse_many_zones, refuse_text, spelled_places
from tightknit.tables.clocks import DAY, Zone
from tightknit.tables.notation.numbers import parse_numbers
from tightknit.tables.origin import Origin

Lines = Iterator[str]


class Columns:
    """A builder of the C expressions that read the input columns.

    It also assigns each encoded feature its index in the C feature array `f`.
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
        for block in encoder.blocks:
            starts = (span.start for span in encoder.spans(type(block)))
            self._next = dict(zip(self._next, starts, strict=True))
            yield from _export(block, self)

    def take(self, kind: str, count: int = 1) -> int:
        """Reserve `count` elements of the C feature array `f`, and return the first one's index.

        `kind` names the part of the array: "direct" for features with no embedding, "curves" for
        the inputs of numeric embeddings, or "levels" for those of categorical embeddings.
        """
        self._next[kind] += count
        return self._next[kind] - count

    def put(self, kind: str, value: str) -> str:
        return f"f[{self.take(kind)}] = {value};"

    def put_row(self, table: np.ndarray, row: str) -> str:
        """Return a C statement that copies one row of `table` into the next unembedded features.

        `table` is written to the file as a constant array. `row` is a C expression for the row's
        index.
        """
        name, width = self.source.table("effects", table), table.shape[1]
        return f"$copy_row({name}, {row}, {width}, f + {self.take('direct', width)});"

    def level(self, column: int, vocabulary: Vocabulary) -> str:
        """Return a C expression for a category's row in the shared embedding table.

        Each call reserves the table's next rows for this column: one per category, and one for
        unknown categories.
        """
        self._first_level += len(vocabulary) + 1
        return f"{self._first_level - len(vocabulary) - 1} + {self.place(column, vocabulary)}"

    def number(self, column: int) -> str:
        """Return a C expression for a numeric column's value, or NaN at a missing-value code."""
        cell, is_number = f"x[{self.slots[column]}]", self.schema.kinds[column] == "number"
        words = missing_words(self._origin, self._names[column]) * is_number
        marks = np.array([parse_numbers([word], "point")[0] for word in words])
        marks = np.unique(np.r_[marks, marks.astype(np.float32)])
        tests = " || ".join(f"{cell} == {number(mark)}" for mark in marks[np.isfinite(marks)])
        return f"({tests} ? NAN : {cell})" if tests else cell

    def local_time(self, column: int, zone: Zone | None) -> str:
        refuse_many_zones(self.schema, column, zone)
        if not zone:
            return self.number(column)
        changes, offsets = (self.source.table("zone", v) for v in (zone.changes, zone.offsets))
        era = f"$count_up_to({changes}, {len(zone.changes)}, {self.number(column)})"
        return f"{self.number(column)} + {offsets}[{era}]"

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
    yield f"for (long i = 0; i < {len(columns.slots)}; i++) f[i] = x[i];"


@_export.register
def _numbers(block: Numbers, columns: Columns, values: Sequence[str] = ()) -> Lines:
    values = values or list(map(columns.number, columns.schema.numeric))
    yield from _scaled(block, columns, values)
    for j in block.knots:
        yield columns.put("curves", columns.position(values[j], block, j, columns.n_knots))


def _scaled(block: Numbers | SparseNumbers, columns: Columns, values: Sequence[str]) -> Lines:
    for value, *scaling in zip(values, block.centres, block.factors, strict=True):
        arguments = ", ".join([value, *map(number, [*scaling, block.knee])])
        yield columns.put("direct", f"$scaled({arguments})")


@_export.register
def _sparse_numbers(block: SparseNumbers, columns: Columns) -> Lines:
    centres, factors = (columns.source.table("scaling", v) for v in (block.centres, block.factors))
    value = f"$scaled(x[i], {centres}[i], {factors}[i], {number(block.knee)})"
    columns.take("direct", len(block.factors))
    yield f"for (long i = 0; i < {len(block.factors)}; i++) f[i] = {value};"
    for j in block.numbers.knots if block.numbers else ():
        assert block.numbers
        yield f"t = {columns.position(columns.number(block.filled[j]), block.numbers, j, N_KNOTS)};"
        first = columns.take("direct", N_KNOTS)
        yield f"for (long i = 0; i < {N_KNOTS}; i++) f[{first} + i] = fmax(0, 1 - fabs(t - i));"


@_export.register
def _cycles(block: Cycles, columns: Columns) -> Lines:
    waves = [
        f"floor($wave($modulo({columns.number(i)} / {period}, 1) + {shift}) * {WAVE_STEPS} + 0.5)"
        for shift in (0, 0.25)
        for i, period in zip(block.columns, block.periods, strict=True)
    ]
    return _numbers(block.waves, columns, [f"{wave} / {WAVE_STEPS}" for wave in waves])


@_export.register
def _calendar(block: Calendar, columns: Columns) -> Lines:
    for i, line in block.timelines.items():
        held = f"$clip({columns.number(i)}, {number(line.first)}, {number(line.last)})"
        yield from _numbers(line.trend, columns, [held])
        yield f"t = {columns.local_time(i, line.zone)};"
        turns = [f"$modulo(t / {number(period)}, 1)" for period in line.periods]
        for wave in (f"$wave({each} + {shift})" for shift in (0, 0.25) for each in turns):
            yield columns.put("direct", f"isnan(t) ? 0 : {WAVE_HEIGHT} * {wave}")
        for weekday in line.weekdays:
            yield columns.put("direct", f"$modulo(floor(t / {DAY}), 7) == {weekday}")
        if line.has_hours:
            yield columns.put("curves", f"isnan(t) ? 0 : {turns[0]} * {columns.n_knots - 1}")


@_export.register
def _holidays(block: Holidays, columns: Columns) -> Lines:
    for effects in block.effects:
        keys = columns.source.table("days", day_keys()[effects.way], "short")
        yield f"t = {columns.local_time(effects.column, effects.zone)};"
        day = f"(long)$clip($modulo(floor(t / {DAY}), {CYCLE_DAYS}), 0, {CYCLE_DAYS - 1})"
        yield columns.put_row(effects.values, f"isfinite(t) ? {keys}[{day}] : {N_KEYS}")


@_export.register
def _combinations(block: Combinations, columns: Columns) -> Lines:
    for i in sorted({i for each in block.combinations for i in each.columns}):
        code = f"({columns.place(i, known := block.vocabularies[i])} + 1) % {len(known) + 1}"
        yield f"long long term{i} = {code} * {multiplier(i)}LL;"
    for each in block.combinations:
        key = " + ".join(f"term{i}" for i in each.columns)
        keys = f"{columns.source.table('keys', each.keys, 'long long')}, {len(each.keys)}"
        yield columns.put_row(each.values - each.centres, f"$find({key}, {keys})")


@_export.register
def _missing_flags(block: MissingFlags, columns: Columns) -> Lines:
    return (columns.put("direct", f"isnan({columns.number(i)}) ? 1 : 0") for i in block.columns)


@_export.register
def _one_hot(block: OneHot, columns: Columns) -> Lines:
    for i, known in block.vocabularies.items():
        yield f"t = {columns.place(i, known)};"
        first = columns.take("direct", len(known))
        yield f"for (long i = 0; i < {len(known)}; i++) f[{first} + i] = t == i;"


@_export.register
def _levels(block: Levels, columns: Columns) -> Lines:
    return (columns.put("levels", columns.level(*pair)) for pair in block.vocabularies.items())


@_export.register
def _target_encoding(block: TargetEncoding, columns: Columns) -> Lines:
    for i, known in block.vocabularies.items():
        if not (index := block.code_indexes.get(i)):
            yield columns.put_row(block.values[i], columns.place(i, known))
            continue
        yield f"t = {columns.number(i)};"
        key = f"t == floor(t) && fabs(t) < {NO_CODE}.0 ? (long long)t : {NO_CODE}LL"
        keys = f"{columns.source.table('keys', index.keys, 'long long')}, {len(index.keys)}"
        yield columns.put_row(block.values[i][index.places], f"$find({key}, {keys})")
