"""Putting a table together from columns, and taking it apart."""

import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.tables.table import Categories, Kind, Schema, Table

Column = NDArray[np.floating] | Categories

_WHOLE_WITH_POINT = re.compile(r"-?[0-9]+\.0+")


def label_of(value: object) -> str:
    """A category's text. One missing value turns a column's 1 into 1.0, so the two are one."""
    if isinstance(value, Real) and not isinstance(value, bool | np.timedelta64) and value % 1 == 0:
        return str(int(value))  # type: ignore[call-overload]
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return text.partition(".")[0] if _WHOLE_WITH_POINT.fullmatch(text) else text


def categories_of(codes: NDArray[np.integer], texts: Sequence[str | None]) -> Categories:
    """The column whose row i is `texts[codes[i]]`, with its labels distinct and sorted.

    A row is missing where its code is -1 or its text is None.
    """
    labels = sorted({text for text in texts if text is not None})
    place: dict[str | None, int] = {label: code for code, label in enumerate(labels)}
    recoded = np.array([*(place.get(text, -1) for text in texts), -1], np.int32)
    return Categories(recoded[codes], tuple(labels))


def factorize(cells: Sequence[Any]) -> tuple[NDArray[np.int32], list[Any]]:
    """Each cell's place among the distinct cells, and those cells in order of appearance."""
    place = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    return np.fromiter(map(place.__getitem__, cells), np.int32, len(cells)), list(place)


def assemble(typed: Sequence[tuple[Kind, Column]], names: Sequence[str] | None) -> Table:
    """The table of one or more columns."""
    numeric = [column for _, column in typed if not isinstance(column, Categories)]
    categories = tuple(column for _, column in typed if isinstance(column, Categories))
    numbers = np.column_stack(numeric) if numeric else np.empty((len(categories[0].codes), 0))
    kinds = tuple(kind for kind, _ in typed)
    return Table(Schema(kinds, None if names is None else tuple(names)), numbers, categories)


def columns_of(table: Table) -> list[tuple[Kind, Column]]:
    """The table's columns in order, as views."""
    numbers, categories = iter(table.numbers.T), iter(table.categories)
    return [
        (kind, next(categories) if kind == "category" else next(numbers))
        for kind in table.schema.kinds
    ]


def is_missing(column: Column) -> NDArray[np.bool_]:
    return column.codes < 0 if isinstance(column, Categories) else np.isnan(column)
