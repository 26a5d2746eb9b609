"""The encoder's blocks for categorical columns: one-hot encoding and embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tightknit.encoding.block import Block, BlockInputs, EncoderConfig, Sources
from tightknit.runtime.caching import cached_property
from tightknit.runtime.stored_names import stored
from tightknit.tables.disclosure import LEAST_HOLDERS
from tightknit.tables.table import Categories, Schema, Table

_MOST_LEVELS = 1024  # embeddings for one column, limited since each is updated at every step
_LEAST_ROWS_A_LEVEL = 10  # Rarer categories would overfit. They still get a target encoding.
_MOST_ADDED = 64  # one-hot categories that a warm start considers for each column
_MOST_SPARE = 16  # one-hot inputs that `partial_fit` keeps free for each column
_SPARE = "\ufffdspare "  # opens the label of such an input


@stored("vocabulary", "labels")
@dataclass(frozen=True)
class Vocabulary:
    """The categories of a column that the network can tell apart."""

    labels: tuple[str | None, ...]  # None stands for a missing value

    @classmethod
    def fit(cls, column: Categories, most: int, least_rows: int = 0) -> "Vocabulary":
        """Return a vocabulary of the column's most frequent categories.

        It has at most `most` of them, and none that occurs in fewer than `least_rows` rows. It
        never has a single row's label, which would disclose that row.
        """
        labels = (None, *column.labels)
        counts = np.bincount(column.codes + 1, minlength=len(labels))
        commonest = np.sort(np.argsort(-counts, kind="stable")[:most])
        is_kept = counts[commonest] >= max(least_rows, LEAST_HOLDERS)
        return cls(tuple(labels[i] for i in commonest[is_kept]))

    def __len__(self) -> int:
        return len(self.labels)

    def places(
        self, column: Categories, start: int = 0, other: int | None = None
    ) -> NDArray[np.intp]:
        """Return the index of each row's category, counting from `start`.

        An unknown category gets the index `other`, which by default is one past the last.
        """
        find, last = self.place.get, len(self.labels) if other is None else other - start
        if len(column.codes) == 1:  # NumPy's calls would take most of one row's time.
            code = column.codes.item()
            return np.array([start + find(column.labels[code] if code >= 0 else None, last)])
        places = [start + find(label, last) for label in (*column.labels, None)]
        return np.array(places).take(column.codes)

    @cached_property
    def place(self) -> dict[str | None, int]:
        return {label: i for i, label in enumerate(self.labels)}

    @cached_property
    def spare_places(self) -> list[int]:
        """The indices that are kept free for categories that a later batch may bring."""
        return [i for i, label in enumerate(self.labels) if label and label.startswith(_SPARE)]


@dataclass(frozen=True)
class LabelBlock(Block):
    """A base class for the blocks that keep a vocabulary for each of their categorical columns."""

    vocabularies: dict[int, Vocabulary]  # by the column's position

    def is_sound(self, schema: Schema) -> bool:
        return set(self.vocabularies) <= set(schema.labelled)

    def with_labels(self, table: Table, most: int, least_rows: int = 0) -> Self:
        """Return a copy with the new categories in `table` appended to its vocabularies.

        Only each column's `most` most frequent categories are considered, and each needs
        `least_rows` rows.
        """
        vocabularies = {}
        for i, known in self.vocabularies.items():
            found = Vocabulary.fit(table.categories_at[i], most, least_rows)
            vocabularies[i] = Vocabulary(tuple(dict.fromkeys([*known.labels, *found.labels])))
        return replace(self, vocabularies=vocabularies)


@stored("one_hot", "vocabularies")
class OneHot(LabelBlock):
    @classmethod
    def fit(cls, table: Table, config: EncoderConfig, more_to_come: bool) -> Self | None:
        vocabularies = {
            i: Vocabulary.fit(column, config.max_one_hot + 1)
            for i, column in table.categories_at.items()
            if not is_embedded(column, config)
        }
        unused = Vocabulary((f"{_SPARE}none",))  # A network needs an input, if only a blank one.
        vocabularies = {i: known or unused for i, known in vocabularies.items()}
        return cls(vocabularies) if vocabularies else None

    def extended(self, table: Table, config: EncoderConfig) -> Self:
        return self.with_labels(table, _MOST_ADDED)

    def with_spare_inputs(self, table: Table) -> Self:
        """Return a copy with a nameless input for each category of `table` that it may not store.

        A small first batch has many categories of one row, which later batches will repeat.
        """
        vocabularies = {}
        for i, known in self.vocabularies.items():
            n_left_out = len(np.unique(table.categories_at[i].codes)) - len(known)
            spares = (f"{_SPARE}{n}" for n in range(min(n_left_out, _MOST_SPARE)))
            vocabularies[i] = Vocabulary((*known.labels, *spares))
        return replace(self, vocabularies=vocabularies)

    @property
    def has_spare_inputs(self) -> bool:
        return any(known.spare_places for known in self.vocabularies.values())

    def with_spares_filled(self, table: Table) -> Self:
        """Return a copy whose spare inputs stand for the new categories that repeat in `table`."""
        vocabularies = dict(self.vocabularies)
        for i, known in self.vocabularies.items():
            if known.spare_places:
                found = Vocabulary.fit(table.categories_at[i], len(known)).labels
                new = (label for label in found if label not in known.place)
                labels = dict(enumerate(known.labels))
                labels.update(zip(known.spare_places, new, strict=False))
                vocabularies[i] = Vocabulary(tuple(labels.values()))
        return replace(self, vocabularies=vocabularies)

    def sources(self, schema: Schema) -> Sources:
        return Sources([i for i, known in self.vocabularies.items() for _ in known.labels])

    def transform(self, table: Table, out: BlockInputs) -> None:
        for ones in self.ones(table, 0, -1):
            known = np.flatnonzero(ones >= 0)
            out.direct[known, ones[known]] = 1

    def ones(self, table: Table, start: int, nowhere: int) -> Iterator[NDArray[np.intp]]:
        """Yield, for each categorical column, the index of the 1 in each row's one-hot encoding.

        Indices count from `start`. An unknown category gets the index `nowhere`.
        """
        columns = table.categories_at
        for i, vocabulary in self.vocabularies.items():
            yield vocabulary.places(columns[i], start, nowhere)
            start += len(vocabulary.labels)


@stored("levels", "vocabularies")
class Levels(LabelBlock):
    """A block that gives each category's index in the embedding table.

    Each column has one extra embedding, which all its rare and unseen categories share.
    """

    @classmethod
    def fit(cls, table: Table, config: EncoderConfig, more_to_come: bool) -> Self | None:
        vocabularies = {
            i: Vocabulary.fit(column, _MOST_LEVELS, 0 if more_to_come else _LEAST_ROWS_A_LEVEL)
            for i, column in table.categories_at.items()
            if is_embedded(column, config)
        }
        return cls(vocabularies) if vocabularies else None

    def extended(self, table: Table, config: EncoderConfig) -> Self:
        return self.with_labels(table, _MOST_LEVELS, _LEAST_ROWS_A_LEVEL)

    @property
    def n_levels(self) -> int:
        return sum(len(vocabulary) + 1 for vocabulary in self.vocabularies.values())

    def sources(self, schema: Schema) -> Sources:
        return Sources(levels=list(self.vocabularies))

    def transform(self, table: Table, out: BlockInputs) -> None:
        start = 0
        for j, (i, vocabulary) in enumerate(self.vocabularies.items()):
            out.levels[:, j] = vocabulary.places(table.categories_at[i], start)
            start += len(vocabulary) + 1


def is_embedded(column: Categories, config: EncoderConfig) -> bool:
    return config.embed_categories and len(column.labels) > config.max_one_hot
