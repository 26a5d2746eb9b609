"""Deciding what each column of a training file is, and which ones a model cannot learn from."""

import re
import unicodedata
from dataclasses import replace
from itertools import compress

import numpy as np
import pyarrow as pa

from tightknit.core.arrays import Floats
from tightknit.runtime.diagnostics import option, warn
from tightknit.tables.parsing import Attempt, Parser
from tightknit.tables.sheet import TEXT, Cells, Sheet, TextColumn, matches
from tightknit.tables.table import Categories, Column, is_missing

_FEW = 12  # As many distinct values as a rating or a capped count has.
_MANY = 20  # Rows or labels enough to tell identifiers from a small table's ordinary values.
_SAMPLE = 200

_CODE = r"^(0\d+|\d{16,})$"  # 007, or more digits than a float keeps
_TWO_YEARS = re.compile(r"\d\d(\d\d)[-/](\d\d)")
_QUANTITY = re.compile(r"[-+]?\d[\d.,]* ?[^\d\s.,]\D{0,7}|[A-Z]{3} -?\d[\d.,]*")
_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|identifier|index)|row ?(names?|number)?|no\.?|#)|.*[a-z]I[dD]"
)


def guess(parser: Parser, name: str) -> tuple[str, Column]:
    """The column, read as the kind that its text suggests."""
    if name in parser.sheet.nominal:
        return "category", parser.read(name, "category")
    typed, cells = parser.at_once(name), parser.sheet.columns[name]
    if typed and not (cells.type == TEXT and _are_codes(typed[1], cells)):
        return typed
    column = parser.sheet.column(name)
    sample = replace(column, texts=column.texts[:_SAMPLE])
    truths = parser.attempt(sample, "boolean")
    if {text.lower() for text in compress(sample.texts, truths.present)} & {"true", "false"}:
        truths = parser.attempt(column, "boolean")
        if not truths.stray.any():
            return "boolean", parser.finish(truths)
    for kind in ("number", "date"):
        if np.isnan(parser.attempt(sample, kind).values).all():
            continue
        attempt = parser.attempt(column, kind)
        if _fits(attempt):
            advice = f" If the column holds categories, give {option('categorical', name)}."
            return kind, parser.finish(attempt, advice)
    categories = parser.categories(column)
    _warn_of_units(column, categories)
    _warn_of_near_twins(column, categories)
    return "category", categories


def why_useless(name: str, kind: str, column: Column) -> str | None:
    """What the column is, if nothing in it would carry over to new rows."""
    n_present = np.count_nonzero(~is_missing(column))
    if n_present == 0:
        return "empty"
    if isinstance(column, Categories):
        if len(column.labels) <= max(_MANY, n_present / 2):
            return None
        n_spaces = sum(label.count(" ") for label in column.labels)
        return "free text" if n_spaces > 1.5 * len(column.labels) else "identifiers"
    if kind != "number" or (column != column.round()).any():
        return None
    if _IDENTIFIER_NAME.fullmatch(name) and len(np.unique(column)) == len(column):
        return "identifiers"
    counts_rows = len(column) >= _MANY and column[0] in (0, 1) and (np.diff(column) == 1).all()
    return "row numbers" if counts_rows else None


def follows_lines(column: Column, sheet: Sheet) -> bool:
    """Whether it numbers the rows, which `why_useless` cannot see in a sample of them."""
    if isinstance(column, Categories) or len(column) < _MANY:
        return False
    offsets = column - sheet.places.numbers
    files = sheet.places.files
    is_one_file = True if files is None else files[1:] == files[:-1]
    return bool(
        -2 <= offsets.min() <= 0 and np.mean(~(is_one_file & (np.diff(offsets) != 0))) > 0.99
    )


def _fits(attempt: Attempt) -> bool:
    """Whether the column is of the attempt's kind, so that any other text in it is a mistake."""
    column, stray = attempt.column, attempt.stray
    parsed = ~np.isnan(attempt.values)
    if attempt.kind == "number" and _are_codes(attempt.values, pa.array(column.texts, TEXT)):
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
    if is_scale or is_mixture:
        warn(f"{column.cite(stray)} among {attempt.kind}s, so the column is taken as text.")
    return not (is_scale or is_mixture)


def _are_codes(numbers: Floats, texts: Cells) -> bool:
    finite = numbers[np.isfinite(numbers)]
    return bool((finite == finite.round()).all() and matches(texts, _CODE))


def _is_season(text: str) -> bool:
    """Such as 2009-10, which would pass for a month."""
    match = _TWO_YEARS.fullmatch(text)
    return match is not None and (int(match[2]) - int(match[1])) % 100 == 1


def _warn_of_units(column: TextColumn, categories: Categories) -> None:
    if len(categories.labels) > 3 and all(map(_QUANTITY.fullmatch, categories.labels)):
        warn(
            f"{column.cite([text in categories.labels[:1] for text in column.texts])}, so the "
            "column is taken as text. To have it read as numbers, remove the units."
        )


def _warn_of_near_twins(column: TextColumn, categories: Categories) -> None:
    if len(categories.labels) > len(column.codes) / 2 + _MANY:
        return  # Free text.
    seen: dict[str, str] = {}
    for label in categories.labels:
        twin = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if twin != label:
            warn(
                f"{column.cite([text == label for text in column.texts])}, and other rows hold "
                f"{twin!r}. They are taken as different categories."
            )
            return
