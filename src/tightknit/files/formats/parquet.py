"""Parquet files, through Arrow."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from tightknit.files.layout import Portion
from tightknit.runtime.threads import ahead
from tightknit.tables.rows import Places
from tightknit.tables.sheet import PANDAS_INDEX, NoRowsError, Sheet, text_cells, tidy, typed_cells

# pandas stores a period as a count from 1970. These spell it as pandas does.
_PERIODS: dict[str, Callable[[int], Any]] = {
    "Y-DEC": lambda n: 1970 + n,
    "Q-DEC": lambda n: f"{1970 + n // 4}Q{n % 4 + 1}",
    "M": lambda n: np.datetime64(n, "M"),
    "W-SUN": lambda n: f"{np.datetime64(7 * n - 10, 'D')}/{np.datetime64(7 * n - 4, 'D')}",
    "D": lambda n: np.datetime64(n, "D"),
}
_MOST_ROWS = 1_000_000
# Arrow holds a page and a dictionary of each column that it is reading: about 2 MB.
_PIECE_BYTES_A_COLUMN, _LEAST_COLUMNS = 250_000, 40


def read_parquet(path: Path, source: str, portion: Portion) -> Iterator[Sheet]:
    n_rows = 0
    try:
        # Spark's dates past 2262 would wrap round in nanoseconds.
        how = {"pre_buffer": False, "buffer_size": 65536, "coerce_int96_timestamp_unit": "us"}
        with parquet.ParquetFile(pa.OSFile(str(path)), **how) as file:
            fields = list(file.schema_arrow)
            names = [tidy(field.name) for field in fields]
            if len(set(names)) < len(names):
                twin = max(names, key=names.count)
                raise ValueError(f"{source}: more than one column is named {twin!r}.")
            row_bytes = 8 * len(names) + 3 * _text_bytes(file) + portion.extra
            size = int(min(_MOST_ROWS, 1 + portion.n_bytes / row_bytes))
            is_bounded = portion.is_binding and path.stat().st_size > portion.n_bytes
            abreast = int(portion.n_bytes / _PIECE_BYTES_A_COLUMN) if is_bounded else len(names)
            intervals = {leaf.path for leaf in file.schema if leaf.converted_type == "INTERVAL"}
            index = tuple(filter(PANDAS_INDEX.fullmatch, names))
            for arrays in ahead(_batches(file, size, max(abreast, _LEAST_COLUMNS))):
                cells = list(map(_cells, arrays, fields, (f.name in intervals for f in fields)))
                places = Places(np.arange(len(cells[0])) + n_rows + 1, source)
                yield Sheet(dict(zip(names, cells, strict=True)), places, index=index)
                n_rows += len(cells[0])
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{source} cannot be read as Parquet: {error}") from None
    if not n_rows:
        raise NoRowsError(f"{source} has no rows.")


def _text_bytes(file: Any) -> float:
    """In the average row."""
    texts = [i for i, leaf in enumerate(file.schema) if leaf.physical_type == "BYTE_ARRAY"]
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    total = sum(group.column(i).total_uncompressed_size for group in groups for i in texts)
    return float(total / max(1, file.metadata.num_rows))


def _batches(file: Any, size: int, abreast: int) -> Iterator[list[Any]]:
    """The columns of `size` rows at a time. Too many to read abreast go by way of the disk."""
    schema = file.schema_arrow
    if len(schema) <= abreast:
        yield from (batch.columns for batch in file.iter_batches(size, use_threads=False))
        return
    with ExitStack() as stack:
        readers = []
        for first in range(0, len(schema), abreast):
            names = schema.names[first : first + abreast]
            spill = stack.enter_context(tempfile.TemporaryFile())
            with pa.ipc.new_stream(spill, pa.schema(map(schema.field, names))) as writer:
                for batch in file.iter_batches(size, columns=names, use_threads=False):
                    writer.write_batch(batch.select(names))
            spill.seek(0)
            readers.append(pa.ipc.open_stream(spill))
        for side_by_side in zip(*readers, strict=True):
            yield [column for batch in side_by_side for column in batch.columns]


def _cells(array: Any, field: Any, is_interval: bool) -> Any:
    if is_interval:  # months, days and milliseconds, which Arrow leaves as bytes
        parts = np.frombuffer(b"".join(cell or bytes(12) for cell in array.to_pylist()), "<u4")
        seconds = parts.reshape(-1, 3) @ [30 * 86_400_000, 86_400_000, 1] / 1000
        return pa.array(seconds, mask=np.asarray(array.is_null()))
    # Arrow turns these notes into a type, but only once pandas has registered it.
    notes, frequency = field.metadata or {}, getattr(array.type, "freq", "")
    if notes.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(notes[b"ARROW:extension:metadata"])["freq"]
    if frequency:
        array = getattr(array, "storage", array)
    if spell := _PERIODS.get(frequency):
        return text_cells(None if count is None else spell(count) for count in array.to_pylist())
    return typed_cells(array)
