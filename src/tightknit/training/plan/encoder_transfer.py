"""Extending an earlier model's encoder to the rows of a warm start."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.data import dense
from tightknit.encoding.block import Block, Shares
from tightknit.encoding.encoder import BLOCKS, Encoder
from tightknit.encoding.numbers import MissingFlags
from tightknit.encoding.target_encoding.categories import TargetEncoding
from tightknit.encoding.target_encoding.codes import as_categories
from tightknit.model.model import Model
from tightknit.tables.table import Categories, Table
from tightknit.training.fit import Encoded, FitPlan
from tightknit.training.plan.encoders import config_of, with_supervised_blocks
from tightknit.training.plan.supervised_inputs import SupervisedInputs


def extended_encoder(earlier: Model, plan: FitPlan, folds: NDArray[np.bool_]) -> Encoded:
    """Encode with the earlier encoder's unsupervised blocks, and supervised ones of these rows."""
    blocks = {type(block): block for block in earlier.encoder.blocks}
    return with_supervised_blocks(plan, folds, _unsupervised(earlier.encoder, plan), blocks)


def merged_encoder(earlier: Model, plan: FitPlan, folds: NDArray[np.bool_]) -> Encoded:
    """Encode as `extended_encoder` does, but merge in the earlier model's supervised blocks.

    Those may have seen any of these rows' targets. So they never give a training row its inputs,
    or a member would learn to trust them too far.
    """
    blocks = {type(block): block for block in earlier.encoder.blocks}
    old = blocks.pop(TargetEncoding, None)
    if isinstance(old, TargetEncoding) and (old := old.without(plan.job.roles.monotone)).values:
        move = partial(plan.job.hooks.moved_encodings, earlier.task, plan.task)
        blocks[TargetEncoding] = replace(old, values={i: move(v) for i, v in old.values.items()})
    encoder = _unsupervised(earlier.encoder, plan)
    merge = partial(_merged, earlier, blocks, encoder, plan)
    return with_supervised_blocks(plan, folds, encoder, blocks, merge)


def _unsupervised(old: Encoder, plan: FitPlan) -> Encoder:
    """Return the unsupervised blocks of `old`, extended to what is new in the plan's rows."""
    table, config = plan.rows.table, config_of(plan)
    if old.is_sparse:
        sparse = replace(table, numbers=scipy.sparse.csr_array(table.numbers))
        return replace(old, blocks=(old.blocks[0].extended(sparse, config),))
    table = replace(table, numbers=dense(table.numbers))
    blocks = {type(block): block for block in old.blocks if not block.learns_from_targets}
    blocks.setdefault(MissingFlags, MissingFlags(()))
    extended = (blocks[kind].extended(table, config) for kind in BLOCKS if kind in blocks)
    return replace(old, blocks=tuple(b for b in extended if any(b.sources(old.schema))))


def _merged(
    earlier: Model,
    old: dict[type[Block], Block],
    encoder: Encoder,
    plan: FitPlan,
    fitted: SupervisedInputs,
    held_out: NDArray[np.bool_],
) -> SupervisedInputs:
    """Return the blocks in `fitted` merged with the earlier ones in `old`, and their inputs.

    The training rows keep their inputs, and the held-out rows get those of the merged blocks.
    """
    table, new, blocks = plan.rows.table, {type(block): block for block in fitted.blocks}, []
    shares = _shares(earlier, table, plan.rows.n_in_all())
    for kind in (kind for kind in BLOCKS if kind.learns_from_targets):
        if kind in old and kind in new:
            blocks.append(new[kind].merged(old[kind], shares))
        elif block := new.get(kind) or old.get(kind):
            blocks.append(block)
    keys = [key for block in blocks for key in block.input_keys(table.schema)]
    values = fitted.arranged(keys, table.schema)
    if blocks and held_out.any():
        alone = replace(encoder, blocks=tuple(blocks))
        values[held_out] = alone.transform(table.take(held_out), values.dtype)
    return SupervisedInputs(tuple(blocks), values)


def _shares(earlier: Model, table: Table, n_rows: int) -> Shares:
    def counts(column: Categories) -> dict[str | None, int]:
        labels = None, *column.labels
        return dict(zip(labels, np.bincount(column.codes + 1, minlength=len(labels)), strict=True))

    categories, n_before = {}, earlier.record.n_rows if earlier.record else n_rows
    for i, known in earlier.encoder.vocabularies.items():
        before = earlier.summary.labels[i].counts if earlier.summary else ()
        categories[i] = (
            dict(zip(known.labels, before, strict=False)),
            counts(table.categories_at[i]),
        )
    for i, known in earlier.encoder.codes.items():  # Their earlier counts are not stored.
        even = dict.fromkeys(known.labels, n_before // max(len(known), 1))
        categories[i] = even, counts(as_categories(table, i))
    return Shares(n_before / (n_before + n_rows), categories)
