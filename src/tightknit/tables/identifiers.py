"""The identifier columns that are left out of the features, but may tell related rows apart."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.tables.hashing import Hashes, column_hashes, text_hashes
from tightknit.tables.origin import AS_ASKED
from tightknit.tables.table import Column, is_missing

IDENTIFIERS = "identifiers"  # the reason for leaving such a column out
BLANK = text_hashes([""])[0]  # the hash of a missing identifier

_THINGS = (
    "account|application|booking|card|case|claim|client|customer|employee|invoice|item|lead|loan|"
    "member|order|patient|phone|policy|record|ref|reference|row|sample|serial|sl?|sr|student|"
    "ticket|transaction|user"
)
_IDENTIFIER = re.compile(
    rf"(?i:(.*[ _.-])?(id|identifier|index|key)|id[ _.-].*|row ?(names?)?|no\.?|nr\.?|#"
    rf"|(.*[ _.-])?({_THINGS})[ _.-]*(number|num|no\.?|nr\.?|#|code|id))|.*[a-z]I[dD]"
)
_SUBJECTS = re.compile(
    r"(?i)(participant|patient|respondent|speaker|subject)"
    r"[ _.-]*(id|number|num|no\.?|nr\.?|#)?"
)
POSTCODE = re.compile(r"(?i)(.*[ _.-])?(zip|plz|fips)5?|.*(zip|post|postal|pin)[ _.-]?code.*")


def names_codes(name: str) -> bool:
    """Return whether a column's name says that it holds identifiers or postcodes."""
    return names_identifiers(name) or bool(POSTCODE.fullmatch(name))


def names_identifiers(name: str) -> bool:
    """Return whether a column's name says that it holds identifiers."""
    return bool(_IDENTIFIER.fullmatch(name))


def names_subjects(name: str) -> bool:
    """Return whether a column is named after a study's subjects, as `patient_id` is."""
    return bool(_SUBJECTS.fullmatch(name))


def left_out_identifiers(left_out: Mapping[str, str]) -> list[str]:
    """Return the names of the identifiers among the left-out columns, given each one's reason."""
    return [
        name
        for name, why in left_out.items()
        if why == IDENTIFIERS
        or (why == AS_ASKED and (names_identifiers(name) or names_subjects(name)))
    ]


def identifier_hashes(values: NDArray[Any]) -> Hashes:
    """Return a hash of each number or text, or `BLANK` where it is NaN or None."""
    if values.dtype == object:
        return text_hashes(text or "" for text in values)
    return hashes_or_blanks(values)


def hashes_or_blanks(column: Column) -> Hashes:
    """Return a hash of each cell, or `BLANK` where it is missing."""
    return np.where(is_missing(column), BLANK, column_hashes(column))
