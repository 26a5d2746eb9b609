"""Excel and OpenDocument workbooks, through calamine."""

from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from tightknit.files.grid import HEAD, Portion, sheets_of
from tightknit.files.layout import Line
from tightknit.runtime.diagnostics import InputError, Option, listing, suggestion
from tightknit.tables.sheet import Sheet, text_of, tidy


def read_workbook(
    path: Path,
    source: str,
    wanted: str | int | None,
    header: int | None,
    decimal: str | None,
    expected: Collection[str],
) -> Sheet:
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        name = (
            _choose(workbook, source, expected)
            if wanted is None
            else _find(workbook, source, str(wanted))
        )
        sheet = workbook.get_sheet_by_name(name)
        first_line = 1 + (sheet.start or (0, 0))[0]
        rows = enumerate(sheet.to_python(), first_line)
    except CalamineError as error:
        advice = "If it is a zip archive, unpack it first."
        raise ValueError(f"{source} cannot be read as a workbook: {error}. {advice}") from None
    records = (Line(line, [text_of(cell, decimal) for cell in cells]) for line, cells in rows)
    return next(sheets_of(records, f"{source}, sheet {name!r}", "", header, expected, Portion()))


def _find(workbook: Any, source: str, name: str) -> str:
    names: list[str] = workbook.sheet_names
    for title in names:
        if title.casefold() == name.casefold():
            return title
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return names[int(name) - 1]
    advice = suggestion(name, names) or f" Its sheets are {listing(names)}."
    raise ValueError(f"{source} has no sheet {name!r}.{advice}")


def _choose(workbook: Any, source: str, expected: Collection[str]) -> str:
    """The only sheet with anything in it or, of several, the only one with the expected names."""
    wanted, fits = {tidy(name).casefold() for name in expected}, {}
    if len(workbook.sheet_names) == 1:
        return str(workbook.sheet_names[0])
    for name in workbook.sheet_names:
        if rows := workbook.get_sheet_by_name(name).to_python(nrows=HEAD):
            fits[name] = wanted <= {tidy(str(cell)).casefold() for cell in chain(*rows)}
    candidates = [name for name in fits if fits[name]] or list(fits) or workbook.sheet_names[:1]
    if len(candidates) != 1:
        choice = f"{source} has the sheets {listing(candidates)}. Choose one with "
        raise InputError(choice, Option("sheet", ...), ".")
    return str(candidates[0])
