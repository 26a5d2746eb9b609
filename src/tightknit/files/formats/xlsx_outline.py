"""Checks on an .xlsx worksheet's XML, for uncomputed formulas and for excessive size.

calamine, the library that reads workbooks, does not report formulas that have no stored result, and
would run out of memory on a huge sheet.
"""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

from tightknit.runtime.checks import LIMITS, refuse_past_limit

_MOST_BYTES, _MOST_CELLS = "bytes in an unpacked workbook", "cells in a workbook's sheet"
_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')
_UNCOMPUTED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
# Every cell in the bounding box of the filled cells takes memory, so it must not be nearly empty.
_SMALL, _MOST_SPANNED_A_FILLED = 2_000_000, 50


def check_size(path: Path, source: str) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LIMITS[_MOST_BYTES]:
                refuse_past_limit(source, _MOST_BYTES)


def uncomputed_cells(path: Path, sheet: str, source: str) -> list[str]:
    """Return the references of the cells whose formulas have no stored result.

    Raise an error if the sheet spans too many cells.
    """
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        if not (member := _member(archive, sheet)):
            return []
        n_filled, rows, letters, uncomputed, rest = 0, set[int](), set[bytes](), [], b""
        last = b"", b""
        with archive.open(member) as file:
            while chunk := file.read(1 << 22):
                xml, _, rest = (rest[-(1 << 22) :] + chunk).rpartition(b"row>")
                if cells := _FILLED.findall(xml):
                    n_filled, last = n_filled + len(cells), cells[-1]
                    letters.update(column for column, _ in cells)
                    rows.update((int(cells[0][1]), int(last[1])))
                uncomputed += _UNCOMPUTED.findall(xml) if b"<f" in xml else []
    columns = list(map(_column_number, letters))
    n_spanned = n_filled and (max(rows) - min(rows) + 1) * (max(columns) - min(columns) + 1)
    if n_spanned > max(_SMALL, _MOST_SPANNED_A_FILLED * n_filled):
        widest = max(letters, key=_column_number).decode()
        raise ValueError(
            f"{source} has {n_filled:,} cells, but they reach to {widest}{max(rows)}. Delete the "
            f"stray cells in row {max(rows)} or column {widest}."
        )
    if n_spanned > LIMITS[_MOST_CELLS]:
        refuse_past_limit(source, _MOST_CELLS)
    return [cell.decode() for cell in uncomputed]


def _member(archive: zipfile.ZipFile, sheet: str) -> str | None:
    """Return the path of a sheet's XML file within the archive, or None if it is not found."""
    try:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    except (KeyError, ElementTree.ParseError):
        return None
    ids = [v for s in sheets if s.get("name") == sheet for k, v in s.items() if k.endswith("}id")]
    for target in (link.get("Target", "") for link in links if link.get("Id") in ids):
        member = target.lstrip("/") if target.startswith("/") else f"xl/{target}"
        return member if member in archive.namelist() else None
    return None


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
