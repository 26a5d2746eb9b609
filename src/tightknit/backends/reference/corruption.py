"""The corruption of a batch's rows, in plain NumPy."""

import numpy as np
from numpy.typing import NDArray

from tightknit.core import corruption as kinds
from tightknit.core.arrays import Array
from tightknit.core.corruption import Corruption, Jitter, Masking, standard_normal
from tightknit.core.data import DataSet
from tightknit.core.dropout import N_LEVELS, row_keys, unit_draws


def corrupted(
    corruption: Corruption, data: DataSet, order: NDArray[np.int64], span: range, seed: int
) -> DataSet:
    """Return corrupted copies of the rows at the positions `span` of an epoch's `order`."""
    rows, positions = data.take(order[span.start : span.stop]), np.array(span, np.int64)[:, None]
    features, targets = rows.features, rows.targets

    def uniform(stream: int, units: Array) -> Array:
        draws = unit_draws(row_keys(seed, stream, positions), np.asarray(units, np.int64))
        return (draws / N_LEVELS).astype(features.dtype)

    intensity = uniform(kinds.INTENSITIES, 0)
    if isinstance(corruption, Jitter):
        units = np.arange(features.shape[1])
        noise = standard_normal(np, uniform(kinds.RADII, units), uniform(kinds.ANGLES, units))
        deviation = corruption.least * (corruption.most / corruption.least) ** intensity
        signs = np.where(intensity > targets, 1, -1).astype(targets.dtype)
        return DataSet(features + deviation * noise, signs, rows.weights)

    def are_chosen(columns: Array) -> Array:
        return uniform(kinds.CHOICES, columns) < corruption.most_rate * intensity

    columns = corruption.input_columns
    if isinstance(corruption, Masking):
        others = corruption.hidden_inputs.astype(features.dtype)
        if corruption.target_columns is not None:
            targets = np.where(are_chosen(corruption.target_columns), targets, np.nan)
    else:
        draws = unit_draws(row_keys(seed, kinds.DONORS, positions), columns.astype(np.int64))
        others = data.features[order[draws * (positions + 1) // N_LEVELS], np.arange(len(columns))]
        targets = np.where(are_chosen(np.arange(targets.shape[1])), 1, targets)
    return DataSet(np.where(are_chosen(columns), others, features), targets, rows.weights)
