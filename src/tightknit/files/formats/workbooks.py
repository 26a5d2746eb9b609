"""Excel and OpenDocument workbooks, through calamine."""

from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from tightknit.files.layout import HEAD, Line, Portion, Reading, sheets_of
from tightknit.runtime.diagnostics import InputError, listing, option, suggestion
from tightknit.tables.sheet import Sheet, text_of, tidy


def read_workbook(path: Path, reading: Reading) -> Sheet:
    source, options, expected, _ = reading
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        wanted = "" if options.sheet is None else str(options.sheet)
        name = _find(workbook, source, wanted) if wanted else _choose(workbook, source, expected)
        sheet = workbook.get_sheet_by_name(name)
        first_line = 1 + (sheet.start or (0, 0))[0]
        rows = enumerate(sheet.to_python(), first_line)
    except CalamineError as error:
        advice = "If it is a zip archive, unpack it first."
        raise ValueError(f"{source} cannot be read as a workbook: {error}. {advice}") from None
    records = (
        Line(line, [text_of(cell, options.decimal) for cell in cells]) for line, cells in rows
    )
    whole = reading._replace(source=f"{source}, sheet {name!r}", portion=Portion())
    return next(sheets_of(records, whole))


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
        raise InputError(
            f"{source} has the sheets {listing(candidates)}. Choose one with "
            f"{option('sheet', ...)}."
        )
    return str(candidates[0])
