"""The local time of dates that came with a time zone. A table holds them in UTC."""

import math
import zoneinfo
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.runtime.stored_names import stored

DAY, _HOUR = 86400.0, 3600.0

_LAST_DAY = 47_482  # of 2099, counted from 1970
_MOST_PROBES = 200


class Clock(NamedTuple):
    """How one column's dates were given."""

    offsets: Floats  # each row's seconds ahead of UTC, or NaN
    zone: str | None = None  # its name, if they were stored with one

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
    """A time zone's rules, which are stored so that a model reads dates alike on any machine."""

    changes: Floats  # in seconds since 1970
    offsets: Floats  # before the first change, and after each
    tolerance: float = 0.0  # A row's own offset holds if it is this close to the zone's.

    @classmethod
    def fit(cls, seconds: Floats, clock: Clock | None) -> "Zone | None":
        """None if local time is UTC. Offsets that no one zone explains are each row's own."""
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
        """Whether each row had a zone of its own."""
        return self.tolerance > _HOUR

    def local(self, seconds: Floats, clock: Clock | None) -> Floats:
        usual = self.offsets[np.searchsorted(self.changes, seconds, "right")]
        own = clock.offsets if clock else np.full(len(seconds), math.nan)
        # A program may write any time in UTC, which then says nothing of the place.
        holds = (np.abs(own - usual) <= self.tolerance) & ((own != 0) | self.is_many)
        return np.asarray(seconds + np.where(holds, own, usual))

    def is_sound(self) -> bool:
        return self.changes.ndim == 1 and self.offsets.shape == (len(self.changes) + 1,)


def _offsets(zone: str, seconds: Floats) -> Floats:
    import pyarrow as pa
    import pyarrow.compute as pc

    whole = np.floor(seconds).astype(np.int64)
    local = pc.local_timestamp(pa.array(whole, pa.timestamp("s", zone))).cast(pa.int64())
    return np.asarray(local.to_numpy() - whole, float)


def _rules(zone: str) -> tuple[Floats, Floats]:
    """From 1970 to 2099. Clocks change on a quarter of an hour."""
    days: Floats = np.arange(float(_LAST_DAY)) * DAY
    days = days[np.flatnonzero(np.diff(_offsets(zone, days)))]
    moments = np.append(0.0, days[:, None] + np.arange(97) * 900)
    offsets = _offsets(zone, moments)
    firsts = np.flatnonzero(np.diff(offsets)) + 1
    return moments[firsts], offsets[np.append(0, firsts)]


def _zone_with(seconds: Floats, offsets: Floats) -> str | None:
    """The first by name that has these offsets at these times, which are in order."""
    lasts = np.flatnonzero(np.diff(offsets))
    if len(lasts) > _MOST_PROBES:
        return None
    probes = np.r_[lasts, lasts + 1, 0 : len(seconds) : 1 + len(seconds) // _MOST_PROBES]
    for zone in sorted(zoneinfo.available_timezones()):
        with suppress(ValueError):  # a name that Arrow lacks
            if (_offsets(zone, seconds[probes]) == offsets[probes]).all():
                return zone
    return None


def zone_change(found: tuple[int, ...], usual: tuple[int, ...] | None) -> str | None:
    """How a column's offsets differ from training's, in words that follow "it"."""
    if usual is None:
        return None
    if not usual and any(found):
        return (
            f"is in the time zone {_offset_name(found)}, and had none. Its times are moved to UTC. "
            "If training had local times, remove the zone"
        )
    if any(usual) and not found:
        return f"has no time zone, and was in {_offset_name(usual)}. It is taken as UTC"
    # Summer time moves a zone by an hour, and a program may write any time in UTC.
    if any(usual) and any(found) and np.abs(np.subtract.outer(usual, found)).min() > _HOUR:
        return f"is in the time zone {_offset_name(found)}, and was in {_offset_name(usual)}"
    return None


def _offset_name(offsets: tuple[int, ...]) -> str:
    hours, seconds = divmod(abs(offsets[0]), int(_HOUR))
    return f"UTC{'-' if offsets[0] < 0 else '+'}{hours:02}:{seconds // 60:02}"
