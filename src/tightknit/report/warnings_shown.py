"""Choosing which of a model's warnings about the data its report shows."""

import re
from collections.abc import Iterable

from tightknit.tables.identifiers import IDENTIFIERS
from tightknit.tables.origin import EMPTY, INDEX, ROW_NUMBERS

# Models store their warnings as text, so the one about left-out columns is known by its words.
_NAME = r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_LEFT_OUT = re.compile(
    rf"Columns? {_NAME}(?:, {_NAME})*(?: and \d+ more)? (?:is|are) left out "
    rf"\(({IDENTIFIERS}|{ROW_NUMBERS}|{INDEX}|{EMPTY})\)\."
)


def worth_showing(warnings: Iterable[str]) -> list[str]:
    """Return the distinct warnings, less any mention of identifiers that were left out.

    That is no cause for doubt, and the report's list of columns says it.
    """
    return list(dict.fromkeys(filter(None, map(_without_identifiers, warnings))))


def _without_identifiers(warning: str) -> str:
    if not _LEFT_OUT.match(warning):
        return warning
    return " ".join(found[0] for found in _LEFT_OUT.finditer(warning) if found[1] == EMPTY)
