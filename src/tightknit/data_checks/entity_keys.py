"""The keys of a table: the columns that may tell which entity a row belongs to."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import is_sparse
from tightknit.tables.hashing import Hashes, text_hashes
from tightknit.tables.identifiers import hashes_or_blanks, names_identifiers, names_subjects
from tightknit.tables.rows import Rows
from tightknit.tables.table import Categories

# In the order in which a user would recognise them as the entity's name.
KEY_KINDS = "label", "text", "integer", "number"
KeyKind = Literal["label", "text", "integer", "number"]

_MOST_KEYS = 60
_ROWS_TO_LOOK_AT = 2000
_SEPARATORS = re.compile(r"\W+")


class Key(NamedTuple):
    """A column whose value may tell which entity a row belongs to."""

    kind: KeyKind
    name: str
    description: str  # for messages
    numbers: NDArray[np.floating] | None = None  # its values, if they are ordered

    def hashes(self, rows: Rows) -> Hashes:
        """Return a hash of each row's value, or `BLANK`. Only a text's letters and digits count."""
        if self.name in rows.identifiers:
            return rows.identifiers[self.name]
        column = rows.table.column(list(rows.table.schema.by_name()).index(self.name))
        if self.kind != "text" or not isinstance(column, Categories):
            return hashes_or_blanks(column)
        texts = [_SEPARATORS.sub("", text.casefold()) for text in column.labels]
        return text_hashes([*texts, ""])[column.codes]


def candidate_keys(rows: Rows) -> list[Key]:
    """Return the keys that are worth trying, among the left-out identifiers and the features."""
    keys = [Key("label", name, f"column {name!r}") for name in rows.identifiers]
    kinds = rows.table.schema.kinds
    # With nothing else to learn from, a model can only be for the known values of its one column.
    if not is_sparse(rows.table.numbers) and (len(kinds) > 1 or kinds == ("text",)):
        keys += sorted(_feature_keys(rows), key=lambda key: KEY_KINDS.index(key.kind))
    return keys[:_MOST_KEYS]


def _feature_keys(rows: Rows) -> Iterator[Key]:
    schema = rows.table.schema
    for i, (name, (kind, column)) in enumerate(
        zip(schema.by_name(), rows.table.columns(), strict=True)
    ):
        key = Key("text" if kind == "text" else "label", name, schema.describe(i))
        if isinstance(column, Categories):
            yield key
        elif kind != "number":  # The folds keep a date's rows together anyway.
            continue
        elif (column[:_ROWS_TO_LOOK_AT] % 1 > 0).any():
            yield key._replace(kind="number", numbers=column)
        elif names_identifiers(name) or names_subjects(name):
            yield key
        else:
            yield key._replace(kind="integer", numbers=column)
