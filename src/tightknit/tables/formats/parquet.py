"""Reading Parquet files. DuckDB converts their types, and hands the rows over through Arrow."""

import base64
import glob
import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tightknit.runtime.threads import ahead
from tightknit.tables.formats.typed import cells_of
from tightknit.tables.sheet import PANDAS_INDEX, NoRowsError, Portion, Sheet, tidy

_AS_THEY_ARE = ("tinyint", "smallint", "integer", "bigint", "float", "double", "boolean", "blob")
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# pandas stores a period as a count from 1970. These spell it as pandas does.
_PERIODS = {
    "Y-DEC": "(1970 + {0})::VARCHAR",
    "Q-DEC": "((4 * 1970 + {0}) // 4) || 'Q' || ((4 * 1970 + {0}) % 4 + 1)",
    "M": "strftime(DATE '1970-01-01' + to_months({0}::INT), '%Y-%m')",
    "W-SUN": "(DATE '1969-12-22' + 7 * {0}::INT) || '/' || (DATE '1969-12-28' + 7 * {0}::INT)",
    "D": "(DATE '1970-01-01' + {0}::INT)::VARCHAR",
}
# It fetches nothing from the network, and spills nothing into the working folder. Its cache
# would grow with the file, and each thread or read-ahead would hold another group of rows.
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_file_cache": False,
    "read_ahead_depth": 0,
    "temp_directory": "",
    "threads": 1,
}
_SCHEMA = "SELECT name, num_children FROM parquet_schema(?)"
_ARROW_SCHEMA = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'ARROW:schema'"
_TEXT_BYTES = """
    SELECT sum(size) FROM (
        SELECT sum(total_uncompressed_size) / sum(row_group_num_rows) AS size
        FROM parquet_metadata(?) WHERE type = 'BYTE_ARRAY' AND row_group_num_rows > 0
        GROUP BY column_id
    )
"""
_MOST_ROWS = 1_000_000
# DuckDB holds a page and a dictionary of each column that it is reading: about 2 MB.
_PIECE_BYTES_A_COLUMN, _LEAST_COLUMNS = 250_000, 40


def read_parquet(path: Path, source: str, portion: Portion) -> Iterator[Sheet]:
    pattern, n_rows = glob.escape(str(path.resolve())), 0
    with duckdb.connect(config=_SETTINGS) as connection:
        connection.execute("SET disable_parquet_prefetching = true")  # of whole groups of rows
        connection.execute("SET enable_progress_bar = false")  # it is on at a prompt
        try:
            names = _outer_names(connection.execute(_SCHEMA, [pattern]).fetchall())
            if len(set(names)) < len(names):
                twin = max(names, key=names.count)
                raise ValueError(f"{source}: more than one column is named {twin!r}.")
            [(text_bytes,)] = connection.execute(_TEXT_BYTES, [pattern]).fetchall()
            row_bytes = 8 * len(names) + 3 * (text_bytes or 0) + portion.extra
            table = connection.read_parquet(pattern, hive_partitioning=False)
            meanings = _meanings(connection.execute(_ARROW_SCHEMA, [pattern]).fetchall())
            # Columns go by position, so that no name from the file enters the query.
            selection = [
                f"{_expression(f'#{i}', kind, meanings.get(name))} AS c{i}"
                for i, (name, kind) in enumerate(zip(names, table.types, strict=True), 1)
            ]
            size = int(min(_MOST_ROWS, 1 + portion.n_bytes / row_bytes))
            is_bounded = portion.is_binding and path.stat().st_size > portion.n_bytes
            abreast = int(portion.n_bytes / _PIECE_BYTES_A_COLUMN) if is_bounded else len(names)
            batches = _batches(table, selection, size, max(abreast, _LEAST_COLUMNS))
            index = tuple(filter(PANDAS_INDEX.fullmatch, names))
            for arrays in ahead(batches):
                columns = dict(zip(names, map(cells_of, map(_values, arrays)), strict=True))
                sheet = Sheet.typed(source, columns, len(arrays[0]), index=index)
                yield replace(sheet, lines=n_rows + sheet.lines)
                n_rows += len(sheet)
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise ValueError(f"{source} cannot be read as Parquet: {error}") from None
    if not n_rows:
        raise NoRowsError(f"{source} has no rows.")


def _batches(table: Any, selection: list[str], size: int, abreast: int) -> Iterator[list[Any]]:
    """The columns of `size` rows at a time. Too many to read abreast go by way of the disk."""
    if len(selection) <= abreast:
        for batch in table.project(", ".join(selection)).to_arrow_reader(size):
            yield batch.columns
        return
    with ExitStack() as stack:
        readers = []
        for first in range(0, len(selection), abreast):
            file = stack.enter_context(tempfile.TemporaryFile())
            batches = table.project(", ".join(selection[first : first + abreast]))
            batches = batches.to_arrow_reader(size)
            with pa.ipc.new_stream(file, batches.schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
            file.seek(0)
            readers.append(pa.ipc.open_stream(file))
        for side_by_side in zip(*readers, strict=True):
            yield [column for batch in side_by_side for column in batch.columns]


def _values(column: Any) -> NDArray[Any]:
    if column.null_count and pa.types.is_integer(column.type):  # floats would lose digits
        gaps = column.is_null().to_numpy(zero_copy_only=False)
        return np.ma.masked_array(column.fill_null(0).to_numpy(), gaps)
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _outer_names(schema: list[tuple[str, int | None]]) -> list[str]:
    """From the file's tree of fields. DuckDB renames those that differ only in letter case."""
    names, n_inner = [], 0
    for name, n_children in schema[1:]:
        if n_inner:
            n_inner -= 1
        else:
            names.append(tidy(name))
        n_inner += n_children or 0
    return names


def _meanings(metadata: list[tuple[bytes]]) -> dict[str, str | None]:
    """Parquet has no durations or periods, so DuckDB sees integers. Arrow's schema knows better."""
    return {
        tidy(field.name): _meaning(field)
        for (text,) in metadata
        for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
    }


def _meaning(field: Any) -> str | None:
    """SQL, with {0} for the column of integers."""
    if pa.types.is_duration(field.type):
        return f"{{0}} / {_TICKS_A_SECOND[field.type.unit]}"
    # Arrow turns these notes into a type, but only once pandas has registered it.
    notes = field.metadata or {}
    if notes.get(b"ARROW:extension:name") == b"pandas.period":
        return _PERIODS.get(json.loads(notes[b"ARROW:extension:metadata"])["freq"])
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return _PERIODS.get(field.type.freq)
    return None


def _expression(column: str, stored: Any, meaning: str | None) -> str:
    kind = stored.id
    if meaning and kind == "bigint":
        return meaning.format(column)
    if kind == "interval":
        return f"epoch({column})"
    if kind.removeprefix("u") in _AS_THEY_ARE:
        return column
    if kind == "timestamptz_ns":
        column += "::TIMESTAMPTZ"  # the only such type that epoch_us does not take
    if kind.startswith("timestamp"):
        return f"make_timestamp(epoch_us({column}))"  # in UTC, whatever the machine's zone
    has_fraction = kind == "decimal" and dict(stored.children)["scale"] > 0
    return f"{column}::{'DOUBLE' if has_fraction else 'VARCHAR'}"
