"""The readers for Parquet and Feather files, which use Arrow."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import feather, parquet

from tightknit.files.reading import Portion, Reading
from tightknit.runtime.atomic_files import blaming_tmpdir
from tightknit.runtime.diagnostics import listing, warn
from tightknit.runtime.threads import ahead
from tightknit.tables.arrow_types import TEXT_COPIES, decoded_sizes, plain
from tightknit.tables.notation.texts import tidy
from tightknit.tables.rows import Places
from tightknit.tables.sources.cells import typed_cells
from tightknit.tables.sources.sheet import PANDAS_INDEX, NoRowsError, Sheet, Written, distinct_names

_MOST_ORDERED = 1000  # labels. An order matters only in a target of two classes.
_SPILLED = "the unpacked columns"
_MOST_ROWS, _ROWS_A_PROBE = 1_000_000, 1000
# Arrow holds a page and a dictionary of each column that it is reading: about 2 MB.
_PIECE_BYTES_A_COLUMN, _LEAST_COLUMNS = 250_000, 40


def read_parquet(path: Path, reading: Reading) -> Iterator[Sheet]:
    source, portion, may_use_range = reading.source, reading.portion, reading.may_use_range
    with _refusing(source, "Parquet"), pa.OSFile(str(path)) as stream:
        file, unread = _opened(stream)
        if unread:
            warn(f"{source}: skipped {listing(unread)}, of a type that Arrow cannot read.")
        n_leaves = file.metadata.num_columns
        size = _rows_at_a_time(portion, _row_bytes(file, portion) + portion.extra)
        is_bounded = portion.is_binding and path.stat().st_size > portion.n_bytes
        abreast = int(portion.n_bytes / _PIECE_BYTES_A_COLUMN) if is_bounded else n_leaves
        batches = ahead(_cut(_batches(file, size, max(abreast, _LEAST_COLUMNS)), portion))
        intervals = {leaf.path for leaf in file.schema if leaf.converted_type == "INTERVAL"}
        ranges = _ranges(file.schema_arrow, path, may_use_range)
        for sheet in _sheets(file.schema_arrow, batches, reading, ranges, intervals):
            columns = {name: cells for name, cells in sheet.columns.items() if name not in unread}
            yield replace(sheet, columns=columns)


def read_feather(path: Path, reading: Reading) -> Iterator[Sheet]:
    """Yield the chunks of a Feather file or an Arrow IPC stream.

    Each record batch is decompressed whole, at the size that it was written in.
    """
    with _refusing(reading.source, "Feather"), pa.OSFile(str(path)) as stream:
        schema, written = _feather(stream)
        batches = _cut(_sliced(written, reading.portion), reading.portion)
        yield from _sheets(
            schema, batches, reading, _ranges(schema, path, reading.may_use_range), set()
        )


def have_own_ranges(paths: Sequence[Path]) -> bool:
    """Return whether pandas' named range index, in those files that have one, is each file's own.

    The parts of a table often copy one range, which may fit some of them by chance. So the ranges
    count only if all of them fit, and no two are the same.
    """
    ranges = []
    for path in paths:
        try:
            index, n_rows = _outline(path)
        except (pa.ArrowException, OSError):  # Its reader will say what is wrong.
            return False
        own = [values for values in index.values() if values is not None and n_rows]
        if not index or any(len(values) != n_rows for values in own):
            return False
        ranges += own
    return len(set(ranges)) == len(ranges)


def _outline(path: Path) -> tuple[dict[str, range | None], int]:
    """Return the `_named_index` of a file in any format and, if it has one, its number of rows."""
    if path.is_file():  # A pipe can be read only once.
        with pa.OSFile(str(path)) as stream:
            if (start := stream.read_at(4, 0)) == b"PAR1":
                file, _ = _opened(stream)
                return _named_index(file.schema_arrow), file.metadata.num_rows
            if start in (b"ARRO", b"\xff" * 4) and (index := _named_index(_feather(stream)[0])):
                first_column = pa.ipc.IpcReadOptions(included_fields=[0])
                return index, sum(map(len, _feather(stream, first_column)[1]))
    return {}, 0


def _named_index(schema: Any) -> dict[str, range | None]:
    """Return the levels of pandas' named index, each with its range, or None if it is a column."""
    index: dict[str, range | None] = {}
    for level in (schema.pandas_metadata or {}).get("index_columns", ()):
        name = level["name"] if isinstance(level, dict) else level
        if name is not None and not PANDAS_INDEX.fullmatch(name := tidy(str(name))):
            is_column = isinstance(level, str) or name in map(tidy, schema.names)
            index[name] = None if is_column else range(*map(level.get, ("start", "stop", "step")))
    return index


def _ranges(schema: Any, path: Path, may_use_range: bool) -> dict[str, range]:
    """Return pandas' named range index, unless it may be left over from other rows."""
    ranges = {name: values for name, values in _named_index(schema).items() if values is not None}
    if not ranges or (may_use_range and have_own_ranges([path])):
        return ranges
    warn(
        f"pandas' index {listing(list(ranges))} is left out, because it was stored as a range that "
        "may belong to other rows. To keep it, call reset_index() before saving."
    )
    return {}


def _feather(stream: Any, options: Any = None) -> tuple[Any, Iterable[Any]]:
    """Return the schema and the record batches of a Feather file or an Arrow IPC stream."""
    start = stream.read_at(4, 0)
    stream.seek(0)
    if start == b"ARRO":
        file = pa.ipc.open_file(stream, options=options)
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    if start == b"FEA1":
        reader = feather.read_table(stream).to_reader()
    else:
        reader = pa.ipc.open_stream(stream, options=options)
    return reader.schema, reader


def _sliced(batches: Iterable[Any], portion: Portion) -> Iterator[list[Any]]:
    """Yield the columns of Arrow record batches, cut into chunks of limited size.

    `portion` holds the limit in bytes.
    """
    for batch in filter(len, batches):
        row_bytes = 3 * batch.get_total_buffer_size() / len(batch) + 1 + portion.extra
        size = _rows_at_a_time(portion, row_bytes)
        yield from (batch.slice(first, size).columns for first in range(0, len(batch), size))


def _cut(batches: Iterable[list[Any]], portion: Portion) -> Iterator[list[Any]]:
    """Yield the validated batches, with any that would decode to too many bytes cut up."""
    for arrays in batches:
        for array in arrays:
            array.validate(full=True)
        # The batch's size already allows for plain columns.
        coded = [a for a in arrays if portion.n_bytes < np.inf and not _is_plain(a.type)]
        if isinstance(sizes := sum(map(decoded_sizes, coded)), int):
            yield arrays
            continue
        ends = np.cumsum(sizes)
        marks = np.linspace(0, ends[-1], 1 + max(1, round(ends[-1] / portion.n_bytes)))
        for first, last in pairwise(np.unique(np.searchsorted(ends, marks, "right"))):
            yield [array[first:last] for array in arrays]


def _is_plain(kind: Any) -> bool:
    return bool(pa.types.is_primitive(kind) or kind in (pa.string(), pa.large_string()))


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
    schema: Any,
    batches: Iterator[list[Any]],
    reading: Reading,
    ranges: dict[str, range],
    intervals: set[str],
) -> Iterator[Sheet]:
    """Yield a sheet for each batch of columns, or one empty sheet if there are no batches.

    `intervals` names the columns of Parquet's INTERVAL type, which are converted to seconds.
    """
    fields, notes, n_rows = list(schema), schema.pandas_metadata or {}, 0
    source = reading.source
    if not fields:
        raise NoRowsError(f"{source} has no columns.")
    names, twins = distinct_names([tidy(field.name) for field in fields])
    described = notes.get("columns", ())  # Parquet itself loses numeric categoricals.
    noted = {c.get("field_name") for c in described if c["pandas_type"] == "categorical"}
    pairs = zip(names, fields, strict=True)
    nominal = frozenset(n for n, f in pairs if f.name in noted or pa.types.is_dictionary(f.type))
    index = tuple(filter(PANDAS_INDEX.fullmatch, names))
    first = next(batches, None) or [pa.nulls(0, field.type) for field in fields]
    for arrays in chain([first], batches):
        cells = map(_cells, arrays, fields, (field.name in intervals for field in fields))
        columns, rows = dict(zip(names, cells, strict=True)), n_rows + np.arange(len(arrays[0]))
        columns |= {name: pa.array(r.start + r.step * rows) for name, r in ranges.items()}
        orders = {
            name: array.dictionary.to_pylist()
            for name, array in zip(names, arrays, strict=True)
            if getattr(array.type, "ordered", False) and len(array.dictionary) <= _MOST_ORDERED
        }
        sheet = Sheet(columns, Places(rows + 1, source), index=index, twins=twins, nominal=nominal)
        if reading.expected.as_written:
            written = list(map(Written, schema.names, arrays, columns.values()))
            written += [Written(name, columns[name], columns[name]) for name in ranges]
            sheet = replace(sheet, written=written)
        yield replace(sheet, orders=orders)
        n_rows += len(rows)


def _row_bytes(file: Any, portion: Portion) -> float:
    """Return about how many bytes a row of a Parquet file takes while it is being read.

    The footer gives only means, and the size of text after its encoding has removed repeats. So
    under a memory limit, text and lists are measured too, and the largest rows count.
    """
    n_rows, leaves = max(1, file.metadata.num_rows), list(file.schema)
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    texts = [i for i, leaf in enumerate(leaves) if leaf.physical_type == "BYTE_ARRAY"]
    lists = [i for i, leaf in enumerate(leaves) if leaf.max_repetition_level]
    n_text = sum(group.column(i).total_uncompressed_size for group in groups for i in texts)
    n_items = sum(group.column(i).num_values for group in groups for i in lists)
    mean = 8 * len(leaves) + (8 * n_items + TEXT_COPIES * n_text) / n_rows
    read, size, most = _reader(file), min(_ROWS_A_PROBE, _rows_at_a_time(portion, mean)), 0
    for field in file.schema_arrow if portion.is_binding else ():
        if not (pa.types.is_primitive(field.type) or pa.types.is_dictionary(field.type)):
            probes = read(size, [field.name])
            most += max((probe.get_total_buffer_size() for probe in probes), default=0)
    return float(max(mean, 8 * len(leaves) + TEXT_COPIES * most / size))


def _reader(file: Any) -> Callable[..., Iterator[Any]]:
    """Return a function that yields record batches, given their size and any columns' names."""
    # A dictionary cannot span row groups, so every column's batches must end where they do.
    is_apart = any("dictionary<" in str(field.type) for field in file.schema_arrow)
    spans = [[i] for i in range(file.num_row_groups)] if is_apart else [None]
    return lambda size, names=None: chain.from_iterable(
        file.iter_batches(size, groups, names, use_threads=False) for groups in spans
    )


def _batches(file: Any, size: int, abreast: int) -> Iterator[list[Any]]:
    """Yield the columns of `size` rows at a time.

    If there are more than `abreast` columns, they are read in groups and spilled to temporary
    files.
    """
    schema, read = file.schema_arrow, _reader(file)
    if len(schema) <= abreast:
        yield from (batch.columns for batch in read(size))
        return
    with ExitStack() as stack:
        readers = []
        for first in range(0, len(schema), abreast):
            names = schema.names[first : first + abreast]
            with blaming_tmpdir(_SPILLED):
                spill = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            writer = pa.ipc.new_stream(spill, pa.schema(map(schema.field, names)))
            for batch in read(size, names):
                with blaming_tmpdir(_SPILLED):
                    writer.write_batch(batch.select(names))
            spill.seek(0)
            readers.append(pa.ipc.open_stream(spill))
        for side_by_side in zip(*readers, strict=True):
            yield [column for batch in side_by_side for column in batch.columns]


def _cells(array: Any, field: Any, is_interval: bool) -> Any:
    """Return a column as a plain Arrow array, with Parquet's intervals in seconds."""
    if is_interval:  # months, days and milliseconds, which Arrow leaves as bytes
        parts = np.frombuffer(b"".join(cell or bytes(12) for cell in array.to_pylist()), "<u4")
        seconds = parts.reshape(-1, 3) @ [30 * 86_400_000, 86_400_000, 1] / 1000
        return pa.array(seconds, mask=np.asarray(array.is_null()))
    return typed_cells(plain(array, field.metadata) if field.metadata else array)
