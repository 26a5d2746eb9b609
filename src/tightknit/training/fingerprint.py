"""Enough about a run to tell whether a checkpoint belongs to it."""

import hashlib
from collections import defaultdict
from typing import Any

import numpy as np

from tightknit.core.data import is_sparse
from tightknit.runtime.diagnostics import Option, Part
from tightknit.runtime.ranks import Ranks
from tightknit.tables.rows import Rows

# The parts "data" and "settings", each a dictionary of facts.
Fingerprint = dict[str, dict[str, Any]]

# How a message names each fact that is not a setting.
_WORDS = {
    "n_rows": "the number of rows",
    "columns": "the columns",
    "targets": "the targets",
    "n_ranks": "the number of ranks",
    "feature_values": "the features' values",
    "target_values": "the targets' values",
    "weights": "the rows' weights",
    "groups": "the groups",
    "validation": "the validation rows",
}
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
            "feature_values": features,
            "target_values": [rows.y.values],
            "weights": [rows.weights],
            "groups": [rows.groups],
        }
        for part, arrays in parts.items():
            for array in (array for array in arrays if array is not None):
                for piece in np.array_split(array, 1 + array.size // _CELLS_AT_A_TIME):
                    data = (
                        ascii(piece.tolist()).encode() if piece.dtype == object else piece.tobytes()
                    )
                    self._hashes[name or part].update(data)

    def of_all(self, ranks: Ranks) -> dict[str, str]:
        local = {name: digest.digest() for name, digest in self._hashes.items()}
        gathered = ranks.gathered(local)
        return {
            name: hashlib.sha256(b"".join(theirs[name] for theirs in gathered)).hexdigest()
            for name in local
        }


def differences(there: Fingerprint, here: Fingerprint) -> list[Part]:
    """Those in the data, if there are any, since they would change the preset's choices too."""
    for part in ("data", "settings"):
        found: list[Part] = []
        for name in here[part] | there[part]:
            old, new = there[part].get(name), here[part].get(name)
            if old != new:
                values = f" ({old!r} there, {new!r} here)"
                words: list[Part] = [_WORDS.get(name) or Option(name)]
                if name == "seed":
                    words = ["the seed drawn from ", Option("random_state")]
                found += ", and in ", *words, values * (len(values) < 70)
        if found:
            return found[1:]
    return []
