"""Fitting the encoder's supervised blocks, such as target encodings, without a fold's targets."""

from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet
from tightknit.core.missing_targets import filled, known_means
from tightknit.encoding.block import Block, EncoderConfig, Learner, TrainingTable
from tightknit.encoding.encoder import BLOCKS, Encoder
from tightknit.encoding.supervision import OtherRows, Supervision
from tightknit.encoding.target_encoding.categories import (
    MOST_OUTPUTS,
    output_codes,
)
from tightknit.encoding.target_encoding.sums import N_STREAM_FOLDS
from tightknit.runtime.budget import Budget
from tightknit.tables.disclosure import with_stand_ins
from tightknit.tables.hashing import mixed
from tightknit.tables.rows import Rows
from tightknit.tables.table import Schema, Table
from tightknit.training.fit import FitPlan
from tightknit.training.shared.training_set import TrainingSet
from tightknit.training.splits.folds import inner_folds


class SupervisedInputs(NamedTuple):
    """Fitted supervised blocks, and their inputs for every row of the training table."""

    blocks: tuple[Block, ...]
    values: NDArray[np.floating]

    def keys(self, schema: Schema) -> list[Hashable]:
        return [key for block in self.blocks for key in block.input_keys(schema)]

    def arranged(self, keys: list[Hashable], schema: Schema) -> NDArray[np.floating]:
        """Return the values of the inputs that `keys` names, with zeros for those that it lacks."""
        place = {key: j for j, key in enumerate(self.keys(schema))}
        if list(place) == keys:
            return self.values
        return np.pad(self.values, ((0, 0), (0, 1)))[:, [place.get(key, -1) for key in keys]]


class SupervisedFitter:
    """Fits the supervised blocks of one table, with any set of its rows held out.

    `training` holds the rows as encoded by `encoder`, which has only the unsupervised blocks.
    """

    def __init__(
        self,
        plan: FitPlan,
        encoder: Encoder,
        training: TrainingSet,
        config: EncoderConfig,
        earlier: Mapping[type, Any],
    ) -> None:
        self._plan, self._encoder, self._training = plan, encoder, training
        rows, options, self._code = plan.rows, plan.job.options, _target_codes(training)
        self.has_other_rows = rows.n_in_all() > len(rows)  # outside the in-memory sample
        if self.has_other_rows and rows.groups is not None:
            folds = stream_folds(rows)
        else:
            folds = inner_folds(len(rows), np.random.default_rng([options.seed, 2]), rows.groups)
        most_cells = (rows.unsampled.budget or Budget(4e9)).block // 7 if rows.unsampled else np.inf
        summary = plan.task.target_summary((first := training.data.take(np.arange(1))).targets)
        n_targets = (self._code(first) if summary is None else summary).shape[1]
        limits = options.time_limit, most_cells
        table = TrainingTable(rows.table, config, folds, n_targets, earlier, *limits)
        # Roughly what one fit takes. Under `max_memory` there is room for only one at a time.
        n_labelled, n_texts = len(rows.table.categories), rows.table.schema.kinds.count("text")
        row_bytes = 8 * (1 + n_targets) * (8 + 3 * n_labelled) + 2000 * n_texts
        self.n_bytes = np.inf if rows.unsampled else len(rows) * row_bytes
        kinds = [] if encoder.is_sparse else BLOCKS  # A sparse matrix's block is its only one.
        self._learners: list[Learner] = list(filter(None, (k.learner(table) for k in kinds)))

    def __call__(
        self, held_out: NDArray[np.bool_], required: Container[Hashable] = ()
    ) -> SupervisedInputs:
        """Fit the blocks without the targets of the rows marked in `held_out`.

        The inputs whose keys are in `required` are kept even with no evidence for them.
        """
        blocks, values = [], list[Any]([np.empty((len(held_out), 0))])
        if self._learners:
            supervision = self._supervision(held_out, required)
            for block, inputs in filter(None, (learn(supervision) for learn in self._learners)):
                blocks.append(block)
                values.append(inputs)
        return SupervisedInputs(tuple(blocks), np.hstack(values, dtype=self._plan.recipe.dtype))

    def _supervision(
        self, held_out: NDArray[np.bool_], required: Container[Hashable]
    ) -> Supervision:
        """Return the standardised targets, with those of the held-out rows erased.

        This is the only way by which a target reaches an encoder's block. A target that one row
        alone holds gets a stand-in, since the difference of two stored means could give it back.
        A missing target counts as the mean of the others.
        """
        plan, rows, sample = self._plan, self._plan.rows, self._training.data
        usual = known_means(sample.targets[~held_out])

        def code(data: DataSet) -> Floats:
            if (summary := plan.task.target_summary(data.targets)) is not None:
                return summary
            return self._code(DataSet(data.features, filled(data.targets, usual)))

        known = code(sample)[~held_out]
        mean, deviation = known.mean(axis=0), np.maximum(known.std(axis=0), 1e-9)

        def erased(data: DataSet, is_held_out: NDArray[np.bool_]) -> tuple[Any, Floats, Floats]:
            targets = np.zeros((len(data), len(mean)))
            targets[~is_held_out] = with_stand_ins(code(data)[~is_held_out]) - mean
            targets /= deviation
            weights = np.where(is_held_out, 0, data.row_weights)
            return data.features[:, : self._encoder.n_direct], targets, weights

        def pieces() -> Iterator[tuple[Table, NDArray[np.intp], Supervision]]:
            assert rows.unsampled
            unsampled = rows.unsampled.pieces(8 * int(sample.values_a_row) + 24 * len(mean))
            for piece in map(copy(plan.clipper).clip, unsampled):  # The copy gives no warning.
                unit, is_held_out = self._training.weight_unit, np.zeros(len(piece), bool)
                data = plan.task.data_set(piece, self._encoder, plan.recipe.dtype, "y", unit)
                if rows.groups is not None and piece.groups is not None:
                    is_held_out = np.isin(piece.groups, rows.groups[held_out])
                yield piece.table, stream_folds(piece), Supervision(*erased(data, is_held_out))

        others = OtherRows(pieces, rows.ranks) if self.has_other_rows else None
        return Supervision(*erased(sample, held_out), others, required)


def stream_folds(rows: Rows) -> NDArray[np.intp]:
    """Return folds for target encoding that are the same in every pass over a stream."""
    keys = rows.places.numbers if rows.groups is None else rows.groups
    return (mixed(keys) % N_STREAM_FOLDS).astype(np.intp)


def _target_codes(training: TrainingSet) -> Callable[[DataSet], Floats]:
    """Return a function from a data set to the target columns that target encoding averages.

    With many targets or classes, these are a few random projections of them.
    """
    outputs = np.arange(0, training.n_outputs, training.loss.outputs_per_target)
    if len(outputs) <= MOST_OUTPUTS:
        return lambda data: training.real_targets(data, outputs).astype(float)
    codes = output_codes(training.task.output_keys)
    if training.loss.targets == "classes":
        return lambda data: codes[data.targets[:, 0].astype(np.intp)]
    return lambda data: training.real_targets(data, outputs) @ codes
