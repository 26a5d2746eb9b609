"""Cells that come with a type, in the form that a `Sheet` holds."""

import datetime as dt
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.tables.sheet import JOINT, Cells


def text_of(cell: Any, decimal: str | None = None) -> str:
    """Numbers get the decimal mark under which the file's text will be read."""
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0").replace("nan", "")
        return text.replace(".", ",") if decimal == "comma" else text
    if isinstance(cell, dt.timedelta):
        return text_of(cell.total_seconds(), decimal)
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    return "" if cell is None else str(cell).replace(JOINT, "")


def joined(cells: Iterable[Any], decimal: str | None = None) -> str:
    return JOINT.join(
        [
            cell if type(cell) is str and JOINT not in cell else text_of(cell, decimal)
            for cell in cells
        ]
    )


def cells_of(values: NDArray[Any]) -> Cells:
    """One column, which may be masked. Numbers stay numbers, unless a float would lose digits."""
    kind, plain = values.dtype.kind, np.ma.getdata(values)
    if kind == "m":
        return cells_of(values / np.timedelta64(1, "s"))
    if kind == "f" or (kind in "iu" and np.abs(plain.astype(float)).max(initial=0) < 1e15):
        is_whole = not np.ma.is_masked(values)
        return plain if is_whole else np.ma.asarray(values, float).filled(np.nan)
    return joined((values.astype("datetime64[us]") if kind == "M" else values).tolist())
