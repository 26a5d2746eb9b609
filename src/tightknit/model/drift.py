"""Noticing that new rows differ from those that a model was trained on."""

from collections import Counter, defaultdict
from itertools import compress, islice

import numpy as np

from tightknit.encoding.encoder import Encoder
from tightknit.runtime.diagnostics import counted, listing, warn
from tightknit.tables.table import Table

_MOST_LABELS = 1000  # that are remembered for a warning


class DriftWatch:
    """Looks at a table a piece at a time, and warns once for each column."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._n_rows, self._labels = Counter[int](), defaultdict[int, set[str]](set)

    def add(self, table: Table) -> Table:
        for i, column in table.categories_at.items():
            known = self._encoder.vocabularies[i].place
            if any(is_unseen := [label not in known for label in column.labels]):
                self._n_rows[i] += int(np.array([*is_unseen, False])[column.codes].sum())
                room = _MOST_LABELS - len(self._labels[i])
                self._labels[i].update(islice(compress(column.labels, is_unseen), room))
        return table

    def warn(self) -> None:
        for i, n_rows in sorted(self._n_rows.items()):
            name, labels = list(self._encoder.schema.by_name())[i], sorted(self._labels[i])
            named = (
                listing(labels, 5) if len(labels) < _MOST_LABELS else f"{listing(labels[:5])}, ..."
            )
            warn(
                f"Column {name!r}: {counted(n_rows, 'row')} with a category that was unseen or "
                f"rare in training: {named}."
            )
