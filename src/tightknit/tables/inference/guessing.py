"""Type inference: whether a training column holds numbers, dates, booleans or categories."""

import re
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tightknit.core.arrays import Floats
from tightknit.runtime.diagnostics import advice, cell, listing, warn
from tightknit.tables.identifiers import names_codes
from tightknit.tables.notation.numbers import NO_VALUE
from tightknit.tables.notation.patterns import digit_patterns
from tightknit.tables.notation.units import NO_UNIT, units_in
from tightknit.tables.parsing.attempts import Attempt, all_match
from tightknit.tables.parsing.labels import folded
from tightknit.tables.parsing.parser import Parser
from tightknit.tables.sources.cells import TEXT, Cells, matches, stored_values
from tightknit.tables.sources.sheet import TextColumn
from tightknit.tables.table import Categories, Column

_FEW = 12  # The most distinct values that a rating or a capped count usually has.
_SAMPLE = 200
_MANY_CODES = 20

_PADDED = r"^\s*0\d+\s*$"
_SIGNED = r"^\s*([-\x{2212}(]\d|\+0|\d+-\s*$)"
_CLOCK = r"^([01]\d|2[0-3])[0-5]\d([0-5]\d)?$"
_LIST = re.compile(r"\d{1,3}(, ?\d{1,3})*")
_LONG_CLOCK = re.compile(r"(2[4-9]|[3-5]\d):\d\d")
_THREE_PAIRS = re.compile(r"(\d\d)[-/.]\d\d[-/.](\d\d)(?!\d)")
_TWO_YEARS = re.compile(r"\d\d(\d\d)[-/](\d\d)")


def guess(parser: Parser, name: str) -> tuple[str, Column]:
    """Infer a column's kind from its cells, and return the kind and the parsed column."""
    sheet, cells = parser.sheet, parser.sheet.columns[name]
    if name in sheet.nominal:
        return "category", parser.read(name, "category")
    is_text = cells.type == TEXT
    if fits_pattern(parser, name):
        attempt = parser.attempt(sheet.column(name), "date")
        return "date", parser.finish(attempt, sheet.is_in_memory)
    may_be_lists = is_text and matches(cells[:_SAMPLE], r"^\d{1,3}(, ?\d{1,3})+$")
    if may_be_lists and _are_lists(parser, column := sheet.column(name)):
        return "category", parser.categories(column)
    if typed := parser.at_once(name):
        is_code = is_text and typed[0] == "number" and _are_codes(typed[1], cells, sheet.key(name))
        if is_text and sheet.is_in_memory and not is_code:
            parser.allow_strays(name)
        return ("category", parser.read(name, "category")) if is_code else typed
    column = sheet.column(name)
    sample = column.first(_SAMPLE)
    if {text.lower() for text in sample.texts} & {"true", "false"}:
        truths = parser.attempt(column, "boolean")
        if not truths.stray.any():
            return "boolean", parser.finish(truths)
    for kind in ("number", "date"):
        trial = parser.attempt(sample, kind)
        if np.isnan(trial.values[np.isnan(sample.stored) | (kind == "number")]).all():
            continue
        if _fits(attempt := parser.attempt(column, kind)):
            if kind == "number" and (dates := _among_dates(parser, attempt)):
                attempt = dates
            # For a file, an error can name the line to correct. A data frame is already loaded.
            is_lenient = sheet.is_in_memory or attempt.unit != NO_UNIT
            _doubt_parts(parser, attempt)
            if is_lenient:
                parser.allow_strays(name)
            return attempt.kind, parser.finish(attempt, is_lenient, is_guess=True)
    categories = parser.categories(column)
    _warn_of_units(column, categories)
    _warn_of_near_twins(column, categories)
    return "category", categories


def fits_pattern(parser: Parser, name: str) -> bool:
    """Return whether `date_format` names a column, or is for all of them and fits its cells."""
    if not (pattern := parser.formats.pattern(name)):
        return False
    if name in dict(parser.rules.date_format):
        return (stored_values(parser.sheet.columns[name]) or ("",))[0] != "date"
    texts, missing = parser.sheet.column(name).first(_SAMPLE).texts, parser.missing(name)
    return pattern.fits([t for t in texts if not (t.lower() in NO_VALUE or t in missing)])


def _fits(attempt: Attempt) -> bool:
    """Return whether a trial parse succeeded well enough to give the column that type.

    If so, any cells that failed to parse are taken to be mistakes in the data.
    """
    column, stray = attempt.column, attempt.stray
    key = column.sheet.key(column.name)
    parsed = ~np.isnan(attempt.values)
    if attempt.kind == "number" and np.isnan(column.stored).all():
        cells = pa.array(column.texts, TEXT).take(column.codes)
        if _are_codes(attempt.values[column.codes], cells, key):
            return False
    if attempt.kind == "date" and all(map(_is_season, compress(column.texts, attempt.present))):
        return False
    if not stray.any():
        return True
    n_stray, n_parsed = column.count(stray), column.count(parsed)
    if n_parsed < n_stray and parsed.sum() <= stray.sum():
        return False
    is_scale = attempt.present.sum() <= _FEW and n_stray > 2 * stray.sum()  # 1, 2, 3, "4+"
    is_mixture = stray.sum() > 3 and n_stray > n_parsed / 10  # 17599, "PC 17599"
    if are_labels := is_scale or is_mixture or n_stray > n_parsed:
        warn(
            f"{column.cite(stray)} among {attempt.kind}s, so the column is taken as labels. If "
            f"such cells stand for no value, give {advice('kinds', {key: attempt.kind})}."
        )
    return not are_labels


def _doubt_parts(parser: Parser, attempt: Attempt) -> None:
    """Check a parsed column for times or dates whose fields may have been misread.

    Warn if a value such as 45:30, which is read as hours and minutes, may be minutes and seconds.
    Refuse dates that seem to start with a two-digit year.
    """
    column, texts = attempt.column, attempt.column.texts
    if attempt.kind == "number" and any(text.count(":") == 2 for text in texts):
        if any(is_long := [bool(_LONG_CLOCK.fullmatch(text)) for text in texts]):
            warn(
                f"{column.cite(is_long)}, which is read as hours and minutes. If it is minutes and "
                "seconds, write 0: in front."
            )
    elif attempt.kind == "date" and not attempt.pattern:
        if not (found := list(filter(None, map(_THREE_PAIRS.match, texts)))):
            return
        firsts, lasts = ({int(match[i]) for match in found} for i in (1, 2))
        if min(firsts) > 12 and len(lasts) > max(_FEW, 2 * len(firsts)) and max(lasts) <= 31:
            text, key = found[0].string, column.sheet.key(column.name)
            codes = iter(["%y", "%m", "%d", "%H", "%M", "%S", "%f"])
            pattern = re.sub(r"\d+", lambda digits: next(codes, digits[0]), text)
            finding = (
                f"{column.cite([t == text for t in texts])}, which seems to start with the year."
            )
            remedy = f"If it does, give {advice('date_format', {key: pattern})}."
            parser.notes.refusals.add(key, finding, remedy)


def _among_dates(parser: Parser, numbers: Attempt) -> Attempt | None:
    """Return the column parsed as dates, if it mixes written dates with numeric ones, or else None.

    `numbers` is the result of trying to parse it as numbers. A numeric date is, for example, a
    spreadsheet's serial number.
    """
    if not numbers.stray.any():
        return None
    dates = parser.attempt(numbers.column, "date").with_numbers()
    return None if dates.stray.any() else dates


def _are_codes(numbers: Floats, cells: Cells, key: str | int) -> bool:
    """Return whether a column of whole numbers holds category codes, and not quantities.

    Codes have no sign, and are zero-padded, like 007, or have too many digits for a float. `cells`
    is the text that `numbers` was parsed from, and `key` is the column's name in warnings.
    """
    finite = numbers[np.isfinite(numbers)]
    if not len(finite) or (finite != finite.round()).any():
        return False
    least, most = finite.min(), finite.max()
    if least >= 1e15:
        is_time = any(5e8 * ticks < least and most < 2.5e9 * ticks for ticks in (1e6, 1e9))
        return not is_time and matches(cells, r"^\s*\d{16,}\s*$")
    if not matches(cells, _PADDED) or (matches(cells, _SIGNED) and not names_codes(str(key))):
        return False
    cells = cells.filter(np.isfinite(numbers))
    if all_match(cells, _CLOCK) and len(np.unique(finite)) > _FEW and most >= 1300:
        warn(
            f"Column {key!r} seems to hold times of day, such as {cell(cells[0])}. They are "
            "read as numbers."
        )
        return False
    padded = cells.filter(pc.match_substring_regex(cells, _PADDED))
    is_slip = len(padded) < max(2, len(cells) / 50) and len(cells) > 20  # 07, among other numbers
    widths = pc.min_max(pc.utf8_length(cells)).as_py()
    are_codes = not is_slip or widths["min"] == widths["max"] > 3
    if are_codes and len(np.unique(finite)) > _MANY_CODES and not names_codes(str(key)):
        kind = "date" if digit_patterns(cells[:_SAMPLE].to_pylist(), None) else "number"
        warn(
            f"Column {key!r} has leading zeros, as in {cell(padded[0])}, so it is taken as codes. "
            f"If it holds {kind}s, give {advice('kinds', {key: kind})}."
        )
    return are_codes


def _are_lists(parser: Parser, column: TextColumn) -> bool:
    """Return whether texts such as 1,3 are lists of items, and not numbers.

    The comma is unlikely to be a decimal mark if other columns have decimal points.
    """
    name, sheet = column.name, parser.sheet
    attempt = parser.attempt(column, "number")
    texts = list(compress(column.texts, attempt.present))
    if parser.rules.format_for(name, "number") or not all(map(_LIST.fullmatch, texts)):
        return False
    if attempt.stray.any():
        return True
    lists = [list(map(int, text.split(","))) for text in texts]
    is_rising = all(items == sorted(set(items)) for items in lists)
    if attempt.format != "comma" or not (is_rising or len(set().union(*lists)) <= _FEW):
        return False
    floats = [cells for cells in sheet.columns.values() if pa.types.is_floating(cells.type)]
    has_points = any(pc.any(pc.less(pc.floor(cells), cells)).as_py() for cells in floats)
    if are_lists := has_points or "point" in parser.formats.shown("number").values():
        warn(
            f"{column.cite([',' in text for text in column.texts])}, and other columns have "
            "decimal points, so it is taken as a label. If it is a number, give "
            f"{advice('decimal', {sheet.key(name): 'comma'})}."
        )
    return are_lists


def _is_season(text: str) -> bool:
    """Return whether a text is a span of two years, such as 2009-10, and so not a month."""
    match = _TWO_YEARS.fullmatch(text)
    return match is not None and (int(match[2]) - int(match[1])) % 100 == 1


def _warn_of_units(column: TextColumn, categories: Categories) -> None:
    if len(categories.labels) > _FEW and len(units := units_in(categories.labels[:_SAMPLE])) > 1:
        warn(
            f"Column {column.sheet.key(column.name)!r} has numbers in several units "
            f"({listing(units, 3)}), so it is taken as labels. To have numbers, give them one unit."
        )


def _warn_of_near_twins(column: TextColumn, categories: Categories) -> None:
    """Warn if two categories differ only in letter case, spacing or the like."""
    if len(categories.labels) > len(column.codes) / 2 + 20:
        return  # Free text.
    seen: dict[str, str] = {}
    for label in categories.labels:
        if (twin := seen.setdefault(folded(label), label)) != label:
            row = int(np.argmax(categories.codes == categories.labels.index(label)))
            warn(
                f"{column.sheet.locate(column.name, row)} holds {label!r}, and other rows hold "
                f"{twin!r}. They are taken as different categories."
            )
            return
