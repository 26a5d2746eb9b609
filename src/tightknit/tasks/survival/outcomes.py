"""Reading and checking the targets of survival analysis: a duration and an event for each row."""

from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tightknit.core.array_checks import refuse_cells
from tightknit.core.arrays import Floats
from tightknit.runtime.diagnostics import InputError, counted, listing
from tightknit.tables.notation.numbers import parse_numbers
from tightknit.tables.targets import Targets, are_missing, narrowed, read_targets

_WORDS = dict.fromkeys(("yes", "y", "true", "t"), 1.0)
_WORDS |= dict.fromkeys(("no", "n", "false", "f"), 0.0)
_EVENTS = "an event must be 1 (true, yes) if it happened, and 0 (false, no) if it has not yet"


def read_outcomes(y: Any, name: str, known: tuple[str, ...] = ()) -> Targets:
    """Return y as two columns of floats: the durations, and the events as 0 and 1.

    `known` has a fitted model's names for the two, by which y's columns are found if it has them.
    """
    y = narrowed(_columns(y, name), known)
    if len(y.names) != 2:
        raise InputError(
            f"{name} must be two columns, the duration and then whether the event happened, but it "
            f"has {counted(len(y.names), 'column')}: {listing(y.names)}."
        )
    names, cells = y.names, [y.values[:, :1], y.values[:, 1:]]
    if names[::-1] == known:
        names, cells = known, cells[::-1]
    if _seem_swapped(*map(_as_events, cells)):
        raise InputError(
            f"The columns of {name} seem to be swapped: the first, {y.names[0]!r}, has only 0 and "
            f"1, and {y.names[1]!r} has more. Give the duration first, and then the event."
        )
    durations, events = _as_numbers(cells[0]), _as_events(cells[1])
    first, second = (f"{'Column' if name == 'y' else name + ', column'} {each!r}" for each in names)
    unknown = "For a subject who is still waiting, give the time so far and an event of 0"
    refuse_cells(first, cells[0], are_missing(cells[0]), f"every row needs a duration. {unknown}")
    refuse_cells(first, cells[0], np.isnan(durations), "a duration must be a number, as of days")
    refuse_cells(first, cells[0], durations < 0, "a duration cannot be negative")
    refuse_cells(first, cells[0], np.isinf(durations), f"a duration must be finite. {unknown}")
    refuse_cells(second, cells[1], are_missing(cells[1]), f"it cannot be missing: {_EVENTS}")
    refuse_cells(second, cells[1], ~np.isin(events, (0, 1)), _EVENTS)
    return Targets(names, np.column_stack([durations, events]), False)


def check_has_events(y: Targets, name: str) -> None:
    """Raise an error unless the rows can tell something about the time until the event."""
    durations, events = y.values.T
    if not events.any():
        refuse_no_events(name, y.names[1], len(events))
    if not durations.any():
        raise InputError(f"Every duration in {name}'s column {y.names[0]!r} is 0.")


def refuse_no_events(name: str, column: str, n_rows: int) -> NoReturn:
    raise InputError(
        f"{name} has no events: its column {column!r} says that none has happened in any of "
        f"{counted(n_rows, 'row')}. It must be 1 (true, yes) where the event was seen."
    )


def _columns(y: Any, name: str) -> Targets:
    """Return y's columns as they are. Of a structured array's, a boolean one comes last."""
    if isinstance(y, tuple) and len(y) == 2 and all(np.ndim(c) == 1 and len(c) > 2 for c in y):
        raise InputError(
            f"{name} is a pair of arrays, but must be one table with a row for each subject, such "
            "as np.column_stack([durations, events])."
        )
    if fields := getattr(getattr(y, "dtype", None), "names", None):
        fields = sorted(fields, key=lambda field: y.dtype[field].kind == "b")
        _refuse_spans([y.dtype[field] for field in fields], name)
        y = Targets(tuple(fields), np.column_stack([y[field] for field in fields]), False)
    _refuse_spans([y.dtype] if hasattr(y, "dtype") else list(getattr(y, "dtypes", ())), name)
    return read_targets(y, name)


def _refuse_spans(types: list[Any], name: str) -> None:
    if any(word in str(each).lower() for each in types for word in ("time", "date", "duration")):
        raise InputError(
            f"{name} holds dates or spans of time, but a duration must be a number, in a unit of "
            "your choice. In pandas, (end - start).dt.days gives days."
        )


def _as_numbers(cells: NDArray[Any]) -> Floats:
    """Return the cells as floats, with NaN for any that is no number."""
    if cells.dtype.kind in "biuf":
        return cells.astype(np.float64)
    if all(isinstance(cell, Real | np.bool_) for cell in cells.flat):
        return cells.astype(np.float64)
    texts, codes = np.unique(cells.astype(str), return_inverse=True)
    return np.asarray(parse_numbers(texts.tolist(), "point")[codes])


def _as_events(cells: NDArray[Any]) -> Floats:
    """Return the cells as floats, with 1 and 0 for words such as yes and no."""
    if not np.isnan(values := _as_numbers(cells)).any():
        return values
    texts, codes = np.unique(cells.astype(str), return_inverse=True)
    spelled = np.array([_WORDS.get(text.strip().lower(), np.nan) for text in texts.tolist()])
    return np.where(np.isnan(values), spelled[codes], values)


def _seem_swapped(first: Floats, second: Floats) -> bool:
    return bool(np.isin(first, (0, 1)).all()) and len(np.unique(second[second >= 0])) > 3
