"""Selection of a training table's features, leaving out identifiers and other useless columns."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from tightknit.runtime.diagnostics import InputError, advice, cell, listing, option, warn
from tightknit.tables.identifiers import IDENTIFIERS, POSTCODE, names_codes, names_identifiers
from tightknit.tables.inference.guessing import fits_pattern, guess
from tightknit.tables.inference.prose import is_text
from tightknit.tables.kinds import label_of
from tightknit.tables.notation.patterns import digit_patterns
from tightknit.tables.origin import AS_ASKED, EMPTY, INDEX, ROW_NUMBERS, Origin, Spelling
from tightknit.tables.parsing.parser import Parser
from tightknit.tables.rules import IGNORE
from tightknit.tables.sources.sheet import Sheet
from tightknit.tables.table import Categories, Column, Table, is_missing

_MANY = 20  # Enough rows or categories to tell identifiers from a small table's ordinary values.
_MOST_SINGLE = 0.6  # share of rows with a unique category, past which few new rows would match one
_TIME = re.compile(r"(?i)t|(.*[ _.-])?(time|step|period|second|minute|hour|day|week|month|year)s?")
_COUNTER = re.compile(
    r"X|(?i:[in]|(_c|col|column|[vx])\d+|id?x|(.*[ _.-])?(row|line|obs|observation|seq|sequence"
    r"|order|place|position|rank|counter|s?num|number|s?no|nr|case|record|entry|sample|item"
    r"|serial)s?\.?)"
)
_DATE = re.compile(
    r"(?i:(.*[ _.-])?(date|yyyymm\w*|datetime|timestamp|datum|dob|day)([ _.-].*)?|.*[ _](at|on))"
    r"|.*[a-z](Date|date)"
)


def choose_features(
    parser: Parser,
    others: Collection[str] = (),
    share: float = 1.0,
    more_to_come: bool = False,
    is_sorted: Callable[[], bool] = bool,
) -> tuple[Table, dict[str, str]]:
    """Parse a table's feature columns, and leave out useless ones such as identifiers.

    Return the `Table` of features, and a dict with the reason why each other column was left out.
    `others` names the columns to skip because they are not features, such as the target. `share` is
    the fraction of the whole table that these rows are a sample of. With `more_to_come`, these rows
    are only the first batch, so more evidence is needed to leave a column out. `is_sorted` tells
    whether the rows are sorted by class.
    """
    sheet, kinds, kept, left_out = parser.sheet, dict(parser.rules.kinds), {}, {}
    needed = dict(parser.rules.needed)
    with parser.notes.refusals.gathered():
        for name in (name for name in sheet.names if name not in others):
            kind = kinds.get(sheet.twins.get(name, name))
            if kind == IGNORE or (name in sheet.index and not (kind or name in needed)):
                left_out[name] = AS_ASKED if kind else INDEX
            elif kind:
                kept[name] = kind, parser.read(name, kind, is_lenient=True)
            elif name in needed:
                kept[name] = guess(parser, name)
            else:
                kept[name] = _by_name(parser, name, *guess(parser, name))
                if _holds_text(name, kept[name][1]):
                    kept[name] = "text", kept[name][1]
                    continue
                reason = why_useless(name, *kept[name], share, more_to_come)
                if name in sheet.nominal and reason != EMPTY:
                    continue
                if reason or (share < 1 and _follows_lines(name, kept[name][1], sheet)):
                    left_out[name] = reason or ROW_NUMBERS
                elif more_to_come and is_missing(kept[name][1]).all():
                    parser.read(name, kept[name][0], is_lenient=True)
    for name in [name for name, why in left_out.items() if why == ROW_NUMBERS]:
        if len(kept) == 1 or _is_measured(sheet.key(name), is_sorted):
            del left_out[name]
    if kept.keys() <= left_out.keys():  # With no other feature, a doubtful column is worth a try.
        for name, (_, column) in kept.items():
            if isinstance(column, Categories) and _repeats(column):
                del left_out[name]
    kinds = {name: _kind_of_index(parser, name) for name, why in left_out.items() if why == INDEX}
    reasons = _reasons(sheet, left_out, kinds | {name: kind for name, (kind, _) in kept.items()})
    kept = {name: typed for name, typed in kept.items() if name not in left_out}
    for name in kept:
        sheet.check_single(name)
    if not kept:
        raise InputError(f"{sheet.source} has no column to learn from. {reasons}".strip())
    dates = [name for name, (kind, _) in kept.items() if kind == "date"]
    pattern = dict(parser.rules.date_format).get(None)
    if pattern and not any(fits_pattern(parser, name) for name in dates):
        warn(f"No column of {sheet.source} is spelled as {option('date_format', pattern)}.")
    if reasons and not parser.notes.refusals:
        warn(reasons)
    return Table.of(list(kept.values()), list(kept), parser.clocks), left_out


def _is_measured(key: str | int, is_sorted: Callable[[], bool]) -> bool:
    """Return whether a column that runs 0, 1, 2, ... is a measurement, such as a dose.

    It is not if its name says that it counts rows, or if it would give sorted classes away.
    Otherwise, a warning says how it is taken.
    """
    if _COUNTER.fullmatch(name := str(key)) or name.isdecimal() or is_sorted():
        return False
    warn(
        f"Column {key!r} rises by one in each row, and is taken as a measurement. If it only "
        f"numbers the rows, give {advice('kinds', {key: IGNORE})}."
    )
    return True


def _kind_of_index(parser: Parser, name: str) -> str:
    """Return the kind that suits a column which has not been parsed."""
    sheet = parser.sheet.take(np.arange(min(len(parser.sheet), _MANY)))
    attempts = (Parser(sheet).attempt(sheet.column(name), kind) for kind in ("number", "date"))
    return next((attempt.kind for attempt in attempts if not attempt.stray.any()), "category")


def origin_of(parser: Parser, left_out: dict[str, str]) -> Origin:
    """Return a record of the training table's layout and formats, as `parser` found them.

    The model keeps this `Origin` so that it can parse later tables the same way. `left_out` maps
    each dropped column to the reason for dropping it.
    """
    sheet, rules, spellings = parser.sheet, parser.rules, {}
    for name in (name for name in sheet.names if name not in left_out):
        spelling = parser.spellings.get(name, Spelling())
        if words := rules.words(name) - rules.words(None):
            spelling = replace(spelling, missing=tuple(sorted(words.union(spelling.missing))))
        if order := rules.format_for(name, "date") if spelling.zones is not None else None:
            spelling = replace(spelling, format=order, is_given=True)
        if spelling != Spelling():
            spellings[name] = spelling
    given = {kind: form for kind in ("number", "date") if (form := rules.format_for(None, kind))}
    unlisted = (INDEX,) if sheet.is_in_memory else (INDEX, AS_ASKED)
    return Origin(
        columns=tuple(sheet.names),
        left_out=left_out,
        has_header=sheet.has_header,
        delimiter=None if sheet.is_in_memory else sheet.delimiter,
        missing=tuple(sorted(rules.words(None))),
        notations=parser.formats.followed | given,
        array_widths=dict(sheet.array_widths),
        first_index=None if sheet.matrix is None else sheet.first_index,
        spellings=spellings,
        ignored=tuple(name for name, why in left_out.items() if why not in unlisted),
    )


def why_useless(
    name: str, kind: str, column: Column, share: float = 1.0, more_to_come: bool = False
) -> str | None:
    """Return why a column is useless as a feature, or None if it may be useful.

    The reason is "empty", "identifiers" or "row numbers". `share` is the fraction of the whole
    table that these rows are a sample of. `more_to_come` means that they are only the first batch.
    """
    is_present = ~is_missing(column)
    if not (n_present := np.count_nonzero(is_present)):
        return None if more_to_come else EMPTY
    if isinstance(column, Categories):
        # Categories repeat less often in a sample than in the whole table, so correct for that.
        n_single = np.count_nonzero(np.bincount(column.codes[is_present]) == 1)
        share_single = (n_single / n_present) ** (1 / share)
        if len(column.labels) <= _MANY or share_single < (1 if more_to_come else _MOST_SINGLE):
            return None
        return IDENTIFIERS
    values = column[is_present]
    if kind != "number" or (values != values.round()).any():
        return None
    # Allow some duplicates: rows may repeat, and floats cannot tell very long numbers apart.
    if names_identifiers(name) and len(np.unique(values)) > max(1, 0.95 * n_present):
        return IDENTIFIERS
    counts_rows = n_present >= _MANY and values[0] in (0, 1) and (np.diff(values) == 1).all()
    return ROW_NUMBERS if counts_rows and not _TIME.fullmatch(name) else None


def _holds_text(name: str, column: Column) -> bool:
    return isinstance(column, Categories) and not names_codes(name) and is_text(column)


def _repeats(column: Categories) -> bool:
    return len(column.labels) < 0.9 * int(np.count_nonzero(column.codes >= 0))


def _follows_lines(name: str, column: Column, sheet: Sheet) -> bool:
    """Return whether a column holds row numbers, by comparing it with the rows' line numbers.

    This works on a random sample of the rows, in which row numbers are no longer consecutive.
    """
    if isinstance(column, Categories) or len(column) < _MANY or _TIME.fullmatch(name):
        return False
    offsets, files = np.nan_to_num(column - sheet.places.numbers), sheet.places.files
    is_one_file = True if files is None else files[1:] == files[:-1]
    is_steady = np.mean(~(is_one_file & (np.diff(offsets) != 0))) > 0.99
    return bool(-2 <= offsets.min() <= 1 and is_steady and np.isnan(column).mean() < 0.01)


def _by_name(parser: Parser, name: str, kind: str, column: Column) -> tuple[str, Column]:
    """Return a column's kind and values, after checking whether its name suggests another kind.

    A numeric column that is named like a postcode is parsed again as categories, if its values
    repeat. If they do not, or if the numbers seem to be dates, there is only a warning.
    """
    is_postcode, is_date = POSTCODE.fullmatch(name), _DATE.fullmatch(name)
    if kind != "number" or isinstance(column, Categories) or not (is_postcode or is_date):
        return kind, column
    values = column[~np.isnan(column)]
    least, most = values.min(initial=np.inf), values.max(initial=-np.inf)
    if is_postcode and least >= 0 and 1000 <= most < 1e9 and not (values % 1).any():
        if not why_useless(name, "category", labels := parser.read(name, "category")):
            return "category", labels
        warn(
            f"Column {name!r} seems to hold codes, but they seldom repeat, so they are read "
            "as numbers."
        )
    elif is_date and (
        any(low <= least <= most < high for low, high in _DATES_AS_NUMBERS)
        or digit_patterns(list(map(label_of, values[:: 1 + len(values) // 200])), None)
    ):
        warn(
            f"Column {name!r} is read as numbers, such as {cell(f'{values[0]:.0f}')}, which may "
            f"stand for dates. If they do, give {advice('kinds', {name: 'date'})}."
        )
    return kind, column


# The ranges of spreadsheet serial dates, of 20240131, and of Unix times in seconds to nanoseconds.
_DATES_AS_NUMBERS = [(1e4, 8e4), (1.9e7, 2.1e7), *((5e8 * n, 3e9 * n) for n in (1, 1e3, 1e6, 1e9))]


def _reasons(sheet: Sheet, left_out: dict[str, str], kinds: dict[str, str]) -> str:
    """Return the message about the columns that were left out automatically, or "" if none.

    `kinds` holds the kind under which each could be kept.
    """
    guessed = {name: reason for name, reason in left_out.items() if reason != AS_ASKED}
    said = []
    for why in dict.fromkeys(guessed.values()):
        names = [name for name in guessed if guessed[name] == why]
        noun, verb = ("Column", "is") if len(names) == 1 else ("Columns", "are")
        said.append(f"{noun} {listing(names)} {verb} left out ({why}).")
    if filled := [name for name in guessed if guessed[name] != EMPTY][:12]:
        cure = advice("kinds", {sheet.key(name): kinds[name] for name in filled})
        said.append(f"To keep {'them' if filled[1:] else repr(filled[0])}, give {cure}.")
    return " ".join(said)
