"""Detecting rows that may be repeated visits, where the table cannot show what the model is for.

Rows that agree in most columns may be a patient's visits, or a store's weeks, or merely alike.
Holding them out together would harm the last two, so the user is asked.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tightknit.core.data import is_sparse
from tightknit.data_checks.duplicates import recur_by_nature
from tightknit.runtime.diagnostics import advice, option, warn
from tightknit.tables.hashing import column_hashes, mixed
from tightknit.tables.rows import Rows, renumbered

_MOST_CELLS, _MOST_COLUMNS = 400_000, 200
_LEAST_ENTITIES = 30
_MOST_KEYS = 8  # the most single columns that are tried as the entity's identifier
# How alike the targets of an entity's rows must be for a warning: 0 is chance, and 1 is identical.
_LEAST_AGREEMENT = 0.5

_PairTest = Callable[[Any, Any], bool]  # of the pairs' first rows, and their second rows


def warn_of_repeated_visits(rows: Rows, are_classes: bool) -> None:
    """Warn if the rows look like repeated observations of the same entities, and suggest `groups`.

    With a random split, validation scores would measure how well known entities are memorised.
    `are_classes` means that the targets are class labels.
    """
    table, n_columns = rows.table, len(rows.table.schema.kinds)
    if is_sparse(table.numbers) or not 3 <= n_columns <= _MOST_COLUMNS or len(rows) < 60:
        return
    most = 0.55  # the highest ratio of entities to rows
    if len(rows) > _MOST_CELLS // n_columns:
        most = 0.8  # A sample has fewer rows for each entity.
        order = np.random.default_rng(0).permutation(len(rows))
        rows = rows.take(order[: _MOST_CELLS // n_columns])
    columns = np.array([column_hashes(column) for _, column in rows.table.columns()])
    columns *= mixed(np.arange(n_columns))[:, None] | np.uint64(1)
    n_values = np.count_nonzero(np.diff(np.sort(columns)), axis=1) + 1
    richest = [int(i) for i in np.argsort(-n_values, kind="stable")]
    # An entity is identified by one high-cardinality column, or by all the columns but a few.
    singles = [i for i in richest if _LEAST_ENTITIES <= n_values[i] <= most * len(rows)]
    whole, few = columns.sum(axis=0), richest[: min(3, n_columns // 2)]
    keys = [columns[i] for i in singles[:_MOST_KEYS]]
    keys += [whole - columns[few[:n]].sum(axis=0) for n in range(1, len(few) + 1)]
    keys += [whole - column for column in columns[richest[1:30]]]
    do_agree = _agreement_test(rows, are_classes)
    for key in keys:
        n_entities = np.count_nonzero(np.diff(np.sort(key))) + 1
        may_be = _LEAST_ENTITIES <= n_entities <= most * len(rows)
        if may_be and (fixed := _fixed_columns(rows, columns, key, do_agree)):
            names = [name for i in fixed if n_values[i] == n_entities and (name := _name(rows, i))]
            remedy = advice("groups", names[0]) if names else f"{option('groups')} a label for each"
            warn(
                f"The rows look like repeated visits of about {n_entities:,} entities: they agree "
                f"in {len(fixed)} of {n_columns} columns, and mostly in the target. The scores "
                f"are for those entities. If the model is for new ones, give {remedy}."
            )
            return


def _agreement_test(rows: Rows, are_classes: bool) -> _PairTest:
    """Return a test of whether pairs of rows have targets that are far more alike than chance."""
    target = renumbered(rows.y.values[:, 0]).astype(float)
    distance = np.not_equal if are_classes else lambda a, b: np.square(a - b)
    by_chance = distance(target, np.random.default_rng(0).permutation(target)).mean()
    most = (1 - _LEAST_AGREEMENT) * by_chance
    return lambda firsts, seconds: bool(distance(target[firsts], target[seconds]).mean() < most)


def _fixed_columns(rows: Rows, columns: Any, key: Any, do_agree: _PairTest) -> list[int]:
    """Return the positions of the columns that are constant within each entity, such as a customer.

    Rows with the same value of `key` are taken as one entity. `columns` holds the hashed values of
    each column. The list is empty if the key does not appear to identify entities.
    """
    order = np.argsort(key)
    is_same = key[order[1:]] == key[order[:-1]]
    firsts, seconds = order[:-1][is_same], order[1:][is_same]
    if not do_agree(firsts, seconds):
        return []
    is_fixed = np.mean(columns[:, firsts] == columns[:, seconds], axis=1) > 0.98
    if is_fixed.sum() < max(2, len(columns) / 2):
        return []
    typed = [column for column, fixed in zip(rows.table.columns(), is_fixed, strict=True) if fixed]
    starts = np.flatnonzero(np.r_[True, ~is_same])
    entities = rows.table.of(typed, None).take(order[starts])
    n_repeats = np.diff(starts, append=len(key)) - 1
    is_natural = np.average(recur_by_nature(entities), weights=n_repeats) > 0.5
    return [] if is_natural else np.flatnonzero(is_fixed).tolist()


def _name(rows: Rows, i: int) -> str | None:
    """Return the name of column `i` if it could hold identifiers, or else None.

    Identifiers are categories or whole numbers.
    """
    names, (kind, column) = rows.table.schema.names, rows.table.columns()[i]
    values: Any = column
    is_key = kind == "category" or (kind == "number" and not (values % 1).any())
    return names[i] if names and is_key else None
