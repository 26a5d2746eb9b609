"""Detection of a column's currency, and of changes in its unit or currency since training."""

from itertools import compress

import numpy as np

from tightknit.runtime.diagnostics import warn
from tightknit.tables.notation.numbers import currency_of
from tightknit.tables.origin import Spelling
from tightknit.tables.parsing.attempts import Attempt


def unit_change(unit: str, sign: str, usual: Spelling) -> str | None:
    """Describe how a column's unit or currency has changed since training, or return None.

    `sign` is the column's currency symbol or "%", and `usual` is its format in training. The result
    is the rest of a warning that starts with the column, such as "is in €, and was in $".
    """
    if sign and usual.currency not in (None, "", sign):
        return f"is in {sign}, and was in {usual.currency}"
    if sign == "%" and usual.currency == "":
        return "is in %, and was not. 50% is read as 0.5"
    # The unit "s" does not count as a change, since stored durations are read in seconds too.
    return None if unit in ("", "+", "s", usual.unit) else f"has the unit {unit!r}, and had none"


def sign_of(attempt: Attempt, warns: bool) -> str:
    """Return the symbol that a numeric column is written with: "%", a currency, or "" for none.

    It is "%" if most of the non-zero numbers are percentages. With `warns`, any others among them
    cause a warning.
    """
    texts, is_sized = attempt.column.texts, np.abs(attempt.values) > 0
    is_bare = is_sized & np.array(["%" not in text for text in texts], bool)
    if 2 * is_bare.sum() >= is_sized.sum():
        return currency_of(list(compress(texts, is_sized)))
    if warns and is_bare.any():
        warn(f"{attempt.column.cite(is_bare)} among percentages, and is read as it stands.")
    return "%"
