"""Detecting a target that drifts with a date, which a random split does not allow for."""

import re
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.diagnostics import advice, warn
from tightknit.tables.clocks import DAY
from tightknit.tables.rows import Rows, renumbered
from tightknit.tables.table import Table

_MOST_ROWS, _MOST_COLUMNS, _MOST_TARGETS = 5000, 30, 4
_LEAST_DATES = 20
_N_PERIODS, _N_SPELLS = 10, 100
_LEAST_SHARE = 0.02  # of the variance that the other columns leave
_SIGNIFICANCE = 2e-3
_MOST_TIMED = 0.8  # A column that shares more of its variance with the periods stands for the time.
_CYCLES = DAY, 7 * DAY, 365.2425 * DAY
_BIRTH = re.compile(r"(?i).*birth.*|(.*[ _.-])?(dob|born)([ _.-].*)?")  # Its effect is that of age.


def warn_of_drift_in_time(rows: Rows, are_classes: bool, slopes: bool = True) -> None:
    """Warn if the target drifts with a date column, and suggest setting `time_column`.

    The model may be meant to predict later rows, and a random validation split would then be
    optimistic. `are_classes` means that the targets are class labels. Without `slopes`, only the
    target's level is compared, and not how it depends on other columns.
    """
    schema = rows.table.schema
    names = list(schema.by_name())
    dates = [i for i, k in enumerate(schema.kinds) if k == "date" and not _BIRTH.match(names[i])]
    for i in dates if rows.y.values.size else ():
        dated = np.flatnonzero(~np.isnan(rows.table.number_column(i)))
        some = rows.take(np.random.default_rng(0).permutation(dated)[:_MOST_ROWS])
        if len(some) and _drifts(some.table, i, _as_numbers(some.y.values, are_classes), slopes):
            first = "leave out the rows with no date and " * (len(dated) < len(rows))
            warn(
                f"The target drifts with {schema.describe(i)}. If the model is for later rows, "
                f"{first}give {advice('time_column', names[i] if schema.names else i)}, or the "
                "held-out scores will flatter it."
            )
            return


def _drifts(table: Table, column: int, targets: Floats, slopes: bool) -> bool:
    """Return whether a target's level, or its slope on a number, differs between long periods.

    This is a nested analysis of variance. Rows from the same day are correlated, so the periods are
    compared with the short spells that they consist of, and not with single rows.
    """
    times = table.number_column(column)
    days = renumbered(times // DAY)
    dates = days if days.max() + 1 >= _LEAST_DATES else renumbered(times)
    if (n_dates := dates.max() + 1) < _LEAST_DATES:
        return False
    n_spells = min(n_dates, _N_SPELLS)
    spells = dates * n_spells // n_dates
    periods = spells * _N_PERIODS // n_spells
    numbers = [_standardised(x.astype(float)) for x in table.numbers.T[:_MOST_COLUMNS]]
    # A column that follows the time itself, such as a year or an invoice number, would hide it.
    numbers = [x for x in numbers if np.var(_means(x, periods)) < _MOST_TIMED][: len(table) // 10]
    levels = list(_residuals(table, numbers, times, periods, targets).T)
    series = levels + [levels[0] * (x - _means(x, periods)) for x in numbers if slopes]
    degrees = _N_PERIODS - 1, n_spells - _N_PERIODS
    ratio = scipy.special.fdtri(*degrees, 1 - _SIGNIFICANCE / len(series))
    critical = ratio * degrees[0] / degrees[1]
    for y in series:
        by_period = _means(y, periods)
        between, within = np.var(by_period), np.var(_means(y, spells) - by_period)
        if between > max(critical * within, _LEAST_SHARE * np.var(y), 1e-9):
            return True
    return False


def _residuals(
    table: Table, numbers: list[Floats], times: Floats, periods: Any, targets: Floats
) -> Floats:
    """Return the standardised targets, less the effects of `numbers`, categories and seasons."""
    turns = [k * times / cycle for cycle in _CYCLES if np.ptp(times) > 1.5 * cycle for k in (1, 2)]
    waves = [wave(2 * np.pi * (turn % 1)) for turn in turns for wave in (np.sin, np.cos)]
    design = np.column_stack([np.ones(len(table)), *numbers, *waves])
    inverse = np.linalg.pinv(design.T @ design, rcond=1e-9, hermitian=True)
    labels = [renumbered(x) for x in numbers]
    labels += [renumbered(column.codes) for column in table.categories[:_MOST_COLUMNS]]
    labels = [codes for codes in labels if codes.max() < len(table) / 5]
    labels = [c for c in labels if np.var(_means(periods, c)) < _MOST_TIMED * periods.var()]
    residuals = np.column_stack(list(map(_standardised, targets.T)))
    for _ in range(2):  # backfitting
        for codes in labels:
            residuals -= np.column_stack([_means(y, codes) for y in residuals.T])
        residuals -= design @ (inverse @ (design.T @ residuals))
    return residuals


def _as_numbers(targets: NDArray[Any], are_classes: bool) -> Floats:
    """Return the first few targets, or indicators of the most common classes."""
    if not are_classes or targets.shape[1] > 1:
        return targets[:, :_MOST_TARGETS].astype(float)
    classes = renumbered(targets[:, 0])
    return np.equal.outer(classes, np.argsort(-np.bincount(classes))[:_MOST_TARGETS]).astype(float)


def _standardised(values: Floats) -> Floats:
    """Return the values with a mean of 0 and a deviation of 1, and 0 where they are missing."""
    is_there = np.isfinite(values)
    if not is_there.any():
        return np.zeros(len(values))
    values = values / (np.abs(values[is_there]).max() or 1.0)  # so that no square overflows
    centred = np.where(is_there, values - values[is_there].mean(), 0.0)
    return np.asarray(centred / (centred.std() or 1.0))


def _means(values: Any, codes: Any) -> Floats:
    """Return, for each row, the mean of the values of the rows that have its code."""
    return np.asarray(np.bincount(codes, values)[codes] / np.bincount(codes)[codes])
