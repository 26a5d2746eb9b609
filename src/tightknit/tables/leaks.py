"""Finding a column that gives a target away."""

from collections.abc import Iterator

import numpy as np

from tightknit.core.data import is_sparse
from tightknit.tables.columns import Categories, columns_of
from tightknit.tables.table import Table

_MOST_ROWS = 4000
_LEAST_CHANCE_CHANGES = 15  # With fewer, neighbours could agree by luck.


def leaks(X: Table, y: Table, are_classes: bool) -> Iterator[tuple[str, str]]:
    """Each column and target such that, with the rows sorted by the column, neighbours agree."""
    if len(X.schema.kinds) < 2 or is_sparse(X.numbers) or len(X) < 30:
        return
    rows = np.random.default_rng(0).permutation(len(X))[:_MOST_ROWS]  # shuffled, to break ties

    def sampled(table: Table) -> Iterator[tuple[str, np.ndarray]]:
        for name, (_, column) in zip(table.schema.names or (), columns_of(table), strict=True):
            yield name, (column.codes if isinstance(column, Categories) else column)[rows]

    targets = {name: np.unique(values, return_inverse=True)[1] for name, values in sampled(y)}
    for name, values in sampled(X):
        order = np.argsort(values, kind="stable")
        for target, ranks in targets.items():
            changes, by_chance = np.diff(ranks[order]), np.diff(ranks)
            if np.count_nonzero(by_chance) < _LEAST_CHANCE_CHANGES + 2 * ranks.max() * are_classes:
                continue
            if are_classes:  # Even a copy of the target changes once from each class to the next.
                unexplained = (np.count_nonzero(changes) - ranks.max()) / np.count_nonzero(
                    by_chance
                )
            else:
                unexplained = 20 * (changes @ changes - ranks.max()) / (by_chance @ by_chance)
            if unexplained < 0.02:
                yield name, target
