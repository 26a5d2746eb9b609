"""The reader for NumPy's .npy and .npz files. Nothing in them is unpickled."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.runtime.checks import check_limit
from tightknit.tables.sources.cells import Cells, array_cells
from tightknit.tables.sources.sheet import Sheet

_TARGET_KEYS = ("y", "target", "targets", "label", "labels")


def read_arrays(path: Path, source: str) -> Sheet:
    """Read a .npy or .npz file, which may hold a SciPy sparse matrix, as a sheet.

    In a .npz file, the columns of an array X are named X1, X2 and so on, or just X if there is one.
    Those of a .npy file are named column1, column2 and so on. A structured array's columns are
    named after its fields.
    """
    try:
        with path.open("rb") as file:
            loaded = np.load(file)
            arrays = {"column": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        if {"format", "shape", "data"} <= arrays.keys():
            from scipy.sparse import load_npz

            matrix = load_npz(path).tocsr()
            return Sheet.typed(source, {}, matrix.shape[0], matrix=matrix)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{source} cannot be read as NumPy arrays: {error}") from None
    lengths = {key: array.shape[:1] for key, array in arrays.items()}
    if len(set(lengths.values())) != 1 or () in lengths.values():
        shapes = {key: array.shape for key, array in arrays.items()}
        raise ValueError(f"The arrays of {source} must have the same number of rows: {shapes}.")
    is_lone = isinstance(loaded, np.ndarray)
    groups = {key: _columns(key, array, is_lone) for key, array in arrays.items()}
    columns = {name: cells for group in groups.values() for name, cells in group.items()}
    if len(columns) < sum(map(len, groups.values())):
        raise ValueError(f"The arrays of {source} give two columns the same name. Rename one.")
    targets = next((tuple(groups[key]) for key in groups if key.lower() in _TARGET_KEYS), ())
    has_header = not is_lone or loaded.dtype.names is not None
    (n_rows,) = next(iter(lengths.values()))
    widths = tuple((key, len(groups[key])) for key in arrays if arrays[key].ndim > 1)
    details = {"has_header": has_header, "targets": targets, "array_widths": widths}
    return Sheet.typed(source, columns, n_rows, **details)


def _columns(key: str, array: NDArray[Any], is_lone: bool) -> dict[str, Cells]:
    if array.dtype.kind == "c":
        raise ValueError(f"The array {key!r} holds complex numbers.")
    if array.dtype.names:
        fields = (_columns(name, array[name], False) for name in array.dtype.names)
        return {name: cells for field in fields for name, cells in field.items()}
    width = int(np.prod(array.shape[1:]))
    check_limit("columns", width)
    if width == 1 and not is_lone:
        return {key: array_cells(array.ravel())}
    columns = array.reshape(len(array), width).T
    return {f"{key}{place}": array_cells(column) for place, column in enumerate(columns, 1)}
