"""The reader for LIBSVM's sparse text format, which uses scikit-learn's parser."""

import io
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from sklearn.datasets import load_svmlight_file

from tightknit.runtime.diagnostics import InputError, option
from tightknit.tables.sources.sheet import Sheet


def read_libsvm(text: Iterator[str], source: str) -> Sheet:
    """Read LIBSVM lines as a sheet with a sparse matrix and a `label` column.

    The feature with index j in the file is column j of the matrix, whether the file counts from 0
    or from 1.
    """
    lines = [line.encode() for line in text]
    try:
        matrix, labels = _load(lines)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{source}, line {_first_bad_line(lines)} is not a label followed by index:value pairs "
            f"in rising order ({error}). If the file is not in LIBSVM's format, give "
            f"{option('delimiter', ...)}."
        ) from None
    first_index = int(matrix.indices.min(initial=1) > 0)
    details = {"matrix": matrix, "first_index": first_index, "targets": ("label",)}
    return Sheet.typed(source, {"label": pa.array(labels)}, len(labels), **details)


def _load(lines: list[bytes]) -> Any:
    return load_svmlight_file(io.BytesIO(b"".join(lines)), zero_based=True)


def _first_bad_line(lines: list[bytes]) -> int:
    """Find the first invalid line's number by bisection, since scikit-learn does not report it."""
    first, stop = 0, len(lines)
    while stop - first > 1:
        middle = (first + stop) // 2
        try:
            _load(lines[first:middle])
            first = middle
        except (ValueError, OverflowError):
            stop = middle
    return first + 1
