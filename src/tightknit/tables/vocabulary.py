"""Which of a column's categories the network can tell apart."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tightknit.tables.table import Categories


@dataclass(frozen=True)
class Vocabulary:
    labels: tuple[str | None, ...]  # None stands for a missing value

    @classmethod
    def fit(cls, column: Categories, most: int, least_rows: int = 1) -> "Vocabulary":
        """The commonest labels."""
        labels = (None, *column.labels)
        counts = np.bincount(column.codes + 1, minlength=len(labels))
        commonest = np.sort(np.argsort(-counts, kind="stable")[:most])
        return cls(tuple(labels[i] for i in commonest[counts[commonest] >= least_rows]))

    def __len__(self) -> int:
        return len(self.labels)

    def places(self, column: Categories) -> NDArray[np.intp]:
        """Each row's place among the labels. Any other label's is one past the last."""
        place, other = self._place, len(self)
        return np.array([place.get(label, other) for label in (*column.labels, None)])[column.codes]

    @cached_property
    def _place(self) -> dict[str | None, int]:
        return {label: i for i, label in enumerate(self.labels)}
