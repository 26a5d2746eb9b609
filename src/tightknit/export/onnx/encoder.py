"""Export of the encoder as an ONNX graph in float64. Each type of block has its own function."""

from functools import reduce, singledispatch
from itertools import zip_longest
from operator import add
from typing import Any, NamedTuple

import numpy as np

from tightknit.encoding.block import Block
from tightknit.encoding.categories import Levels, OneHot, Vocabulary
from tightknit.encoding.dates.calendar import WAVE_HEIGHT, Calendar
from tightknit.encoding.dates.cycles import WAVE_STEPS, Cycles
from tightknit.encoding.dates.holidays import CYCLE_DAYS, N_KEYS, Holidays, day_keys
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import REACH, MissingFlags, Numbers, Unscaled, gap_tables
from tightknit.encoding.sparse import N_KNOTS, SparseNumbers
from tightknit.encoding.target_encoding.categories import TargetEncoding
from tightknit.encoding.target_encoding.codes import NO_CODE, CodeIndex
from tightknit.encoding.target_encoding.combinations import Combinations, multiplier
from tightknit.export.onnx.graph import Graph, Tensor
from tightknit.export.spellings import missing_words, refuse_many_zones, refuse_text, spelled_places
from tightknit.tables.clocks import DAY, Zone
from tightknit.tables.notation.numbers import parse_numbers
from tightknit.tables.origin import Origin


class Encoded(NamedTuple):
    """The encoder's outputs in the ONNX graph, each of which is None if it has no columns.

    `direct` holds the features with no embedding, `curves` the fractional knot indices for the
    numeric embeddings, and `levels` the row indices for the categorical embeddings.
    """

    direct: Tensor | None = None
    curves: Tensor | None = None
    levels: Tensor | None = None  # as integers


class _Columns:
    """The table's columns, as inputs of the ONNX graph."""

    def __init__(self, graph: Graph, encoder: Encoder, origin: Origin) -> None:
        self.graph, self.n_knots, self._schema = graph, encoder.n_knots, encoder.schema
        self._origin, self._names = origin, list(encoder.schema.by_name())
        kinds, names = encoder.schema.kinds, encoder.schema.names
        if names is None and not encoder.schema.labelled:
            matrix = graph.input(graph.free_name("X"), encoder.input_dtype, len(kinds))
            self.numbers = self._with_gaps(matrix.astype(np.float64))
            return
        dtypes = dict.fromkeys(encoder.schema.labelled, object)
        shown = [(names and names[i]) or graph.free_name(f"x{i}") for i in range(len(kinds))]
        self.at = [graph.input(name, dtypes.get(i, float), 1) for i, name in enumerate(shown)]
        if encoder.schema.numeric:
            matrix = graph.side_by_side([self.at[i] for i in encoder.schema.numeric])
            self.numbers = self._with_gaps(matrix)

    def numbers_at(self, positions: tuple[int, ...]) -> Tensor:
        return self.numbers.take(np.searchsorted(self._schema.numeric, positions), 1)

    def local_times(self, column: int, zone: Zone | None) -> Tensor:
        seconds = self.numbers_at((column,))
        refuse_many_zones(self._schema, column, zone)
        if not (zone and len(zone.changes)):
            return seconds + zone.offsets if zone else seconds
        shifts = (seconds >= zone.changes).astype(np.float64) @ np.diff(zone.offsets)[:, None]
        return seconds + (shifts + zone.offsets[0])

    def places(self, column: int, vocabulary: Vocabulary) -> Tensor:
        """Return the index of each row's category, or `len(vocabulary)` if it is unknown."""
        places = spelled_places(self._origin, self._names[column], vocabulary)
        table = {"keys_strings": list(places), "values_int64s": list(places.values())}
        options = {"domain": "ai.onnx.ml", "default_int64": len(vocabulary), **table}
        return self.at[column].op("LabelEncoder", dtype=np.int64, **options)

    def code_places(self, column: int, index: CodeIndex) -> Tensor:
        """Return the index of each row's integer code, or the number of codes if it is unknown."""
        numbers = self.numbers_at((column,)).where_nan(NO_CODE).op("Clip", -NO_CODE, NO_CODE)
        is_whole = (numbers <= numbers.op("Floor")).astype(np.int64)
        keys = (numbers.astype(np.int64) - NO_CODE) * is_whole + NO_CODE
        *places, unknown = index.places.tolist()
        table = {"keys_int64s": index.keys.tolist(), "values_int64s": places}
        return keys.op("LabelEncoder", domain="ai.onnx.ml", default_int64=unknown, **table)

    def _with_gaps(self, numbers: Tensor) -> Tensor:
        """Return the numbers with NaN in place of the user's missing-value codes."""
        if self._origin.is_plain:
            return numbers
        words = [
            missing_words(self._origin, self._names[i]) * (self._schema.kinds[i] == "number")
            for i in self._schema.numeric
        ]
        for row in zip_longest(*words, fillvalue=""):
            marks = np.array([parse_numbers([word], "point")[0] for word in row])
            for rounded in (marks, marks.astype(np.float32).astype(np.float64)):
                is_mark = numbers.op("Equal", rounded, dtype=bool).astype(np.float64)
                # This adds 0 / 0, which is NaN, at a missing-value code, and 0 elsewhere.
                numbers = numbers + is_mark * 0 / (is_mark - 1)
        return numbers


def encode(
    graph: Graph, encoder: Encoder, origin: Origin, exposure: int | None
) -> tuple[Encoded, Tensor | None]:
    """Add the encoder to the graph, and return its outputs and the exposure column, if any."""
    refuse_text(encoder.schema, "ONNX")
    columns, parts, first_level = _Columns(graph, encoder, origin), [], 0
    for block in encoder.blocks:
        part = _export(block, columns)
        parts.append(part._replace(levels=part.levels and part.levels + first_level))
        first_level += block.n_levels
    stretches = (list(filter(None, tensors)) for tensors in zip(*parts, strict=True))
    encoded = Encoded(*(graph.side_by_side(tensors) if tensors else None for tensors in stretches))
    return encoded, None if exposure is None else columns.numbers_at((exposure,))


@singledispatch
def _export(block: Block, columns: _Columns) -> Encoded:
    raise ValueError(f"The model's inputs of type {type(block).__name__} have no form in ONNX.")


@_export.register
def _numbers(block: Numbers, columns: _Columns, values: Tensor | None = None) -> Encoded:
    values = values or columns.numbers
    curves = _positions(values, block, columns.n_knots) if block.knots else None
    return Encoded(_scaled(values - block.centres, block), curves)


@_export.register
def _unscaled(block: Unscaled, columns: _Columns) -> Encoded:
    return Encoded(columns.numbers)


@_export.register
def _sparse_numbers(block: SparseNumbers, columns: _Columns) -> Encoded:
    direct = [_scaled(columns.numbers - block.centres, block)]
    if block.numbers and block.numbers.knots:
        places = _positions(columns.numbers_at(block.filled), block.numbers, N_KNOTS)
        curves = np.arange(len(block.numbers.knots) * N_KNOTS)
        distances = (places.take(curves // N_KNOTS, 1) - (curves % N_KNOTS).astype(float)).op("Abs")
        direct.append((distances * -1 + 1).op("Clip", 0, 1))
    return Encoded(columns.graph.side_by_side(direct))


@_export.register
def _cycles(block: Cycles, columns: _Columns) -> Encoded:
    turns = columns.numbers_at(block.columns) / block.periods
    angles = (turns - turns.op("Floor")) * (2 * np.pi)
    # Older runtimes have no cosine in float64.
    waves = columns.graph.side_by_side([angles, angles + np.pi / 2]).op("Sin")
    return _numbers(block.waves, columns, (waves * WAVE_STEPS + 0.5).op("Floor") / WAVE_STEPS)


@_export.register
def _calendar(block: Calendar, columns: _Columns) -> Encoded:
    direct, curves = [], []
    for i, line in block.timelines.items():
        seconds, local = columns.numbers_at((i,)), columns.local_times(i, line.zone)
        held = seconds.where_nan(line.trend.centres).op("Clip", line.first, line.last)
        trend = _numbers(line.trend, columns, held)
        direct += [trend.direct]
        curves += [trend.curves] if trend.curves else []
        if line.periods:
            turns = local / line.periods
            turns = turns - turns.op("Floor")
            angles = columns.graph.side_by_side([turns, turns + 0.25]) * (2 * np.pi)
            direct.append((angles.op("Sin") * WAVE_HEIGHT).where_nan(0))
            curves += [turns.take([0], 1).where_nan(0) * (columns.n_knots - 1)] * line.has_hours
        if line.weekdays:
            weekdays = _days_in_cycle(local, 7).op("Equal", line.weekdays, dtype=bool)
            direct.append(weekdays.astype(np.float64))
    side_by_side: Any = columns.graph.side_by_side
    return Encoded(side_by_side(direct), side_by_side(curves) if curves else None)


@_export.register
def _holidays(block: Holidays, columns: _Columns) -> Encoded:
    pieces, graph = [], columns.graph
    for effects in block.effects:
        days = _days_in_cycle(columns.local_times(effects.column, effects.zone), CYCLE_DAYS)
        keys = graph.integers([*day_keys()[effects.way], N_KEYS]).take(days.reshape(0), 0)
        pieces.append(graph.constant(effects.values, np.float64).take(keys, 0))
    return Encoded(graph.side_by_side(pieces))


def _days_in_cycle(local: Tensor, length: int) -> Tensor:
    """Return the number of days since 1970 modulo `length`, or `length` for a missing date."""
    days = (local / DAY).op("Floor")
    return (days - (days / length).op("Floor") * length).where_nan(length).astype(np.int64)


@_export.register
def _combinations(block: Combinations, columns: _Columns) -> Encoded:
    terms, pieces = {}, []
    for i, known in block.vocabularies.items():
        terms[i] = (columns.places(i, known) + 1).op("Mod", len(known) + 1) * multiplier(i)
    for each in block.combinations:
        keys = reduce(add, (terms[i] for i in each.columns)).reshape(0)
        table = {"keys_int64s": each.keys.tolist(), "values_int64s": range(len(each.keys))}
        places = keys.op("LabelEncoder", domain="ai.onnx.ml", default_int64=len(each.keys), **table)
        values = columns.graph.constant(each.values, np.float32).take(places, 0)
        pieces.append(values.astype(np.float64) - each.centres)
    return Encoded(columns.graph.side_by_side(pieces))


@_export.register
def _missing_flags(block: MissingFlags, columns: _Columns) -> Encoded:
    return Encoded(columns.numbers_at(block.columns).is_nan().astype(np.float64))


@_export.register
def _one_hot(block: OneHot, columns: _Columns) -> Encoded:
    flags = [
        columns.places(i, known).op("Equal", range(len(known)), dtype=bool)
        for i, known in block.vocabularies.items()
    ]
    return Encoded(columns.graph.side_by_side(flags).astype(np.float64))


@_export.register
def _levels(block: Levels, columns: _Columns) -> Encoded:
    places = [columns.places(i, known) for i, known in block.vocabularies.items()]
    starts = np.cumsum([0, *(len(known) + 1 for known in block.vocabularies.values())])[:-1]
    return Encoded(levels=columns.graph.side_by_side(places) + starts)


@_export.register
def _target_encoding(block: TargetEncoding, columns: _Columns) -> Encoded:
    pieces = []
    for i, known in block.vocabularies.items():
        values = columns.graph.constant(block.values[i], np.float64)
        index = block.code_indexes.get(i)
        places = columns.code_places(i, index) if index else columns.places(i, known)
        pieces.append(values.take(places.reshape(0), 0))
    return Encoded(columns.graph.side_by_side(pieces))


def _scaled(centred: Tensor, block: Numbers | SparseNumbers) -> Tensor:
    scaled = (centred * block.factors).where_nan(0).op("Clip", -1e9, 1e9)
    inner = scaled.op("Clip", -block.knee, block.knee)
    excess = scaled - inner
    return inner + excess / (excess * excess / REACH**2 + 1).op("Sqrt")


def _positions(numbers: Tensor, block: Numbers, n_knots: int) -> Tensor:
    """Return each value's fractional knot index in its column's piecewise-linear embedding.

    One binary search covers all columns at once, with their knots concatenated into one table.
    """
    graph, curved = numbers.graph, list(block.knots)
    starts, widths, stretches = gap_tables(list(block.knots.values()), n_knots)
    n_steps = (starts.shape[1] - 1).bit_length()
    start_of, width_of = (graph.constant(table.ravel(), np.float64) for table in (starts, widths))
    numbers = numbers.take(curved, 1).where_nan(block.centres[curved])
    firsts = graph.integers(np.arange(len(starts)) * 2**n_steps)
    gaps = firsts
    for step in 2 ** np.arange(n_steps)[::-1]:
        gaps = gaps + (numbers > start_of.take(gaps + step, 0)).astype(np.int64) * step
    shares = ((numbers - start_of.take(gaps, 0)) / width_of.take(gaps, 0)).op("Clip", 0, 1)
    return ((gaps - firsts).astype(np.float64) + shares) * stretches
