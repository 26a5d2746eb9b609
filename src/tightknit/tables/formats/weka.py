"""Weka's ARFF files, through liac-arff."""

import re
from collections.abc import Iterator

import arff
import numpy as np

from tightknit.tables.formats.typed import joined
from tightknit.tables.sheet import Cells, Sheet, tidy

# liac-arff knows no dates, so they go through as text. It would also cut 1.5 down to an integer.
_ATTRIBUTE = r"""(?i)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)"""
_DATE, _INTEGER = re.compile(_ATTRIBUTE + r"date\b.*"), re.compile(_ATTRIBUTE + r"integer\b.*")


def read_arff(text: Iterator[str], source: str) -> Sheet:
    """As in Weka, the last attribute is the usual target."""
    lines = (_INTEGER.sub(r"\1numeric", _DATE.sub(r"\1string", line.strip())) for line in text)
    try:
        contents = arff.load(lines)
    except UnicodeError:
        raise
    except (arff.ArffException, ValueError) as error:
        raise ValueError(f"{source} cannot be read as ARFF: {error}") from None
    rows, kinds = contents["data"], {tidy(name): kind for name, kind in contents["attributes"]}
    columns: dict[str, Cells] = {
        name: np.array(cells, float) if kinds[name] in ("NUMERIC", "REAL") else joined(cells)
        for name, cells in zip(kinds, zip(*rows, strict=True), strict=False)
    }
    nominal = frozenset(name for name, kind in kinds.items() if isinstance(kind, list))
    return Sheet.typed(source, columns, len(rows), nominal=nominal, targets=tuple(kinds)[-1:])
