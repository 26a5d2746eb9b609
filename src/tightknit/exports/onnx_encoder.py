"""`tables/encoder.py` as an ONNX graph, in float64."""

from typing import NamedTuple

import numpy as np

from tightknit.exports.onnx_graph import Graph, Tensor
from tightknit.tables.encoder import WAVE_STEPS, Encoder
from tightknit.tables.knots import gap_tables
from tightknit.tables.scaling import REACH, Scaling
from tightknit.tables.vocabulary import Vocabulary


class Encoded(NamedTuple):
    """The three stretches of the encoder's matrix. An empty one is None."""

    direct: Tensor | None
    positions: Tensor | None
    levels: Tensor | None  # as integers


def encode(graph: Graph, encoder: Encoder) -> Encoded:
    numbers, texts = _inputs(graph, encoder)
    pieces, positions = [], None
    if numbers is not None:
        numbers = _with_cycles(graph, numbers, encoder)
        pieces.append(_scaled(numbers, encoder.scaling))
        if encoder.flagged:
            pieces.append(numbers.take(encoder.flagged, 1).is_nan().astype(np.float64))
        if encoder.knots:
            positions = _positions(graph, numbers.take(list(encoder.knots), 1), encoder)
    for i, vocabulary in encoder.one_hot.items():
        is_label = _places(texts[i], vocabulary).op("Equal", range(len(vocabulary)), dtype=bool)
        pieces.append(is_label.astype(np.float64))
    for i, effects in encoder.effects.items():
        places = _places(texts[i], effects.vocabulary).reshape(0)
        pieces.append(graph.constant(effects.values, np.float64).take(places, 0))
    levels, first_level = [], 0
    for i, vocabulary in encoder.embedded.items():
        levels.append(_places(texts[i], vocabulary) + first_level)
        first_level += len(vocabulary) + 1
    direct = graph.side_by_side(pieces) if pieces else None
    return Encoded(direct, positions, graph.side_by_side(levels) if levels else None)


def _inputs(graph: Graph, encoder: Encoder) -> tuple[Tensor | None, list[Tensor]]:
    kinds, names = encoder.schema.kinds, encoder.schema.names
    if names is None and "category" not in kinds:
        matrix = graph.input(graph.free_name("X"), encoder.input_dtype, len(kinds))
        return matrix.astype(np.float64), []
    numbers, texts = [], []
    for i, kind in enumerate(kinds):
        name = (names and names[i]) or graph.free_name(f"x{i}")
        if kind == "category":
            texts.append(graph.input(name, object, 1))
        else:
            numbers.append(graph.input(name, np.float64, 1))
    return graph.side_by_side(numbers) if numbers else None, texts


def _with_cycles(graph: Graph, numbers: Tensor, encoder: Encoder) -> Tensor:
    if not encoder.cycles:
        return numbers
    columns, periods = zip(*encoder.cycles, strict=True)
    turns = numbers.take(columns, 1) / periods
    angles = (turns - turns.op("Floor")) * (2 * np.pi)
    # Older runtimes have no cosine in float64.
    waves = graph.side_by_side([angles, angles + np.pi / 2]).op("Sin")
    return graph.side_by_side([numbers, (waves * WAVE_STEPS + 0.5).op("Floor") / WAVE_STEPS])


def _scaled(numbers: Tensor, scaling: Scaling) -> Tensor:
    scaled = ((numbers - scaling.centres) * scaling.factors).where_nan(0).op("Clip", -1e9, 1e9)
    inner = scaled.op("Clip", -scaling.knee, scaling.knee)
    excess = scaled - inner
    return inner + excess / (excess * excess / REACH**2 + 1).op("Sqrt")


def _positions(graph: Graph, numbers: Tensor, encoder: Encoder) -> Tensor:
    """A binary search in every column at once. The columns' knots lie end to end in one table."""
    starts, widths, stretches = gap_tables(list(encoder.knots.values()), encoder.n_knots)
    n_steps = (starts.shape[1] - 1).bit_length()
    start_of, width_of = (graph.constant(table.ravel(), np.float64) for table in (starts, widths))
    numbers = numbers.where_nan(encoder.scaling.centres[list(encoder.knots)])
    firsts = graph.integers(np.arange(len(starts)) * 2**n_steps)
    gaps = firsts
    for step in 2 ** np.arange(n_steps)[::-1]:
        gaps = gaps + (numbers > start_of.take(gaps + step, 0)).astype(np.int64) * step
    shares = ((numbers - start_of.take(gaps, 0)) / width_of.take(gaps, 0)).op("Clip", 0, 1)
    return ((gaps - firsts).astype(np.float64) + shares) * stretches


def _places(texts: Tensor, vocabulary: Vocabulary) -> Tensor:
    """The empty string is a missing value."""
    keys = [label or "" for label in vocabulary.labels] or [""]  # with no labels, 0 is "any other"
    table = {"keys_strings": keys, "values_int64s": range(len(keys))}
    options = {"domain": "ai.onnx.ml", "default_int64": len(vocabulary), **table}
    return texts.op("LabelEncoder", dtype=np.int64, **options)
