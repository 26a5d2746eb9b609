"""Detection of a column's currency, and of changes in its unit or currency since training."""

from itertools import compress

import numpy as np

from tightknit.runtime.diagnostics import warn
from tightknit.tables.notation.numbers import currency_of
from tightknit.tables.origin import Spelling
from tightknit.tables.parsing.attempts import Attempt


def unit_change(unit: str, sign: str, usual: Spelling) -> str | None:
    """Describe how a column's unit or currency differs from that in training, or return None.

    The text continues a sentence whose subject is the column.
    """
    if sign and usual.currency not in (None, "", sign):
        return f"is in {sign}, and was in {usual.currency}"
    if sign == "%" and usual.currency == "":
        return "is in %, and was not. 50% is read as 0.5"
    # Seconds are no change, since a column stored as durations is read in seconds too.
    return None if unit in ("", "+", "s", usual.unit) else f"has the unit {unit!r}, and had none"


def sign_of(attempt: Attempt, warns: bool) -> str:
    """Return "%" if most of the non-zero numbers are percentages, or else their currency."""
    texts, is_sized = attempt.column.texts, np.abs(attempt.values) > 0
    is_bare = is_sized & np.array(["%" not in text for text in texts], bool)
    if 2 * is_bare.sum() >= is_sized.sum():
        return currency_of(list(compress(texts, is_sized)))
    if warns and is_bare.any():
        warn(f"{attempt.column.cite(is_bare)} among percentages, and is read as it stands.")
    return "%"
