"""The readers for Parquet and Feather files, which use Arrow."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import feather, parquet

from tightknit.files.reading import Portion
from tightknit.runtime.atomic_files import blaming_tmpdir
from tightknit.runtime.diagnostics import listing, warn
from tightknit.runtime.threads import ahead
from tightknit.tables.rows import Places
from tightknit.tables.sources.cells import TEXT, typed_cells
from tightknit.tables.sources.sheet import PANDAS_INDEX, NoRowsError, Sheet, distinct_names, tidy

# pandas stores a period as a count from 1970. These functions format it as pandas does.
_PERIODS: dict[str, Callable[[int], Any]] = {
    "Y-DEC": lambda n: 1970 + n,
    "Q-DEC": lambda n: f"{1970 + n // 4}Q{n % 4 + 1}",
    "M": lambda n: np.datetime64(n, "M"),
    "W-SUN": lambda n: f"{np.datetime64(7 * n - 10, 'D')}/{np.datetime64(7 * n - 4, 'D')}",
    "D": lambda n: np.datetime64(n, "D"),
}
_INTERVAL = b"pandas.interval"
_DETAILS = b"ARROW:extension:metadata"
_MOST_ORDERED = 1000  # labels. An order matters only in a target of two classes.
_SPILLED = "the unpacked columns"
_MOST_ROWS = 1_000_000
# Arrow holds a page and a dictionary of each column that it is reading: about 2 MB.
_PIECE_BYTES_A_COLUMN, _LEAST_COLUMNS = 250_000, 40


def read_parquet(path: Path, source: str, portion: Portion) -> Iterator[Sheet]:
    with _refusing(source, "Parquet"), pa.OSFile(str(path)) as stream:
        file, unread = _opened(stream)
        if unread:
            warn(f"{source}: skipped {listing(unread)}, of a type that Arrow cannot read.")
        n_leaves = file.metadata.num_columns
        row_bytes = 8 * _values_a_row(file) + 3 * _text_bytes(file) + portion.extra
        size = _rows_at_a_time(portion, row_bytes)
        is_bounded = portion.is_binding and path.stat().st_size > portion.n_bytes
        abreast = int(portion.n_bytes / _PIECE_BYTES_A_COLUMN) if is_bounded else n_leaves
        batches = ahead(_batches(file, size, max(abreast, _LEAST_COLUMNS)))
        intervals = {leaf.path for leaf in file.schema if leaf.converted_type == "INTERVAL"}
        for sheet in _sheets(file.schema_arrow, batches, source, intervals):
            columns = {name: cells for name, cells in sheet.columns.items() if name not in unread}
            yield replace(sheet, columns=columns)


def read_feather(path: Path, source: str, portion: Portion) -> Iterator[Sheet]:
    """Yield the chunks of a Feather file or an Arrow IPC stream.

    Each record batch is decompressed whole, at the size that it was written in.
    """
    with _refusing(source, "Feather"), pa.OSFile(str(path)) as stream:
        start = stream.read_at(4, 0)
        stream.seek(0)
        if start == b"ARRO":
            reader = pa.ipc.open_file(stream)
            written = map(reader.get_batch, range(reader.num_record_batches))
        elif start == b"FEA1":
            reader = written = feather.read_table(stream).to_reader()
        else:
            reader = written = pa.ipc.open_stream(stream)
        yield from _sheets(reader.schema, _sliced(written, portion), source, set())


def _sliced(batches: Iterable[Any], portion: Portion) -> Iterator[list[Any]]:
    """Yield the columns of Arrow record batches, cut into chunks of limited size.

    `portion` holds the limit in bytes.
    """
    for batch in filter(len, batches):
        row_bytes = 3 * batch.get_total_buffer_size() / len(batch) + 1 + portion.extra
        size = _rows_at_a_time(portion, row_bytes)
        yield from (batch.slice(first, size).columns for first in range(0, len(batch), size))


def _rows_at_a_time(portion: Portion, row_bytes: float) -> int:
    return int(min(_MOST_ROWS, 1 + portion.n_bytes / max(1, row_bytes)))


@contextmanager
def _refusing(source: str, form: str) -> Iterator[None]:
    """Turn a read error in this context into a `ValueError` that names the file and its format.

    An error from writing temporary files is passed on unchanged.
    """
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if _SPILLED in str(error):
            raise
        raise ValueError(f"{source} cannot be read as {form}: {error}") from None


def _opened(stream: Any) -> tuple[Any, list[str]]:
    """Open a Parquet file, and return it with the names of the columns that Arrow cannot read."""
    # Spark's dates after 2262 would overflow in nanoseconds.
    how = {"pre_buffer": False, "buffer_size": 65536, "coerce_int96_timestamp_unit": "us"}
    how |= {"page_checksum_verification": True}
    try:
        return parquet.ParquetFile(stream, **how), []
    except pa.ArrowNotImplementedError:
        # Arrow rejects the whole embedded schema if Polars put Int128 in it, so use Parquet's own.
        size = 8 + int.from_bytes(stream.read_at(4, stream.size() - 8), "little")
        footer = stream.read_at(size, stream.size() - size)
        footer = footer.replace(b"ARROW:schema", b"ARROW:unread")
        metadata = parquet.read_metadata(pa.BufferReader(footer))
        file = parquet.ParquetFile(stream, metadata=metadata, **how)
        return file, [tidy(f.name) for f in file.schema_arrow if f.type == pa.binary(16)]


def _sheets(
    schema: Any, batches: Iterator[list[Any]], source: str, intervals: set[str]
) -> Iterator[Sheet]:
    """Yield a sheet for each batch of columns, or one empty sheet if there are no batches.

    `intervals` names the columns of Parquet's INTERVAL type, which are converted to seconds.
    """
    fields, notes, n_rows = list(schema), schema.pandas_metadata or {}, 0
    if not fields:
        raise NoRowsError(f"{source} has no columns.")
    names, twins = distinct_names([tidy(field.name) for field in fields])
    # pandas' metadata records what Parquet loses: numeric categoricals, and a range index.
    described, indices = notes.get("columns", ()), notes.get("index_columns", ())
    noted = {c.get("field_name") for c in described if c["pandas_type"] == "categorical"}
    pairs = zip(names, fields, strict=True)
    nominal = frozenset(n for n, f in pairs if f.name in noted or pa.types.is_dictionary(f.type))
    ranges = [i for i in indices if isinstance(i, dict) and i["name"] is not None]
    index = tuple(filter(PANDAS_INDEX.fullmatch, names))
    first = next(batches, None) or [pa.nulls(0, field.type) for field in fields]
    for arrays in chain([first], batches):
        for array in arrays:
            array.validate(full=True)
        cells = map(_cells, arrays, fields, (field.name in intervals for field in fields))
        columns, rows = dict(zip(names, cells, strict=True)), n_rows + np.arange(len(arrays[0]))
        for noted_range in ranges:
            values = noted_range["start"] + noted_range["step"] * rows
            columns.setdefault(tidy(str(noted_range["name"])), pa.array(values))
        orders = {
            name: array.dictionary.to_pylist()
            for name, array in zip(names, arrays, strict=True)
            if getattr(array.type, "ordered", False) and len(array.dictionary) <= _MOST_ORDERED
        }
        sheet = Sheet(columns, Places(rows + 1, source), index=index, twins=twins, nominal=nominal)
        yield replace(sheet, orders=orders)
        n_rows += len(rows)


def _values_a_row(file: Any) -> float:
    """Return the mean number of values per row in the first row group, counting list items."""
    if not file.num_row_groups or not (group := file.metadata.row_group(0)).num_rows:
        return float(file.metadata.num_columns)
    return float(sum(group.column(i).num_values for i in range(group.num_columns)) / group.num_rows)


def _text_bytes(file: Any) -> float:
    """Return the mean number of uncompressed bytes of text per row."""
    texts = [i for i, leaf in enumerate(file.schema) if leaf.physical_type == "BYTE_ARRAY"]
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    total = sum(group.column(i).total_uncompressed_size for group in groups for i in texts)
    return float(total / max(1, file.metadata.num_rows))


def _batches(file: Any, size: int, abreast: int) -> Iterator[list[Any]]:
    """Yield the columns of `size` rows at a time.

    If there are more than `abreast` columns, they are read in groups and spilled to temporary
    files.
    """
    schema = file.schema_arrow
    if len(schema) <= abreast:
        yield from (batch.columns for batch in file.iter_batches(size, use_threads=False))
        return
    with ExitStack() as stack:
        readers = []
        for first in range(0, len(schema), abreast):
            names = schema.names[first : first + abreast]
            with blaming_tmpdir(_SPILLED):
                spill = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            writer = pa.ipc.new_stream(spill, pa.schema(map(schema.field, names)))
            for batch in file.iter_batches(size, columns=names, use_threads=False):
                with blaming_tmpdir(_SPILLED):
                    writer.write_batch(batch.select(names))
            spill.seek(0)
            readers.append(pa.ipc.open_stream(spill))
        for side_by_side in zip(*readers, strict=True):
            yield [column for batch in side_by_side for column in batch.columns]


def _cells(array: Any, field: Any, is_interval: bool) -> Any:
    """Return a column as a plain Arrow array, decoding intervals and pandas' extension types."""
    if is_interval:  # months, days and milliseconds, which Arrow leaves as bytes
        parts = np.frombuffer(b"".join(cell or bytes(12) for cell in array.to_pylist()), "<u4")
        seconds = parts.reshape(-1, 3) @ [30 * 86_400_000, 86_400_000, 1] / 1000
        return pa.array(seconds, mask=np.asarray(array.is_null()))
    # Arrow turns this metadata into an extension type only if pandas has registered that type.
    notes, frequency = field.metadata or {}, getattr(array.type, "freq", "")
    if notes.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(notes[_DETAILS])["freq"]
    if frequency:
        array = getattr(array, "storage", array)
    if spell := _PERIODS.get(frequency):
        return pa.array([None if n is None else str(spell(n)) for n in array.to_pylist()], TEXT)
    extension = getattr(array.type, "extension_name", "").encode()
    if _INTERVAL in (extension, *notes.values()):
        return _intervals(getattr(array, "storage", array), array.type, notes)
    return typed_cells(array.storage if isinstance(array, pa.FixedShapeTensorArray) else array)


def _intervals(ends: Any, kind: Any, notes: dict[bytes, bytes]) -> Any:
    """Format pandas intervals as text, as pandas does: (0, 1]."""
    closed = getattr(kind, "closed", None) or json.loads(notes[_DETAILS])["closed"]
    opening, closing = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
    cells = ends.to_pylist()
    return pa.array([c and f"{opening}{c['left']}, {c['right']}{closing}" for c in cells], TEXT)
