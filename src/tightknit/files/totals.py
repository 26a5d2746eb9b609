"""The rows at the top or the bottom of a table that hold totals or other statistics."""

import re
from itertools import compress, islice

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.files.edges import MARKED, WINDOW, Edge, Fit
from tightknit.files.layout import is_value
from tightknit.runtime.diagnostics import advice, option, warn
from tightknit.tables.notation.numbers import parse_numbers
from tightknit.tables.sources.sheet import Sheet
from tightknit.tables.table import Categories, Table

_MOST_ROWS = 6  # such as the totals, and then the means
_MOST_COLUMNS = 10  # whose sums are checked
_LEAST_ITEMS = 8  # in a sum that no label announces
_DECIMAL_POINT = re.compile(r"\.(\d\d?|\d{4,})\b")
_TOTAL = re.compile(r"(?i)\b((sub-?)?totals?|sum)\b")
_ONLY_TOTAL = re.compile(r"(?i)(grand |sub-?)?totals?:?|sum:?")
_STATISTIC = re.compile(
    r"(?i)(average|avg|mean|median|min(imum)?|max(imum)?|count|std|stdev|sd|n)[.:]?"
)


def n_totals(edge: Edge, n_rows: int | None) -> int:
    """Return the number of rows from the edge to the innermost that holds totals.

    `n_rows` is the number of rows in the whole table, if that is known. Only rows of other
    statistics may lie between the totals and the edge.
    """
    count = 0
    for row in range(min(_MOST_ROWS, edge.n_rows - 2)):
        cells = edge.row(row)
        labels = {i: c for i, c in cells.items() if c != MARKED and not is_value(c)}
        labels = {i: c for i, c in labels.items() if not edge.profile(i, row + 1).has(c)}
        is_unlabelled = 0 not in cells and edge.profile(0, _MOST_ROWS).is_full
        if _is_total(edge, row, labels, is_unlabelled, n_rows):
            count = row + 1
        elif not (is_unlabelled or any(map(_STATISTIC.fullmatch, labels.values()))):
            break
    return count


def warn_of_subtotals(sheet: Sheet, table: Table) -> None:
    """Warn if rows among those of a text file or a workbook are labelled as totals."""
    for name, (kind, column) in zip(table.schema.by_name(), table.columns(), strict=True):
        if kind == "category" and isinstance(column, Categories):
            for label in islice(filter(_ONLY_TOTAL.fullmatch, column.labels), 1):
                rows = column.codes == column.labels.index(label)
                cure = advice("skip", label) if name == sheet.names[0] else option("skip")
                warn(
                    f"{sheet.locate(name, int(rows.argmax()))} holds {label!r}. Such rows are "
                    f"trained on. If they sum others, leave them out with {cure}."
                )


def doubtful_total(edge: Edge) -> str | None:
    """Return the outermost row's label if it says "Total", and the column has no other such."""
    cells = islice(edge.row(0).items(), 1) if edge.n_rows > 1 else ()
    return next((c for i, c in cells if _TOTAL.search(c) and not edge.profile(i, 1).has(c)), None)


def _is_total(
    edge: Edge, row: int, labels: dict[int, str], is_unlabelled: bool, n_rows: int | None
) -> bool:
    """Return whether a row holds totals or means. `labels` are those that their columns lack."""
    fits = {i: edge.profile(i, row + 1).fit(label) for i, label in labels.items()}
    is_named = any(map(_TOTAL.search, labels.values()))
    is_statistic = any(map(_STATISTIC.fullmatch, labels.values()))
    if (is_named or is_statistic) and all(fit == Fit.ODD for fit in fits.values()):
        return True
    if any(map(_ONLY_TOTAL.fullmatch, labels.values())) and edge.n_gaps(row, row + 1):
        return True
    numeric = list(islice((i for i, c in edge.row(row).items() if is_value(c)), _MOST_COLUMNS))
    if is_named:
        matches = [_is_sum(edge, i, row, n_rows, is_named=True) for i in numeric]
        return 2 * sum(matches) >= len(matches) > 0 or (any(matches) and n_rows == edge.n_rows)
    if is_statistic and n_rows == edge.n_rows:
        return len(numeric) > 1 and all(_is_mean(edge, i, row) for i in numeric)
    is_set_apart = is_unlabelled or any(fit <= Fit.NEUTRAL for fit in fits.values())
    if not (is_set_apart or (n_rows == edge.n_rows and len(numeric) > 1)):
        return False
    if not all(_is_sum(edge, i, row, n_rows, is_named=False) for i in numeric):
        return False
    # A sum of numbers of both signs is no larger than they are, and may be matched by chance.
    pairs = (pair for i in numeric for pair in _readings(edge, i, row))
    return any(abs(total) > 3 * np.abs(items).max() for total, items in pairs)


def _is_sum(edge: Edge, i: int, row: int, n_rows: int | None, is_named: bool) -> bool:
    """Return whether a cell is the sum of the rest of its column. A label asks for less evidence.

    If the edge has only some of the table's rows, the sum is estimated from those.
    """
    for total, items in _readings(edge, i, row):
        if n_rows == edge.n_rows:
            error = max(1e-3 * abs(total), _rounding(total)) if is_named else 1e-4 * abs(total)
            is_sum = abs(total - items.sum()) <= error
            is_sum &= is_named or np.count_nonzero(items) >= _LEAST_ITEMS
        elif is_named:
            is_sum = abs(total) > 2 * np.abs(items).max()
        else:
            error = 5 * items.std() / len(items) ** 0.5 + 0.2 * abs(items.mean())
            is_sum = n_rows and abs(total / n_rows - items.mean()) < error
        if is_sum:
            return True
    return False


def _rounding(number: float) -> float:
    """Return half a unit in a number's last decimal place."""
    return 0.5 / 10.0 ** len(np.format_float_positional(number).partition(".")[2])


def _is_mean(edge: Edge, i: int, row: int) -> bool:
    pairs = _readings(edge, i, row)
    return any(abs(total - items.mean()) <= 0.02 * items.std() for total, items in pairs)


def _readings(edge: Edge, i: int, row: int) -> list[tuple[float, Floats]]:
    """Return a cell's number and those further in, under each decimal mark that gives any."""
    texts, stored = edge.cells(i, WINDOW)
    written = " ".join(compress(texts, np.isnan(stored)))  # The others were given a point by us.
    decimals = ("point",) if _DECIMAL_POINT.search(written) else ("point", "comma")
    parsed = (parse_numbers(texts, decimal) for decimal in decimals)
    readings = (np.where(np.isnan(stored), numbers, stored)[row:] for numbers in parsed)
    pairs = ((numbers[0], numbers[1:][np.isfinite(numbers[1:])]) for numbers in readings)
    return [(total, items) for total, items in pairs if items.any()]
