"""Corrupting a block's inputs and targets in place. `core/corruption.py` defines the ways."""

from collections.abc import Callable, Iterator

from tightknit.core import corruption as kinds
from tightknit.core.dropout import N_LEVELS, row_keys, unit_draws
from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix
from tightknit.kernels.values import I32, I64, Operand, Value, with_element

Draw = Callable[[int, Operand], Value]  # from a stream and a unit, or a vector of them


def overwrite(
    e: Emitter, values: Matrix, columns: Matrix, others: Matrix, rate: Matrix, *, if_chosen: bool
) -> None:
    """Replaces the values of the chosen columns by `others`, or else those of the rest."""
    for row, draw, intensity in _rows(e, values):
        chance = rate.start.scalar() * intensity
        for j in e.vectors(values):
            is_chosen = _uniform(e, draw(kinds.CHOICES, _integers(columns, j))) < chance
            pair = others.start.vector(j), values.row(row).vector(j)
            values.row(row).store(j, xp.where(is_chosen, *pair[:: 1 if if_chosen else -1]))


def swap(e: Emitter, values: Matrix, columns: Matrix, data: Matrix, rate: Matrix) -> None:
    """Replaces the values of the chosen columns by those of earlier rows of the epoch."""
    data_row, first = e.data_rows(), e.thread["first"]
    for row, draw, intensity in _rows(e, values):
        chance = rate.start.scalar() * intensity
        for j in e.range(0, values.columns):
            column = columns.start.scalar(j).to(I64)
            with e.when(_uniform(e, draw(kinds.CHOICES, column)) < chance):
                donor = draw(kinds.DONORS, column) * (first + row + 1) // N_LEVELS
                values.row(row).store(j, data.row(data_row(donor - first)).scalar(j))


def jitter(e: Emitter, values: Matrix, logs: Matrix) -> None:
    """Adds Gaussian noise. `logs` holds the logarithms of its least and its most deviation."""
    low, high = logs.start.scalar(0), logs.start.scalar(1)
    for row, draw, intensity in _rows(e, values):
        deviation = xp.exp(e.vector(low + intensity * (high - low)))
        for j in e.vectors(values):
            pair = (_uniform(e, draw(s, e.lane_numbers() + j)) for s in (kinds.RADII, kinds.ANGLES))
            noisy = values.row(row).vector(j) + deviation * kinds.standard_normal(xp, *pair)
            values.row(row).store(j, xp.where(e.lanes_below(values.columns - j), noisy, 0.0))


def compare_intensity(e: Emitter, thresholds: Matrix) -> None:
    """Turns each threshold into 1 if its row's intensity is above it, and otherwise into -1."""
    for row, _, intensity in _rows(e, thresholds):
        for j in e.vectors(thresholds):
            is_above = thresholds.row(row).vector(j) < intensity
            thresholds.row(row).store(j, xp.where(is_above, e.vector(1), -1.0))


def _rows(e: Emitter, block: Matrix) -> Iterator[tuple[Value, Draw, Value]]:
    """Each row's index, the function that gives its random integers, and its intensity."""
    seed, first = e.thread["seed"], e.thread["first"]
    for row in e.range(0, block.rows):

        def draw(stream: int, units: Operand, position: Value = first + row) -> Value:
            key: Value = row_keys(seed, stream, position)
            return unit_draws(key, units)

        yield row, draw, _uniform(e, draw(kinds.INTENSITIES, 0))


def _uniform(e: Emitter, draws: Value) -> Value:
    return draws.to(with_element(draws.type, e.scalar_type)) * (1 / N_LEVELS)


def _integers(row: Matrix, first: Value) -> Value:
    floats = row.start.vector(first)
    return floats.to(with_element(floats.type, I32))
