"""Finding a column that gives a target away."""

from typing import Any

import numpy as np

from tightknit.core.data import is_sparse
from tightknit.runtime.diagnostics import option, warn
from tightknit.tables.rows import Rows, renumbered
from tightknit.tables.table import Table

_MOST_ROWS = 4000
_FIRST_LOOK = 200  # rows, which clear nearly every column
_MOST_TARGETS = 20
_COLUMNS_AT_A_TIME = 500
_LEAST_CHANCE_CHANGES = 15  # with fewer, neighbours could agree by luck


def warn_of_leaks(rows: Rows, are_classes: bool) -> None:
    """Names each column such that, with the rows sorted by it, neighbours agree in a target."""
    table, schema = rows.table, rows.table.schema
    if len(schema.kinds) < 2 or is_sparse(table.numbers) or len(table) < 30:
        return
    # Shuffled, to break ties.
    sample = np.random.default_rng(0).permutation(len(table))[:_MOST_ROWS]
    for target, values in zip(rows.y.names[:_MOST_TARGETS], rows.y.values.T, strict=False):
        suspects, first_look = np.arange(len(schema.kinds)), sample[:_FIRST_LOOK]
        for chosen, least in ((first_look, 0.9), (sample, 0.02)):
            ranks = renumbered(values[chosen])
            by_chance = np.diff(ranks)
            if np.count_nonzero(by_chance) < _LEAST_CHANCE_CHANGES + 2 * ranks.max() * are_classes:
                continue
            # Even a copy of the target changes once from each value to the next.
            allowed = least * (
                np.count_nonzero(by_chance) if are_classes else by_chance @ by_chance / 20
            )
            measure = np.not_equal if are_classes else lambda a, b: np.square(a - b)
            suspects = suspects[
                _changes(table, chosen, suspects, ranks, measure) - ranks.max() < allowed
            ]
            for i in suspects if chosen is sample else ():
                name = schema.names[i] if schema.names else int(i)
                remedy = f"give {option('drop', name)}" if rows.places.source else "leave it out"
                warn(
                    f"Column {name!r} alone all but gives {target!r} away. If it will not be known "
                    f"when you predict, {remedy}."
                )


def _changes(table: Table, rows: Any, columns: Any, ranks: Any, measure: Any) -> Any:
    """For each column, the sum over its sorted neighbours of the change in the target's rank."""
    totals, is_label = np.zeros(len(columns)), np.isin(columns, table.schema.labelled)
    for first in range(0, len(columns), _COLUMNS_AT_A_TIME):
        some = np.arange(first, min(first + _COLUMNS_AT_A_TIME, len(columns)))
        numeric, labelled = some[~is_label[some]], some[is_label[some]]
        numbers = table.numbers[np.ix_(rows, table.numbers_at(columns[numeric]))].T
        keys = np.vstack(
            [numbers, *(table.categories_at[i].codes[rows] for i in columns[labelled])]
        )
        ordered = ranks[np.argsort(keys)]
        totals[np.r_[numeric, labelled]] = measure(ordered[:, 1:], ordered[:, :-1]).sum(axis=1)
    return totals
