"""Shapley values of a model's columns, relative to a background set of rows.

Each original column is one player, however many encoded inputs it has. Rows are encoded once, and
coalitions are formed by combining the encoded values of the explained row and a background row.
Columns in which those two rows agree contribute nothing, and are skipped.

Shapley values are linear in the model. So where the explained output is the members' mean, each
member gets random permutations of its own, and together they need fewer than the ensemble would.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware
from tightknit.core.arrays import Floats
from tightknit.core.data import dense, is_sparse
from tightknit.encoding.target_encoding.combinations import Combinations
from tightknit.inspection.background import typical_rows
from tightknit.model.model import Model
from tightknit.runtime.progress import counting_rows
from tightknit.tables.table import Table

Indices = NDArray[np.intp]
Masks = NDArray[np.bool_]
# The value function. Given indices of background rows, and masks of the inputs to replace by the
# explained row's, it returns the model's outputs on those mixed rows.
Game = Callable[[Indices, Masks], Floats]

MOST_BACKGROUND_ROWS = 512
# The most mixed rows that are evaluated for one row's exact Shapley values. Beyond that, the values
# are sampled. The limit is higher if the user gave the background.
_EXACT_IF_TYPICAL, _EXACT_IF_GIVEN = 1 << 12, 1 << 15
_LEAST_PATHS, _STEPS_A_ROW = 400, 8192  # Wide tables get fewer paths, down to two for each row.
# The members' interactions partly cancel in their mean, so together they need more paths.
_PATHS_OVER_PARTS = 1.5
_CELLS_AT_A_TIME = 1 << 20


class _Paths(NamedTuple):
    """Permutations of the columns, along which background rows turn into the explained row."""

    starts: Indices  # each path's background row
    orders: Indices  # its columns, in order
    ranks: NDArray[np.unsignedinteger]  # each column's position in that order


class Explainer:
    """Computes Shapley values against `background`, or else against typical training rows."""

    def __init__(self, model: Model, hardware: Hardware, background: Table | None = None) -> None:
        self._model, self._hardware, encoder = model, hardware, model.encoder
        self._most_exact = _EXACT_IF_TYPICAL if background is None else _EXACT_IF_GIVEN
        background = typical_rows(model) if background is None else background
        if len(background) > MOST_BACKGROUND_ROWS:
            order = np.random.default_rng(0).permutation(len(background))
            background = background.take(np.sort(order[:MOST_BACKGROUND_ROWS]))
        self._combinations = encoder.block(Combinations)
        extra = list(self._combinations.vocabularies) if self._combinations else []
        extra += [] if (exposure := model.roles.exposure) is None else [exposure]
        self._owners = np.append(encoder.sources, np.array(extra, np.intp))
        self._background = self._encoded(background)
        self.base_values: Floats = self._values(model, self._background.copy()).mean(axis=0)
        self._parts = [
            (share, part, self._values(part, self._background.copy()))
            for share, part in _parts(model)
        ]

    def rows(self, table: Table) -> Iterator[tuple[Indices, Floats]]:
        """Yield each row's Shapley values, as (column indices, values).

        Columns in which the row equals every background row have no effect, and are omitted.
        """
        size = 4096 if self._model.encoder.is_sparse else 1 + _CELLS_AT_A_TIME // len(self._owners)
        for row in counting_rows(len(table), "explained"):
            if row % size == 0:
                encoded = self._encoded(table.take(slice(row, row + size)))
            yield self._explained(encoded[row % size : row % size + 1])

    def _explained(self, row: Any) -> tuple[Indices, Floats]:
        background, owners, live = self._background, self._owners, None
        if is_sparse(row):
            live = np.union1d(row.indices, background.indices)
            row, background, owners = dense(row[:, live]), dense(background[:, live]), owners[live]
        others, inputs = np.nonzero(background != row)
        players, places = np.unique(owners[inputs], return_inverse=True)
        if not len(players):
            return players, np.zeros((0, len(self.base_values)))
        differs = np.zeros((len(background), len(players)), bool)
        differs[others, places] = True
        # An input that is equal in all these rows has no effect, so any column may own it.
        owners = np.minimum(np.searchsorted(players, owners), len(players) - 1)
        # Flipping bits is several times as quick as `np.where`, which branches on every cell.
        bits = background.view(f"u{background.itemsize}")
        flips = bits ^ row.view(bits.dtype)

        def game(model: Model, others: Indices, taken: Masks) -> Floats:
            mixed = flips.take(others, axis=0)
            mixed *= taken
            mixed ^= bits.take(others, axis=0)
            mixed = mixed.view(background.dtype)
            if live is not None:
                narrow = scipy.sparse.csr_array(mixed)
                entries = narrow.data, live[narrow.indices], narrow.indptr
                mixed = scipy.sparse.csr_array(entries, (len(mixed), len(self._owners)))
            return self._values(model, mixed)

        if len(background) << len(players) <= self._most_exact:
            return players, _enumerated(partial(game, self._model), differs, owners)
        values = np.zeros((len(players), len(self.base_values)))
        every_paths = _paths(*differs.shape, len(self._parts))
        for (share, part, starts), paths in zip(self._parts, every_paths, strict=True):
            values += share * _sampled(partial(game, part), differs, owners, starts, paths)
        return players, values

    def _encoded(self, table: Table) -> Any:
        """Return the encoded rows, with extra columns that are needed to evaluate a coalition.

        These are the category codes from which `Combinations` inputs are recomputed, and any
        exposure.
        """
        model, extra = self._model, list[Any]()
        features = model.encoded(table, self._hardware)
        if self._combinations:
            features[:, model.encoder.spans(Combinations)[0]] = 0  # recomputed by `_values`
            extra += self._combinations.codes(table).values()
        if (exposures := model.exposures(table)) is not None:
            extra.append(exposures)
        return np.column_stack([features, *extra]).astype(features.dtype) if extra else features

    def _values(self, model: Model, rows: Any) -> Floats:
        """Return the predictions that the Shapley values add up to, with shape (rows, outputs)."""
        width = len(model.encoder.sources)
        features = rows if rows.shape[1] == width else np.ascontiguousarray(rows[:, :width])
        if block := self._combinations:
            codes = dict(zip(block.vocabularies, rows[:, width:].T.astype(np.int64), strict=False))
            inputs = [each.of(codes) for each in block.combinations]
            features[:, model.encoder.spans(Combinations)[0]] = np.hstack(inputs)
        exposures = None if model.roles.exposure is None else rows[:, -1]
        return model.task.explained(model.scores_of(features, self._hardware), exposures)


def _parts(model: Model) -> list[tuple[float, Model]]:
    """Return models whose explained outputs, each times its share, add up to those of `model`."""
    if not model.task.explains_linearly:
        return [(1.0, model)]
    return [(m.share / model.total_share, replace(model, members=(m,))) for m in model.networks]


def _enumerated(game: Game, differs: Masks, owners: Indices) -> Floats:
    """Return exact Shapley values, by evaluating `game` on every coalition of columns.

    `differs` marks the columns in which each background row differs from the explained row, and
    `owners` has the column of each input. A coalition is numbered by the bit mask of its columns.
    """
    members, weights = _coalitions(differs.shape[1])
    coalitions = np.arange(len(members))
    effective = coalitions & (differs @ (1 << np.arange(differs.shape[1])))[:, None]
    others, needed = np.nonzero(effective == coalitions)
    values = game(others, members.take(owners, axis=1).take(needed, axis=0))
    places = np.zeros(effective.shape, np.intp)
    places[others, needed] = np.arange(len(others))
    means = values[np.take_along_axis(places, effective, 1)].mean(axis=0)
    return np.asarray(np.einsum("cp,co->po", weights, means))


@lru_cache(16)
def _coalitions(n_players: int) -> tuple[Masks, Floats]:
    """Return a mask of each coalition's players, and its weight in each player's Shapley value."""
    members = (np.arange(1 << n_players)[:, None] >> np.arange(n_players)) & 1 > 0
    n_others = members.sum(axis=1, keepdims=True) - members
    return members, (2 * members - 1) / (n_players * scipy.special.comb(n_players - 1, n_others))


def _sampled(
    game: Game, differs: Masks, owners: Indices, starts: Floats, permutations: _Paths
) -> Floats:
    """Return Shapley values estimated from random permutations of the columns.

    `starts` holds the model's outputs on the background rows. The rest are as in `_enumerated`.
    """
    others, orders, ranks = permutations
    is_step = differs[others[:, None], orders]
    paths, steps = np.nonzero(is_step)
    lengths = np.count_nonzero(is_step, axis=1)
    stops = np.cumsum(lengths)[is_moved := lengths > 0]
    # Every path ends at the explained row, which is evaluated only at the end of the last.
    is_needed = np.ones(len(paths), bool)
    is_needed[stops[:-1] - 1] = False
    needed, ranks = np.flatnonzero(is_needed), ranks.take(owners, axis=1)
    after, size = np.empty((len(paths), starts.shape[1])), max(256, _CELLS_AT_A_TIME // len(owners))
    for first in range(0, len(needed), size):
        some = needed[first : first + size]
        taken = ranks.take(paths[some], axis=0) <= steps[some, None].astype(ranks.dtype)
        after[some] = game(others[paths[some]], taken)
    after[stops - 1] = after[-1]
    before = np.concatenate([after[:1], after[:-1]])
    before[stops - lengths[is_moved]] = starts[others[is_moved]]
    totals = np.zeros((differs.shape[1], starts.shape[1]))
    np.add.at(totals, orders[paths, steps], after - before)
    return totals / len(others)


@lru_cache(16)
def _paths(n_starts: int, n_players: int, n_parts: int) -> list[_Paths]:
    """Return the paths of each of a model's parts, from `n_starts` background rows.

    Each path also appears reversed, which makes pairwise interactions exact.
    """
    n_rounds = max(1, min(_LEAST_PATHS, _STEPS_A_ROW // n_players) // (2 * n_starts))
    n_pairs = n_starts * min(n_rounds, math.ceil(_PATHS_OVER_PARTS * n_rounds / n_parts))
    generator, found = np.random.default_rng(0), []
    for _ in range(n_parts):
        orders = generator.permuted(np.tile(np.arange(n_players), (n_pairs, 1)), axis=1)
        orders = np.vstack([orders, orders[:, ::-1]])
        ranks = np.argsort(orders, axis=1).astype(np.min_scalar_type(n_players))
        found.append(_Paths(np.arange(2 * n_pairs) % n_starts, orders, ranks))
    return found
