"""Finding the rows that belong to one entity, such as a patient's visits or a review's copies.

If the target hardly varies within an entity, a model can look it up. A random split then measures
its memory, and says nothing of new entities. The search pairs the rows that share a key's value,
and compares their targets with those of unrelated rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.missing_targets import filled
from tightknit.data_checks.entities import Entities, are_placeholders, connected
from tightknit.data_checks.entity_keys import KEY_KINDS, Key, candidate_keys
from tightknit.tables.hashing import Hashes, mixed
from tightknit.tables.identifiers import BLANK, names_subjects
from tightknit.tables.rows import Rows, renumbered

Indices = NDArray[np.intp]

_MOST_ROWS, _MOST_TARGETS = 10_000, 4  # bounds on the work
_LOW_BITS = np.uint64(2**20 - 1)
_LEAST_ENTITIES = 10
_LEAST_REPEATS = 0.02  # of the rows. Fewer cannot move a score by much.
_MOST_DISAGREEMENT = 0.4  # relative to unrelated rows. Flipping a tenth of the labels gives 0.36.
_FEW_ROWS = 10  # The more a value's rows exceed this, the better they must agree.
_ENTITIES_PER_ROW = 3  # With fewer values for each row of one, a column is an ordinary category.
_MOST_COMMON = 0.2  # the share of the rows that an entity's column may have in its common values
# Numeric targets agree if they are this close, as shares of their distribution. The first is far
# below the noise in a store's sales. The second allows for error in measuring a study's subjects.
_SAME, _REMEASURED = 0.01, 0.1


class _Repeats(NamedTuple):
    """The rows that share values of a key, for a sample of its values."""

    key: Key
    hashes: Hashes  # of all the rows
    pairs: tuple[Indices, Indices]  # rows with one value, which are not yet in one group
    firsts: Indices  # a row of each value
    n_others: float  # the rows that an average row shares its value with, in the whole table
    share: float  # the pairs for each row of the table


class EntitySearch:
    """A search of the training rows for entities. `are_classes` describes their targets.

    Every MPI rank holds the same sample, so they all come to the same result.
    """

    def __init__(self, rows: Rows, are_classes: bool) -> None:
        self._rows, self._n_in_all, self._are_classes = rows, rows.n_in_all(), are_classes
        self._sampled = len(rows) / self._n_in_all
        self._targets = _comparable(rows.y.values, are_classes)
        self._groups = np.arange(len(rows)) if rows.groups is None else renumbered(rows.groups)
        tried = (self._repeats(key, key.hashes(rows), self._groups) for key in candidate_keys(rows))
        self._repeated = [repeats for repeats in tried if repeats]

    def entities(self) -> Entities | None:
        """Return the entities, if there are any.

        An entity has many fixed columns, and one key serves for them all. A further key counts only
        if it links rows that are still apart, as a family links its members.
        """
        keys: list[Key] = []
        groups, candidates, labels = self._groups, self._repeated, []
        while found := [(leakage, r) for r in candidates if (leakage := self._leakage(r))]:
            most = max(leakage for leakage, _ in found)
            found.sort(key=lambda pair: (KEY_KINDS.index(pair[1].key.kind), -pair[0]))
            first, *others = (repeats for leakage, repeats in found if leakage >= 0.9 * most)
            linked = connected(groups, first.hashes)
            if keys and np.bincount(linked).max() > len(linked) / _LEAST_ENTITIES:
                break  # Chains of links would leave too few groups to hold out.
            groups, keys = linked, [*keys, first.key]
            labels += [first.key.name] if self._is_code(first) else []
            labels += [repeats.key.name for repeats in others if repeats.key.kind == "label"]
            rest = (self._repeats(r.key, r.hashes, groups) for _, r in found if r is not first)
            candidates = [repeats for repeats in rest if repeats]
        return Entities.of(self._rows, keys, groups, labels) if keys else None

    def _repeats(self, key: Key, hashes: Hashes, groups: Indices) -> _Repeats | None:
        """Return the rows that share the key's values, unless they are few, or it is a category."""
        # Sample the values, since a sample of the rows would part an entity's rows.
        step = 1 + int(len(hashes) * self._sampled) // _MOST_ROWS
        drawn = np.flatnonzero(hashes <= np.uint64((2**64 - 1) // step))
        values, sizes = np.unique(hashes[drawn], return_counts=True)
        is_entity = ~are_placeholders(values, sizes)
        least_pairs = _LEAST_REPEATS * self._sampled * len(hashes) / step
        n_repeats = sizes[is_entity] - 1
        if np.count_nonzero(n_repeats) < _LEAST_ENTITIES or n_repeats.sum() < least_pairs:
            return None
        n_others = np.average(n_repeats, weights=n_repeats + 1) / self._sampled
        is_category = _ENTITIES_PER_ROW * n_others > self._n_in_all / (n_others + 1)
        if is_category and not names_subjects(key.name):
            return None
        # Sort by value, and then by group in a random order, with one quick sort of both.
        order = np.argsort((hashes[drawn] & ~_LOW_BITS) | (mixed(groups[drawn]) & _LOW_BITS))
        drawn = drawn[order]
        firsts, kept = drawn[np.cumsum(sizes) - sizes], drawn[np.repeat(is_entity, sizes)]
        before, after = kept[:-1], kept[1:]
        is_pair = (hashes[before] == hashes[after]) & (groups[before] != groups[after])
        if is_pair.sum() < least_pairs:
            return None
        pairs, share = (before[is_pair], after[is_pair]), is_pair.sum() * step / len(hashes)
        return _Repeats(key, hashes, pairs, firsts[is_entity], n_others, share)

    def _leakage(self, repeats: _Repeats) -> float:
        """Return the share of the rows whose target the key gives away, or 0 if it is no entity."""
        is_subject = names_subjects(repeats.key.name)
        allowed = (
            _MOST_DISAGREEMENT * min(1, 1 if is_subject else _FEW_ROWS / repeats.n_others) ** 2
        )
        tolerance = _REMEASURED if is_subject else _SAME
        firsts, seconds = repeats.pairs
        within, by_chance = (
            np.count_nonzero((self._distances(firsts, others) > tolerance).any(axis=1))
            for others in (seconds, self._unrelated(repeats))
        )
        if within > allowed * by_chance or by_chance - within <= 4 * by_chance**0.5:
            return 0.0
        return 0.0 if self._is_ordinary(repeats) else repeats.share * (1 - within / by_chance)

    def _unrelated(self, repeats: _Repeats) -> Indices:
        """Return a row of another value for each pair: of the next one, if they are ordered."""
        if (numbers := repeats.key.numbers) is None:
            return self._strangers(repeats.pairs[0])
        ordered = repeats.firsts[np.argsort(numbers[repeats.firsts])]
        places = np.searchsorted(numbers[ordered], numbers[repeats.pairs[0]])
        return np.asarray(np.r_[ordered[1:], ordered[-2]][places])

    def _is_ordinary(self, repeats: _Repeats) -> bool:
        """Return whether the rows agree for a reason that holds for new rows too.

        A number may predict the target, and then its neighbouring values are close as well. A
        category's common values will recur.
        """
        if repeats.key.numbers is not None:
            firsts = repeats.pairs[0]
            near, far = self._unrelated(repeats), self._strangers(firsts)
            return bool(
                2 * self._distances(firsts, near).sum() < self._distances(firsts, far).sum()
            )
        if repeats.key.kind == "label":
            values, sizes = np.unique(repeats.hashes[repeats.hashes != BLANK], return_counts=True)
            common = np.sort(sizes[are_placeholders(values, sizes)])
            return bool(common[:-1].sum() > _MOST_COMMON * sizes.sum())  # One may be "unknown".
        return False

    def _is_code(self, repeats: _Repeats) -> bool:
        """Return whether a key only names its entities, and is no amount with an effect."""
        if repeats.key.kind != "integer" or repeats.key.numbers is None:
            return repeats.key.kind == "label"
        ordered = repeats.firsts[np.argsort(repeats.key.numbers[repeats.firsts])]
        targets = self._targets[ordered]
        if self._are_classes and targets.shape[1] == 1:
            targets = (targets == np.arange(min(targets.max(), _MOST_TARGETS))).astype(float)
        ranks = np.linspace(-1, 1, len(ordered))
        trends = np.array([ranks, ranks**2 - np.mean(ranks**2)])
        errors = np.outer(np.linalg.norm(trends, axis=1), targets.std(axis=0))
        return bool(np.all(np.abs(trends @ targets) <= 3 * errors + 1e-9))

    def _strangers(self, rows: Indices) -> Indices:
        return np.random.default_rng(1).integers(len(self._targets), size=len(rows))

    def _distances(self, firsts: Indices, seconds: Indices) -> Floats:
        return np.minimum(np.abs(self._targets[firsts] - self._targets[seconds]), 1)


def _comparable(targets: NDArray[Any], are_classes: bool) -> Floats:
    """Return a code for each class, or each number's place from 0 to 1 among the distinct ones."""
    columns = filled(targets[:, :_MOST_TARGETS]).T
    if are_classes:
        return np.column_stack(list(map(renumbered, columns))).astype(float)
    # Exact ranks would set an entity's own values apart, however close they were.
    levels = np.linspace(0, 1, 21)
    return np.column_stack(
        [np.interp(y, np.quantile(np.unique(y), levels), levels) for y in columns.astype(float)]
    )
