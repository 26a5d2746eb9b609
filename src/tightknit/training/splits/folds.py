"""Splitting rows into folds: at random, stratified by class, or by group."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Indices = NDArray[Any] | None

_N_INNER_FOLDS = 20


def held_out_masks(
    n_rows: int,
    fraction: float,
    generator: Generator,
    classes: Indices = None,
    groups: Indices = None,
) -> Iterator[NDArray[np.bool_]]:
    """Yield an endless sequence of validation masks, each marking about `fraction` of the rows.

    The folds are disjoint until the rows run out, and the rows are then reshuffled. With `groups`,
    each group stays together. Without them, each of the `classes` is held out in proportion. Either
    way, no class loses its last training row.
    """
    groups = None if groups is None else np.unique(groups, return_inverse=True)[1]
    while True:
        places = _places(n_rows, fraction, generator, classes, groups)
        for fold in range(max(1, int(1 / fraction + 1e-9))):
            held = (places >= fold * fraction) & (places < (fold + 1) * fraction)
            strata = np.zeros(n_rows, np.intp) if classes is None else classes
            stranded = np.bincount(strata, weights=~held)[strata] == 0
            if groups is not None:
                stranded = np.isin(groups, groups[stranded])
            yield held & ~stranded


def inner_folds(n_rows: int, generator: Generator, groups: Indices = None) -> NDArray[np.intp]:
    """Return each row's fold for out-of-fold target encodings. Each group stays together."""
    groups = None if groups is None else np.unique(groups, return_inverse=True)[1]
    places = _places(n_rows, 1 / _N_INNER_FOLDS, generator, None, groups)
    return (places * _N_INNER_FOLDS).astype(np.intp)


def _places(
    n_rows: int, fraction: float, generator: Generator, classes: Indices, groups: Indices
) -> NDArray[np.float64]:
    """Return a random position in [0, 1) for each row. Each fold takes one subinterval."""
    if groups is not None:
        sizes = np.bincount(groups)
        order = generator.permutation(len(sizes))
        starts = np.empty(len(sizes))
        starts[order] = (np.cumsum(sizes[order]) - sizes[order]) / n_rows
        return starts[groups]
    order = generator.permutation(n_rows)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    places = np.empty(n_rows)
    # Spread each class's rows evenly over the folds.
    places[order] = (np.arange(n_rows) + 0.5) * min(fraction, 1 - fraction) % 1
    return places
