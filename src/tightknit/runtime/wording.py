"""Formatting of settings and numbers as short text for display."""

import math
from typing import Any


def shown(value: Any) -> str:
    """Return a setting or a number as short text."""
    if isinstance(value, tuple):
        return ",".join(map(shown, value)) or "none"
    if isinstance(value, dict):
        return ", ".join(f"{key}: {shown(item)}" for key, item in value.items()) or "none"
    if isinstance(value, float):
        if math.isnan(value):
            return "-"
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return str(value)


def percent(share: float) -> str:
    return "-" if math.isnan(share) else f"{share:.1%}"
