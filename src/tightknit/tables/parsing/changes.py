"""How a column's unit or currency differs from training's. Each text follows "it"."""

from itertools import compress

import numpy as np

from tightknit.runtime.diagnostics import warn
from tightknit.tables.notation.numbers import currency_of
from tightknit.tables.origin import Origin, Spelling
from tightknit.tables.parsing.attempts import Attempt


def unit_change(unit: str, sign: str, usual: Spelling, origin: Origin) -> str | None:
    if sign and usual.currency not in ("", sign):
        return f"is in {sign}, and was in {usual.currency}"
    if sign == "%" != usual.currency and not origin.is_literal:
        return "is in %, and was not. 50% is read as 0.5"
    # A stored duration is in seconds too.
    return None if unit in ("", "+", "s", usual.unit) else f"has the unit {unit!r}, and had none"


def sign_of(attempt: Attempt, warns: bool) -> str:
    """The numbers' currency or, if most have it, %."""
    texts, is_sized = attempt.column.texts, np.abs(attempt.values) > 0
    is_bare = is_sized & np.array(["%" not in text for text in texts], bool)
    if 2 * is_bare.sum() >= is_sized.sum():
        return currency_of(list(compress(texts, is_sized)))
    if warns and is_bare.any():
        warn(f"{attempt.column.cite(is_bare)} among percentages, and is read as it stands.")
    return "%"
