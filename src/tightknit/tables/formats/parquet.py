"""Parquet files, through DuckDB."""

import glob
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import duckdb
import numpy as np
from numpy.typing import NDArray

from tightknit.tables.formats.typed import cells_of
from tightknit.tables.sheet import PANDAS_INDEX, Sheet, tidy

_AS_THEY_ARE = ("tinyint", "smallint", "integer", "bigint", "float", "double", "boolean")


def _connect() -> Any:
    """It fetches nothing from the network, and spills nothing into the working folder."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={**offline, "temp_directory": ""})


def read_parquet(path: Path, source: str) -> Sheet:
    pattern = glob.escape(str(path.resolve()))
    with _connect() as connection:
        try:
            table = connection.read_parquet(pattern, hive_partitioning=False)
            # Columns go by position, so that no name from the file enters the query.
            selection = [
                f"{_expression(f'#{i}', kind)} AS c{i}" for i, kind in enumerate(table.types, 1)
            ]
            arrays = list(table.project(", ".join(selection)).fetchnumpy().values())
            schema = "SELECT name, num_children FROM parquet_schema(?)"
            names = _outer_names(connection.execute(schema, [pattern]).fetchall())
        except duckdb.Error as error:
            raise ValueError(f"{source} cannot be read as Parquet: {error}") from None
    columns = dict(zip(names, map(cells_of, arrays), strict=True))
    if len(columns) < len(names):
        raise ValueError(
            f"{source}: more than one column is named {max(names, key=names.count)!r}."
        )
    index = tuple(filter(PANDAS_INDEX.fullmatch, names))
    return Sheet.typed(source, columns, len(arrays[0]), index=index)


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


def _expression(column: str, stored: Any) -> str:
    kind = stored.id
    if kind.removeprefix("u") in _AS_THEY_ARE:
        return column
    if kind.startswith("timestamp"):
        return f"make_timestamp(epoch_us({column}))"  # in UTC, whatever the machine's zone
    has_fraction = kind == "decimal" and dict(stored.children)["scale"] > 0
    return f"{column}::{'DOUBLE' if has_fraction else 'VARCHAR'}"


def write_parquet(columns: Sequence[tuple[str, NDArray[Any]]], file: BinaryIO) -> None:
    folded = [name.lower() for name, _ in columns]
    if len(set(folded)) < len(folded):
        raise ValueError(
            f"Two columns would be named {max(folded, key=folded.count)!r} but for letter case, "
            "which the Parquet writer cannot keep apart. Write CSV instead."
        )
    arrays = {f"c{i}": np.ascontiguousarray(values) for i, (_, values) in enumerate(columns)}
    named = [
        duckdb.ColumnExpression(key).alias(name)
        for key, (name, _) in zip(arrays, columns, strict=True)
    ]
    with _connect() as connection, tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "draft.parquet")
        try:
            connection.register("predictions", arrays)
            connection.table("predictions").select(*named).write_parquet(str(draft))
        except duckdb.IOException as error:
            raise OSError(str(error)) from None
        with draft.open("rb") as written:
            shutil.copyfileobj(written, file)
