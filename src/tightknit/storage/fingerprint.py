"""The fingerprint of a run, by which a checkpoint recognises the same rows and settings."""

import hashlib
from collections import defaultdict
from typing import Any

import numpy as np

from tightknit.core.data import is_sparse
from tightknit.runtime.diagnostics import option
from tightknit.runtime.ranks import Ranks
from tightknit.tables.rows import Rows, renumbered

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
    "seed": f"the seed drawn from {option('random_state')}",
}
_CELLS_AT_A_TIME = 1 << 20


class Digests:
    """SHA-256 digests of rows before encoding, since an encoding's last bit may vary by CPU."""

    def __init__(self) -> None:
        self._hashes: dict[str, Any] = defaultdict(hashlib.sha256)

    def add(self, rows: Rows, name: str | None = None) -> None:
        numbers: Any = rows.table.numbers
        features = [numbers]
        if is_sparse(numbers):
            features = [numbers.data, numbers.indices, numbers.indptr]
        for column in rows.table.categories:
            features += [column.codes, np.array(column.labels, object)]
        parts: dict[str, Any] = {"feature_values": features, "target_values": [rows.y.values]}
        groups = None if rows.groups is None else renumbered(rows.groups)
        parts |= {"weights": [rows.weights], "groups": [groups]}
        for part, arrays in parts.items():
            for array in (array for array in arrays if array is not None):
                for piece in np.array_split(array, 1 + array.size // _CELLS_AT_A_TIME):
                    is_text = piece.dtype == object
                    data = ascii(piece.tolist()).encode() if is_text else piece.tobytes()
                    self._hashes[name or part].update(data)

    def of_all(self, ranks: Ranks) -> dict[str, str]:
        local = {name: digest.digest() for name, digest in self._hashes.items()}
        gathered = ranks.gathered(local)
        return {
            name: hashlib.sha256(b"".join(theirs[name] for theirs in gathered)).hexdigest()
            for name in local
        }


def differences(there: Fingerprint, here: Fingerprint) -> str:
    """Describe how the checkpoint's fingerprint, `there`, differs from this run's, `here`.

    Differences in the settings are listed only if the data are the same. Return "" if none differ.
    """
    for part in ("data", "settings"):
        found = []
        for name in here[part] | there[part]:
            if (old := there[part].get(name)) != (new := here[part].get(name)):
                values = f" ({old!r} there, {new!r} here)"
                found.append(_WORDS.get(name, option(name)) + values * (len(values) < 70))
        if found:
            return ", and in ".join(found)
    return ""
