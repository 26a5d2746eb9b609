"""Time zones, which recover the local time of dates that a table stores in UTC."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.runtime.stored_names import stored

DAY, _HOUR = 86400.0, 3600.0

_LAST_DAY = 47_482  # the end of 2099, in days since 1970
_MOST_PROBES = 200
_FEW_TIMES = 2000
_EPOCH, _YEARS_2_TO_9998 = datetime(1970, 1, 1, tzinfo=UTC), (-6.2e10, 2.53e11)


class Clock(NamedTuple):
    """The UTC offsets, and the time zone if any, that one column's dates came with."""

    offsets: Floats  # each row's seconds ahead of UTC, or NaN
    zone: str | None = None  # the zone's name, if the column's type has one

    def take(self, rows: Any) -> "Clock":
        return Clock(self.offsets[rows], self.zone)

    @classmethod
    def concatenated(cls, pieces: Sequence["Clock"]) -> "Clock":
        zones = {piece.zone for piece in pieces}
        offsets = np.concatenate([piece.offsets for piece in pieces])
        return cls(offsets, zones.pop() if len(zones) == 1 else None)


@stored("zone", "changes offsets tolerance")
@dataclass(frozen=True)
class Zone:
    """A time zone, as the times at which its UTC offset changes and the offsets between them.

    It is saved with the model, so dates are read the same way on every machine.
    """

    changes: Floats  # the times at which the offset changes, in seconds since 1970
    offsets: Floats  # before the first change, and after each
    tolerance: float = 0.0  # A row's own offset is used if it is this close to the zone's.

    @classmethod
    def fit(cls, seconds: Floats, clock: Clock | None) -> "Zone | None":
        """Infer a date column's time zone, or return None if it has none or its type says UTC.

        If no single zone explains the offsets, each row keeps its own.
        """
        if clock is None:
            return None
        if clock.zone:
            zone = cls(*_rules(clock.zone))
            return zone if zone.offsets.any() else None
        is_known = ~np.isnan(clock.offsets + seconds)
        order = np.argsort(seconds[is_known])
        seconds, offsets = seconds[is_known][order], clock.offsets[is_known][order]
        if not len(offsets):
            return None
        if np.ptp(offsets) and (name := _zone_with(seconds, offsets)):
            return cls(*_rules(name), _HOUR)
        tolerance = 2 * DAY if np.ptp(offsets) else _HOUR
        return cls(np.empty(0), np.quantile(offsets, [0.5], method="lower"), tolerance)

    @property
    def is_many(self) -> bool:
        """Whether the training dates came from several time zones.

        If so, each row's local time is computed from that row's own UTC offset.
        """
        return self.tolerance > _HOUR

    def local(self, seconds: Floats, clock: Clock | None) -> Floats:
        """Convert UTC times to local times, both in seconds since 1970."""
        usual = self.offsets[np.searchsorted(self.changes, seconds, "right")]
        own = clock.offsets if clock else np.full(len(seconds), math.nan)
        # Programs often write times in UTC, so an offset of zero says nothing about the place.
        holds = (np.abs(own - usual) <= self.tolerance) & ((own != 0) | self.is_many)
        return np.asarray(seconds + np.where(holds, own, usual))

    def offsets_at(self, local: Floats) -> Floats:
        """Return the UTC offset at each local time. A repeated hour counts as the first."""
        local_changes = self.changes + np.maximum(self.offsets[:-1], self.offsets[1:])
        return self.offsets[np.searchsorted(local_changes, local, "right")]

    def is_sound(self) -> bool:
        """Return whether the arrays' shapes are consistent, as a check on a loaded model."""
        return self.changes.ndim == 1 and self.offsets.shape == (len(self.changes) + 1,)


def standard_zone(zone: tzinfo) -> tzinfo | None:
    """Return any library's time zone as a fixed offset or a named zone, or None if it is neither.

    Arrow fails on some others, and misnames others by an abbreviation, such as CET.
    """
    if (offset := zone.utcoffset(None)) is not None:
        return timezone(offset)
    try:  # dateutil shows its file, as in tzfile('/usr/share/zoneinfo/Asia/Tokyo').
        return ZoneInfo(re.split("'|zoneinfo/", str(zone).removesuffix("')"))[-1])
    except (KeyError, OSError, ValueError):
        return None


def offsets_in(zone: str, seconds: Floats) -> Floats:
    """Return a time zone's UTC offset, in seconds, at each time.

    Arrow is not used for this, because on Windows it may lack the time zone database.
    """
    if len(seconds) < _FEW_TIMES:
        return _asked(zone, seconds)
    changes, offsets = _rules(zone)
    found = offsets[np.searchsorted(changes, seconds, "right")]
    is_outside = (seconds < 0) | (seconds >= (_LAST_DAY - 1) * DAY)
    found[is_outside] = _asked(zone, seconds[is_outside])
    return found


def _asked(zone: str, seconds: Floats) -> Floats:
    """Look up the UTC offset at each time, one by one, in Python's time zone database.

    `zone` may also be a fixed offset, which Arrow names like +09:00.
    """
    try:
        rules = datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone)
    except (KeyError, OSError):
        raise ValueError(
            f"The time zone {zone!r} is not known. Try pip install -U tzdata."
        ) from None
    times = np.clip(seconds, *_YEARS_2_TO_9998).tolist()
    moments = ((_EPOCH + timedelta(0, time)).astimezone(rules) for time in times)
    return np.array([(moment.utcoffset() or timedelta()).total_seconds() for moment in moments])


@cache
def _rules(zone: str) -> tuple[Floats, Floats]:
    """Return the times at which a zone's UTC offset changes, and the offsets between them.

    Both are in seconds, and cover 1970 to 2099. Changes are assumed to fall on a quarter of an
    hour.
    """
    days: Floats = np.arange(float(_LAST_DAY)) * DAY
    days = days[np.flatnonzero(np.diff(_asked(zone, days)))]
    moments = np.append(0.0, days[:, None] + np.arange(97) * 900)
    offsets = _asked(zone, moments)
    firsts = np.flatnonzero(np.diff(offsets)) + 1
    return moments[firsts], offsets[np.append(0, firsts)]


def _zone_with(seconds: Floats, offsets: Floats) -> str | None:
    """Return the name of a time zone that has the given UTC offsets at the given times, or None.

    `seconds` must be sorted. If several zones match, the first in alphabetical order is returned.
    """
    lasts = np.flatnonzero(np.diff(offsets))
    if len(lasts) > _MOST_PROBES:
        return None
    probes = np.r_[lasts, lasts + 1, 0 : len(seconds) : 1 + len(seconds) // _MOST_PROBES]
    for zone in sorted(available_timezones()):
        if all(
            (_asked(zone, seconds[some]) == offsets[some]).all() for some in (probes[:2], probes)
        ):
            return zone
    return None


def zone_change(found: tuple[int, ...], usual: tuple[int, ...] | None) -> str | None:
    """Describe how a date column's time zone has changed since training, or return None.

    `found` holds the column's UTC offsets now, and `usual` those in training, both in seconds. The
    result is the rest of a warning that starts with the column, such as "has no time zone, ...".
    """
    if usual is None:
        return None
    if not usual and any(found):
        return (
            f"is in the time zone {_offset_name(found)}, and had none. Its times are moved to UTC. "
            "If training had local times, remove the zone"
        )
    if any(usual) and not found:
        return f"has no time zone, and was in {_offset_name(usual)}. It is taken as local time"
    # Daylight saving moves a zone by an hour, and programs often write times in UTC.
    if any(usual) and any(found) and np.abs(np.subtract.outer(usual, found)).min() > _HOUR:
        return f"is in the time zone {_offset_name(found)}, and was in {_offset_name(usual)}"
    return None


def _offset_name(offsets: tuple[int, ...]) -> str:
    hours, seconds = divmod(abs(offsets[0]), int(_HOUR))
    return f"UTC{'-' if offsets[0] < 0 else '+'}{hours:02}:{seconds // 60:02}"
