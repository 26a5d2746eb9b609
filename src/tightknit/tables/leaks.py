"""Finding a column that gives a target away."""

import numpy as np

from tightknit.core.data import is_sparse
from tightknit.runtime.diagnostics import option, warn
from tightknit.tables.rows import Rows, renumbered
from tightknit.tables.table import sort_keys

_MOST_ROWS = 4000
_FIRST_LOOK = 200  # rows, which clear nearly every column
_MOST_TARGETS = 20
_LEAST_CHANCE_CHANGES = 15  # with fewer, neighbours could agree by luck


def warn_of_leaks(rows: Rows, are_classes: bool) -> None:
    """Names each column such that, with the rows sorted by it, neighbours agree in a target."""
    table, schema = rows.table, rows.table.schema
    if len(schema.kinds) < 2 or is_sparse(table.numbers) or len(table) < 30:
        return
    # Shuffled, to break ties.
    sample = np.random.default_rng(0).permutation(len(table))[:_MOST_ROWS]
    columns = [sort_keys(column) for _, column in table.columns()]
    for target, values in zip(rows.y.names[:_MOST_TARGETS], rows.y.values.T, strict=False):
        suspects = np.arange(len(columns))
        for chosen, least in ((sample[:_FIRST_LOOK], 0.9), (sample, 0.02)):
            ranks = renumbered(values[chosen])
            by_chance = np.diff(ranks)
            if np.count_nonzero(by_chance) < _LEAST_CHANCE_CHANGES + 2 * ranks.max() * are_classes:
                continue
            orders = [np.argsort(columns[i][chosen], kind="stable") for i in suspects]
            changes = np.diff(ranks[np.array(orders, np.intp).reshape(-1, len(ranks))])
            # Even a copy of the target changes once from each value to the next.
            if are_classes:
                unexplained = np.count_nonzero(changes, axis=1) - ranks.max()
                suspects = suspects[unexplained < least * np.count_nonzero(by_chance)]
            else:
                unexplained = np.square(changes).sum(axis=1) - ranks.max()
                suspects = suspects[20 * unexplained < least * (by_chance @ by_chance)]
            for i in suspects if chosen is sample else ():
                name = schema.names[i] if schema.names else int(i)
                remedy = f"give {option('drop', name)}" if rows.places.source else "leave it out"
                warn(
                    f"Column {name!r} alone all but gives {target!r} away. If it will not be known "
                    f"when you predict, {remedy}."
                )
