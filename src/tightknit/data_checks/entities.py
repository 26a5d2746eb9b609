"""The entities that a table's rows belong to, and the groups that keep each within one fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.data_checks.entity_keys import Key
from tightknit.runtime.diagnostics import advice, listing, warn
from tightknit.tables.hashing import Hashes, mixed
from tightknit.tables.identifiers import BLANK
from tightknit.tables.rows import Rows

_COMMON = 20  # A value with this many times the usual rows is a placeholder, such as "unknown".


class _Index(NamedTuple):
    """The group of each value that a key has in the sampled rows."""

    key: Key
    values: Hashes  # sorted
    groups: Hashes
    placeholders: Hashes


@dataclass(frozen=True)
class Entities:
    """The entities of a table: the values that a few rows share, along with their target."""

    indexes: tuple[_Index, ...]
    labels: tuple[str, ...]  # the features that only name the entities, and say nothing of new ones

    @classmethod
    def of(
        cls, rows: Rows, keys: Sequence[Key], groups: NDArray[np.intp], labels: Sequence[str]
    ) -> "Entities":
        """Return the entities that `keys` tell apart, and that put these rows in `groups`."""
        indexes = []
        for key in keys:
            values, firsts, sizes = np.unique(key.hashes(rows), True, return_counts=True)
            placeholders = np.r_[values[are_placeholders(values, sizes)], BLANK]
            indexes.append(_Index(key, values, mixed(groups[firsts], 1), placeholders))
        return cls(tuple(indexes), tuple(labels))

    def grouped(self, rows: Rows) -> Rows:
        """Return the rows with a group for each entity. A row with none keeps any group it has.

        The rows may be any chunk of the table. One that is linked to the sample joins its group.
        """
        groups = mixed(rows.places.numbers) if rows.groups is None else rows.groups
        is_linked = np.zeros(len(rows), bool)
        for index in reversed(self.indexes):  # The first key has the last word.
            hashes = index.key.hashes(rows)
            places = np.searchsorted(index.values[:-1], hashes)
            is_entity = ~np.isin(hashes, index.placeholders)
            is_known = is_entity & (index.values[places] == hashes)
            groups = np.where(is_entity & ~is_linked, hashes, groups)
            groups = np.where(is_known, index.groups[places], groups)
            is_linked |= is_known
        return replace(rows, groups=groups)

    def warn(self, are_held_out: bool) -> None:
        """Say what the fit does about the entities, if anything, and how to overrule it."""
        done = ["they are held out together"] * are_held_out
        if self.labels:
            verb = "is" if len(self.labels) == 1 else "are"
            done.append(f"{listing(self.labels)} {verb} left out of the features")
        if done:
            shared = " or ".join(index.key.description for index in self.indexes)
            warn(
                f"Rows that share {shared} nearly always share the target, so {', and '.join(done)}"
                ". The model is then for new entities. If it is for those in this table, give "
                f"{advice('known_entities', True)}."
            )


def are_placeholders(values: Hashes, sizes: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return a mask of the values that stand for no entity, given each one's number of rows."""
    is_blank = values == BLANK
    repeated = sizes[(sizes > 1) & ~is_blank]
    return np.asarray(is_blank | (sizes > _COMMON * (np.median(repeated) if len(repeated) else 1)))


def connected(groups: NDArray[np.intp], hashes: Hashes) -> NDArray[np.intp]:
    """Return the rows' group codes, after merging the groups that share an entity's value."""
    values, firsts, codes, sizes = np.unique(hashes, True, True, True)
    is_entity, n_groups = ~are_placeholders(values, sizes)[codes], groups.max() + 1
    ends = groups[is_entity], groups[firsts[codes[is_entity]]]
    links = scipy.sparse.coo_array((np.ones(len(ends[0])), ends), (n_groups, n_groups))
    components = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
    return np.asarray(components[groups], np.intp)
