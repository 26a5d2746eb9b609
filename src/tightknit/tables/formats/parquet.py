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
from tightknit.tables.sheet import Sheet, tidy

_AS_THEY_ARE = ("tinyint", "smallint", "integer", "bigint", "float", "double", "boolean")
_PANDAS_INDEX = "__index_level_0__"


def _connect() -> Any:
    """It fetches nothing from the network, and spills nothing into the working folder."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={**offline, "temp_directory": ""})


def read_parquet(path: Path, source: str) -> Sheet:
    with _connect() as connection:
        try:
            table = connection.read_parquet(
                glob.escape(str(path.resolve())), hive_partitioning=False
            )
            # Columns go by position, so that no name from the file enters the query.
            selection = [
                f"{_expression(f'#{i}', kind.id)} AS c{i}" for i, kind in enumerate(table.types, 1)
            ]
            arrays = list(table.project(", ".join(selection)).fetchnumpy().values())
            names = [tidy(name) for name in table.columns]
        except duckdb.Error as error:
            raise ValueError(f"{source} cannot be read as Parquet: {error}") from None
    columns = dict(zip(names, map(cells_of, arrays), strict=True))
    index = _PANDAS_INDEX if _PANDAS_INDEX in columns else None
    return Sheet.typed(source, columns, len(arrays[0]), index=index)


def _expression(column: str, kind: str) -> str:
    if kind.removeprefix("u") in _AS_THEY_ARE:
        return column
    if kind.startswith("timestamp"):
        return f"make_timestamp(epoch_us({column}))"  # in UTC, whatever the machine's zone
    return f"{column}::{'DOUBLE' if kind == 'decimal' else 'VARCHAR'}"


def write_parquet(columns: Sequence[tuple[str, NDArray[Any]]], file: BinaryIO) -> None:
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
