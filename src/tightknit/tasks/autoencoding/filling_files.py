"""Filling the gaps of files, a chunk at a time, with every other cell as the files hold it."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tightknit.files.source import Source
from tightknit.model.model import Model
from tightknit.runtime.diagnostics import listing
from tightknit.tables.sources.cells import MIXED, text_of, texts_and_numbers
from tightknit.tables.sources.sheet import Sheet, Written
from tightknit.tasks.autoencoding.filling import (
    FillingWatch,
    filled_arrow,
    gaps_of,
    warn_of_nested_gaps,
)
from tightknit.tasks.autoencoding.networks import Networks


def filled_files(source: Source, model: Model, networks: Networks) -> Iterator[Any]:
    """Yield each chunk as an Arrow table, with the first chunk's columns in their order."""
    reader, watch, first, nested = model.reader, FillingWatch(model), None, dict[str, None]()
    ways = {"may_be_empty": True, "as_written": True}
    for parser in reader.parsers(source, watch.notes, model.row_bytes, (), **ways):
        sheet, table = parser.sheet, watch.add(reader.read_features(parser))
        if sheet.matrix is not None:
            raise ValueError(f"{sheet.source} is sparse: what it leaves out is 0, and not a gap.")
        # A column that the model knows by another name is in the sheet under both.
        found = (each for each in gaps_of(table, networks, watch) if each.name in sheet.columns)
        owners, columns = {id(sheet.columns[each.name]): each for each in found}, []
        for name, stored, cells in sheet.written or _as_written(sheet):
            stored = texts_and_numbers(stored)[0] if stored.type == MIXED else stored
            gaps = owners.pop(id(cells), None)
            columns.append((name, filled_arrow(stored, gaps, model.origin) if gaps else stored))
        nested |= dict.fromkeys(each.name for each in owners.values())
        piece = pa.table([cells for _, cells in columns], [text_of(name) for name, _ in columns])
        first = first or (sheet.source, piece.schema)
        yield _like_the_first(piece, sheet.source, *first)
    warn_of_nested_gaps(list(nested))
    watch.warn()


def _as_written(sheet: Sheet) -> list[Written]:
    distinct: dict[int, Written] = {}
    for name, cells in sheet.columns.items():
        distinct.setdefault(id(cells), Written(sheet.twins.get(name, name), cells, cells))
    return list(distinct.values())


def _like_the_first(piece: Any, source: str, first_source: str, schema: Any) -> Any:
    remedy = "Fill the files one at a time."
    if piece.column_names != schema.names:
        if sorted(piece.column_names) != sorted(set(schema.names)):
            names = listing(sorted(set(piece.column_names) ^ set(schema.names)) or schema.names)
            raise ValueError(f"{source} and {first_source} differ in the columns {names}. {remedy}")
        piece = piece.select(schema.names)
    for i, (ours, theirs) in enumerate(zip(piece.schema, schema, strict=True)):
        if ours.type != theirs.type:
            is_blank = piece.column(i).null_count == len(piece)
            if not (is_blank or _holds(theirs.type, ours.type)):
                raise ValueError(
                    f"Column {ours.name!r} is {ours.type} in {source}, and {theirs.type} in "
                    f"{first_source}. {remedy}"
                )
            cells = pa.nulls(len(piece), theirs.type) if is_blank else piece[i].cast(theirs.type)
            piece = piece.set_column(i, theirs, cells)
    return piece


def _holds(kind: Any, other: Any) -> bool:
    """Return whether an Arrow type is at least as wide as another."""
    try:
        schemas = [pa.schema([("", each)]) for each in (kind, other)]
        return bool(pa.unify_schemas(schemas, promote_options="permissive")[0].type == kind)
    except pa.ArrowException:
        return False
