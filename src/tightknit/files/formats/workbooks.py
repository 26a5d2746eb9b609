"""The reader for Excel and OpenDocument workbooks, which uses calamine."""

import datetime as dt
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum

from tightknit.files.formats.xlsx_outline import check_size, uncomputed_cells
from tightknit.files.grid import Grid
from tightknit.files.layout import HEAD, Line
from tightknit.files.options import header_lines
from tightknit.files.reading import Reading
from tightknit.runtime.diagnostics import InputError, advice, counted, listing, suggestion, warn
from tightknit.tables.notation.texts import tidy
from tightknit.tables.sources.cells import Cells, object_cells, text_of
from tightknit.tables.sources.sheet import Sheet

_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")


class _Stored(str):
    """A workbook cell as a string, with its original number, date or boolean in `value`.

    The string is used to infer the table's layout.
    """

    __slots__ = ("value",)
    value: Any


def read_workbook(path: Path, reading: Reading) -> Sheet:
    source, wanted = reading.source, reading.options.sheet
    try:
        check_size(path, source)
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        name = _choose(workbook, path, reading) if wanted is None else _find(workbook, reading)
        source = f"{source}, sheet {name!r}"
        if uncomputed := uncomputed_cells(path, name, source):
            warn(
                f"{source} has {counted(len(uncomputed), 'formula')} with no stored result, the "
                f"first in {uncomputed[0]}. They are read as empty. Open and save the workbook in "
                "a spreadsheet first."
            )
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=not _is_open_document(path))
        rows, (top, left) = sheet.to_python(), sheet.start or (0, 0)
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, PasswordError) or _ENCRYPTED in path.read_bytes():
            raise ValueError(f"{source} has a password. Save a copy without one.") from None
        raise ValueError(f"{source} cannot be read as a workbook: {error}.") from None

    def records(first: int, stop: int) -> Iterator[Line]:
        for i in range(first, min(stop, len(rows))):
            cells = list(map(_text, rows[i]))
            if not skip.has(top + 1 + i, next(filter(None, cells), "")):
                yield Line(top + 1 + i, cells)

    skip, n_head = reading.skip, HEAD + max(header_lines(reading.options.header), default=0)
    head = list(islice(records(0, len(rows)), n_head))
    grid = Grid(head, reading._replace(source=source))
    first = grid.first_rows[0].line - top - 1 if grid.first_rows else len(rows)
    # A merged value fills each of its cells, unless it is a title or a total.
    for (a, b), (c, d) in sheet.merged_cell_ranges or ():
        row, column, last_row, last_column = a - top, b - left, c - top, d - left
        is_data = first <= row < len(rows) - 1 and 0 <= column < len(rows[0])
        if is_data and (row != last_row or sum(cell != "" for cell in rows[row]) != 1):
            for cells in rows[row : last_row + 1]:
                span = slice(column, last_column + 1)
                cells[span] = [rows[row][column]] * len(cells[span])
    return next(grid.sheets(iter([grid.block(records(first, len(rows)), _column)])))


def _is_open_document(path: Path) -> bool:
    return zipfile.is_zipfile(path) and zipfile.Path(path, "mimetype").exists()


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    text = _Stored(text_of(value.total_seconds() if isinstance(value, dt.timedelta) else value))
    text.value = value
    return text


def _column(texts: Sequence[str]) -> Cells:
    return object_cells([getattr(text, "value", text) for text in texts])


def _find(workbook: Any, reading: Reading) -> str:
    """Return the name of the worksheet that the `sheet` option gives by name or position."""
    source, name = reading.source, str(reading.options.sheet)
    names: list[str] = workbook.sheet_names
    for title in names:
        if title.casefold() == name.casefold():
            return title
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return names[int(name) - 1]
    hint = suggestion(name, names) or f" Its sheets are {listing(names)}."
    raise ValueError(f"{source} has no sheet {name!r}.{hint}")


def _choose(workbook: Any, path: Path, reading: Reading) -> str:
    """Return the name of the worksheet to read, or raise an error if the choice is ambiguous.

    It is the only visible sheet that is not empty or, among several, the only one that has the
    expected column names.
    """
    source, wanted = reading.source, {tidy(name).casefold() for name in reading.expected.names}
    visible = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    names, fits = visible or workbook.sheet_names, {}
    if len(names) == 1:
        return str(names[0])
    for name in names:
        uncomputed_cells(path, name, f"{source}, sheet {name!r}")  # checks the size before loading
        if rows := workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=HEAD):
            fits[name] = wanted <= {tidy(text_of(cell)).casefold() for cell in chain(*rows)}
    candidates = [name for name in fits if fits[name]] or list(fits) or names[:1]
    if len(candidates) != 1:
        raise InputError(
            f"{source} has the sheets {listing(candidates)}. Choose one with "
            f"{' or '.join(advice('sheet', name) for name in candidates[:12])}."
        )
    return str(candidates[0])
