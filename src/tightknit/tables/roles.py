"""The columns that settings name: the exposure, and those that have a direction."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tightknit.core.array_checks import refuse_cells
from tightknit.core.arrays import Floats
from tightknit.core.data import is_sparse
from tightknit.runtime.diagnostics import InputError, option, suggestion
from tightknit.tables.origin import Origin
from tightknit.tables.rows import MOST_WEIGHT, Rows
from tightknit.tables.table import Schema, Table


def find_feature(setting: str, given: str | int, table: Table, origin: Origin) -> tuple[int, str]:
    """Its position among the features, and its name. `setting` is how a message calls it."""
    if is_sparse(table.numbers):
        raise InputError(f"{setting} does not apply to a sparse X.")
    features, name = list(table.schema.by_name()), _name(str(given), table.schema, origin)
    if name in origin.left_out:
        raise InputError(
            f"{setting} names a column that is left out ({origin.left_out[name]}). Give its "
            f"kind, as in {option('kinds', {name: 'number'})}."
        )
    if name not in features:
        raise InputError(f"{setting} names no feature.{suggestion(name, features)}")
    return features.index(name), name


def _name(given: str, schema: Schema, origin: Origin) -> str:
    """Files count their columns from 1, and arrays from 0."""
    names = origin.columns or list(schema.by_name())
    ways = {name.casefold(): name for name in names}
    if not (origin.is_in_memory and origin.has_header and schema.names):
        ways |= {str(place): name for place, name in enumerate(names, not origin.is_in_memory)}
    return given if given in names else ways.get(given.casefold(), given)


def find_directions(
    given: Mapping[Any, int], table: Table, origin: Origin, taken: Mapping[int | None, str]
) -> dict[int, int]:
    """By the columns' positions. `taken` has the settings that give columns other roles."""
    directions: dict[int, int] = {}
    for column, sign in given.items():
        setting = option("monotone", {column: sign})
        i, name = find_feature(setting, column, table, origin)
        if sign and i in taken:
            raise InputError(f"{setting} cannot be kept, since {name!r} is the {option(taken[i])}.")
        if sign and (kind := table.schema.kinds[i]) not in ("number", "boolean"):
            raise InputError(
                f"{setting} needs numbers or booleans, but that column's kind is {kind}. "
                "Give it as numbers, in the order that you mean."
            )
        if directions.setdefault(i, sign) != sign:
            raise InputError(f"{option('monotone')} gives {name!r} two directions.")
    return {i: sign for i, sign in directions.items() if sign}


def find_exposure(given: str | int, table: Table, origin: Origin, time: int | None) -> int:
    i, name = find_feature(setting := option("exposure", given), given, table, origin)
    if (kind := table.schema.kinds[i]) != "number":
        raise InputError(
            f"{setting} needs numbers, but that column's kind is {kind}. If they are numbers, "
            f"give {option('kinds', {name: 'number'})}."
        )
    if i == time:
        raise InputError(f"{setting} cannot also be the {option('time_column')}.")
    return i


def checked_exposures(exposures: Floats, schema: Schema, column: int) -> Floats:
    is_bad = ~((exposures >= 0) & (exposures <= MOST_WEIGHT))
    reason = f"an exposure must be from 0 to {MOST_WEIGHT:g}"
    refuse_cells(f"The {schema.describe(column)}", exposures, is_bad, reason)
    return exposures


def with_any_exposure(rows: Rows, column: int) -> Rows:
    """Without the rows that have none, and so tell nothing of a rate."""
    schema, totals = rows.table.schema, rows.y.values
    with rows.places.cited():
        exposures = checked_exposures(rows.table.number_column(column), schema, column)
        is_impossible = (exposures == 0)[:, None] & (totals != 0)
        reason = f"its exposure, in {schema.describe(column)}, is 0"
        refuse_cells("y", totals, is_impossible, reason)
    return rows if exposures.all() else rows.take(np.flatnonzero(exposures))


def as_rates(rows: Rows, column: int, check: Callable[[Floats], None] | None = None) -> Rows:
    """The targets over the exposures, which weigh the rows. `check` is shown the totals."""
    rows = with_any_exposure(rows, column)
    if check:
        with rows.places.cited():
            check(rows.y.values)
    exposures = rows.table.number_column(column)
    weights = exposures if rows.weights is None else exposures * rows.weights
    rates = rows.y._replace(values=rows.y.values / exposures[:, None])
    return replace(rows, y=rates, weights=weights)
