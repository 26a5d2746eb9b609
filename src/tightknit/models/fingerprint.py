"""Enough about a run to tell whether a checkpoint belongs to it."""

import hashlib
from collections import defaultdict
from typing import Any

import numpy as np

from tightknit.core.data import is_sparse
from tightknit.models.rows import Rows
from tightknit.runtime.ranks import Ranks

# The parts "data" and "settings", each a dictionary whose keys are fit for a message.
Fingerprint = dict[str, dict[str, Any]]

_CELLS_AT_A_TIME = 1 << 20


class Digests:
    """Of rows as they were given, since their encoding may vary with the CPU in its last bit."""

    def __init__(self) -> None:
        self._hashes: dict[str, Any] = defaultdict(hashlib.sha256)

    def add(self, rows: Rows, name: str | None = None) -> None:
        numbers: Any = rows.table.numbers
        features = (
            [numbers.data, numbers.indices, numbers.indptr] if is_sparse(numbers) else [numbers]
        )
        for column in rows.table.categories:
            features += [column.codes, np.array(column.labels, object)]
        parts = {
            "the features' values": features,
            "the targets' values": [rows.y.values],
            "the rows' weights": [rows.weights],
            "the groups": [rows.groups],
        }
        for part, arrays in parts.items():
            for array in (array for array in arrays if array is not None):
                for piece in np.array_split(array, 1 + array.size // _CELLS_AT_A_TIME):
                    data = (
                        ascii(piece.tolist()).encode() if piece.dtype == object else piece.tobytes()
                    )
                    self._hashes[name or part].update(data)

    def of_all(self, ranks: Ranks) -> dict[str, str]:
        own = {name: digest.digest() for name, digest in self._hashes.items()}
        everyones = ranks.gathered(own)
        return {
            name: hashlib.sha256(b"".join(theirs[name] for theirs in everyones)).hexdigest()
            for name in own
        }


def differences(there: Fingerprint, here: Fingerprint) -> str:
    """Those in the data, if there are any, since they would change the preset's choices too."""
    for part in ("data", "settings"):
        found = []
        for name in here[part] | there[part]:
            old, new = there[part].get(name), here[part].get(name)
            if old != new:
                values = f" ({old!r} there, {new!r} here)"
                found.append(name + values * (len(values) < 70))
        if found:
            return ", and in ".join(found)
    return ""
