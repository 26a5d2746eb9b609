"""The plan of an autoencoder's fit: from a table to members, an anomaly score and its threshold."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import is_sparse
from tightknit.encoding.text.bag_of_words import Topics
from tightknit.model.task import Head, Task
from tightknit.runtime.checks import check_limit
from tightknit.runtime.diagnostics import InputError, counted, option
from tightknit.tables.arrays import as_dense
from tightknit.tables.rows import Rows
from tightknit.tasks.autoencoding import presets
from tightknit.tasks.autoencoding.features import Features
from tightknit.tasks.autoencoding.finishing import finish_model
from tightknit.tasks.autoencoding.members import member_runs, train_members
from tightknit.tasks.autoencoding.settings import AutoencoderSettings
from tightknit.tasks.autoencoding.task import Autoencoding
from tightknit.training.fit import FitPlan
from tightknit.training.job import Job
from tightknit.training.members.methods import BY_RECIPE
from tightknit.training.plan.own_inputs import column_encoder, summarise_columns, without_rows
from tightknit.training.plan.profile import Profile
from tightknit.training.splits.folds import held_out_masks

_LEAST_ROWS = 10
_WIDTH = "numbers and labels in an autoencoder's row"
_TO_NARROW = f"Leave some columns out with {option('kinds')}."


def autoencoding_plan(
    make_job: Callable[[Rows, Task], Job], rows: Rows, given: AutoencoderSettings, seed: int
) -> FitPlan:
    """Return the plan. `make_job` makes the job from the rows and the task.

    The detectors, the first imputer and the variables never see the first fold's rows. So those
    rows are scored exactly as new ones will be, and can set the threshold.
    """
    if len(rows) < _LEAST_ROWS:
        size = counted(len(rows), "sample")
        raise InputError(f"An autoencoder needs {_LEAST_ROWS} rows, and the table has {size}.")
    check_limit(_WIDTH, len(rows.table.schema.kinds), _TO_NARROW)
    if is_sparse(rows.table.numbers):
        rows = replace(rows, table=replace(rows.table, numbers=as_dense(rows.table.numbers)))
    table, duties = rows.table, presets.choose_duties(given.preset)
    folds = _folds(len(rows), duties, seed)
    encoder = column_encoder(table)
    topics = (block := encoder.block(Topics)) and replace(encoder, blocks=(block,))
    features = Features.fit(table.take(~folds[0]), topics or None)
    if not features.judged:
        raise InputError("The table has too few values to learn from.")
    check_limit(_WIDTH, len(features.output_columns), _TO_NARROW)
    n_components = given.n_components or presets.choose_n_components(features.n_columns)
    check_limit("components", n_components)
    task = Autoencoding((), Head(), features, n_components, given.contamination, duties)
    job, recipe = make_job(rows, task), presets.shared_recipe(given.preset)
    recipe = job.checkpoint.stored_recipe(job, Profile(len(rows), features.n_columns)) or recipe
    cells, describe = features.encode(table), partial(without_rows, encoder.without(Topics))
    return FitPlan(
        job,
        rows,
        task,
        recipe,
        splitter=lambda _: folds,
        encoder=describe,
        method=BY_RECIPE,
        preparations=[summarise_columns],
        members=partial(member_runs, cells),
        trainer=partial(train_members, cells, folds[0]),
        postprocessors=[partial(finish_model, cells)],
        resumed_encoder=describe,
    )


def _folds(n_rows: int, duties: tuple[str, ...], seed: int) -> NDArray[np.bool_]:
    """Return each member's held-out rows. Each imputer has its own, so together they see all."""
    generator = np.random.default_rng([seed, 1])
    masks = held_out_masks(n_rows, presets.held_out_share(n_rows), generator, None, None)
    own = list(islice(masks, duties.count("imputer")))
    return np.array([own[i] if duty == "imputer" else own[0] for i, duty in enumerate(duties)])
