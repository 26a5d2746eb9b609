"""Features with a special role: the time, the exposure, and those with monotone constraints."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tightknit.core.array_checks import refuse_cells
from tightknit.core.arrays import Floats
from tightknit.runtime.diagnostics import InputError, advice, option, suggestion
from tightknit.runtime.stored_names import stored
from tightknit.tables.origin import AS_ASKED, EMPTY, ROW_NUMBERS, Origin
from tightknit.tables.rows import MOST_WEIGHT, Rows
from tightknit.tables.table import Schema

ColumnName = str | int  # a name, or a position in an array


@stored("column_roles", "time exposure monotone")
@dataclass(frozen=True)
class ColumnRoles:
    """The positions of the time column, the exposure column and the monotone features.

    Sample weights and groups are not features, so `Rows` holds them.
    """

    time: int | None = None
    exposure: int | None = None  # the target is a total: this column times a rate
    monotone: dict[int, int] = field(default_factory=dict)  # 1 for increasing, -1 for decreasing

    @classmethod
    def find(
        cls,
        rows: Rows,
        origin: Origin,
        time: ColumnName | None,
        exposure: ColumnName | None,
        monotone: Mapping[ColumnName, int],
    ) -> "ColumnRoles":
        """Look up the columns that the settings name, and check that each suits its role."""
        schema = rows.table.schema
        time = None if time is None else find_time(time, rows, origin)
        exposure = None if exposure is None else _find_exposure(exposure, schema, origin)
        return cls(time, exposure, _find_monotone(monotone, schema, origin))


def find_feature(
    setting: str, given: ColumnName, schema: Schema, origin: Origin
) -> tuple[int, str]:
    """Return the position and name of the feature that a setting refers to, or raise an error.

    `given` is the name or position that the user gave. `setting` names the setting in messages.
    """
    features, name = list(schema.by_name()), _name(str(given), schema, origin)
    if name in origin.left_out:
        why = origin.left_out[name]
        as_numbers, as_dates = ({name: kind} for kind in ("number", "date"))
        cure = (
            f" Give its kind, as in {option('kinds', as_numbers)} or {option('kinds', as_dates)}."
        )
        if why in (ROW_NUMBERS, AS_ASKED, EMPTY):
            cure = f" To keep it, give {advice('kinds', as_numbers)}." * (why == ROW_NUMBERS)
        raise InputError(f"{setting} names a column that is left out ({why}).{cure}")
    if name not in features:
        raise InputError(f"{setting} names no feature.{suggestion(name, features)}")
    return features.index(name), name


def _name(given: str, schema: Schema, origin: Origin) -> str:
    """Return the name of the column that the user gave by name or by position.

    Positions count from 1 in a file, and from 0 in an array.
    """
    names = origin.columns or list(schema.by_name())
    aliases = {name.casefold(): name for name in names}
    if not (origin.is_in_memory and origin.has_header and schema.names):
        aliases |= {str(place): name for place, name in enumerate(names, not origin.is_in_memory)}
    return given if given in names else aliases.get(given.casefold(), given)


def find_time(given: ColumnName, rows: Rows, origin: Origin) -> int:
    schema, setting = rows.table.schema, option("time_column", given)
    i, name = find_feature(setting, given, schema, origin)
    if schema.kinds[i] not in ("date", "number"):
        raise InputError(
            f"{setting} needs dates or numbers, but that column's kind is {schema.kinds[i]}. If "
            f"they are dates, give {advice('kinds', {name: 'date'})}."
        )
    times = rows.table.number_column(i)
    with rows.places.cited():
        refuse_cells(repr(name), times, np.isnan(times), "every row needs a time")
    return i


def _find_exposure(given: ColumnName, schema: Schema, origin: Origin) -> int:
    i, name = find_feature(setting := option("exposure", given), given, schema, origin)
    if (kind := schema.kinds[i]) != "number":
        raise InputError(
            f"{setting} needs numbers, but that column's kind is {kind}. If they are numbers, "
            f"give {advice('kinds', {name: 'number'})}."
        )
    return i


def _find_monotone(given: Mapping[Any, int], schema: Schema, origin: Origin) -> dict[int, int]:
    signs: dict[int, int] = {}
    for column, sign in given.items():
        setting = option("monotone", {column: sign})
        i, name = find_feature(setting, column, schema, origin)
        if sign and (kind := schema.kinds[i]) not in ("number", "boolean"):
            raise InputError(
                f"{setting} needs numbers or booleans, but that column's kind is {kind}. "
                "Give it as numbers, in the order that you mean."
            )
        if signs.setdefault(i, sign) != sign:
            raise InputError(f"{option('monotone')} gives {name!r} two directions.")
    return {i: sign for i, sign in signs.items() if sign}


def checked_exposures(exposures: Floats, schema: Schema, column: int) -> Floats:
    is_bad = ~((exposures >= 0) & (exposures <= MOST_WEIGHT))
    reason = f"an exposure must be from 0 to {MOST_WEIGHT:g}"
    refuse_cells(f"The {schema.describe(column)}", exposures, is_bad, reason)
    return exposures


def with_any_exposure(rows: Rows, column: int) -> Rows:
    """Return the rows whose exposure is above zero, since the others say nothing about a rate.

    `column` is the position of the exposure column. An exposure that is missing, negative or too
    large is an error, and so is a non-zero target with an exposure of zero.
    """
    schema, totals = rows.table.schema, rows.y.values
    with rows.places.cited():
        exposures = checked_exposures(rows.table.number_column(column), schema, column)
        is_impossible = (exposures == 0)[:, None] & (np.abs(totals) > 0)
        reason = f"its exposure, in {schema.describe(column)}, is 0"
        refuse_cells("y", totals, is_impossible, reason)
    return rows if exposures.all() else rows.take(np.flatnonzero(exposures))


def as_rates(rows: Rows, column: int, power: float = 1.0) -> Rows:
    """Return the rows with targets divided by the exposure, and weights times its `power`."""
    rows = with_any_exposure(rows, column)
    exposures = rows.table.number_column(column)
    weights = exposures**power * (1.0 if rows.weights is None else rows.weights)
    rates = rows.y._replace(values=rows.y.values / exposures[:, None])
    return replace(rows, y=rates, weights=weights)
