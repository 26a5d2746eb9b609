"""The linear baseline of `assess=True`, which is trained on the same folds as the model."""

from dataclasses import replace

import numpy as np

from tightknit.evaluation.evaluation import Evaluation
from tightknit.metrics.intervals import Scores
from tightknit.model.settings import Settings
from tightknit.runtime.diagnostics import without_warnings
from tightknit.tables.roles import ColumnRoles
from tightknit.training.fit import Fit
from tightknit.training.job import Job
from tightknit.training.plan.planner import Planner

_MOST_ROWS = 20_000
_SHARE_OF_TIME = 0.05  # for each fold


def linear_scores(held_out: Evaluation, job: Job) -> Scores:
    """Train a linear model on each fold of `held_out`, and return its validation metrics."""
    model, generator = held_out.model, np.random.default_rng(0)
    settings = Settings(preset="plain", hidden=(), solver="lbfgs", C=1.0, epochs=60)
    settings = replace(settings, validation_fraction=0.0, precision=model.recipe.dtype.name)
    rows, roles = replace(job.rows, groups=None), ColumnRoles(exposure=job.roles.exposure)
    linear, tasks, scores = replace(job, task=model.task, roles=roles, earlier=None), [], []
    for fold in held_out.folds:
        chosen = generator.permutation(np.flatnonzero(fold.trained))[:_MOST_ROWS]
        with without_warnings():
            side_job = linear.side_job(rows.take(chosen), settings, _SHARE_OF_TIME)
            fitted = Fit(Planner().plan(side_job)).run()
        unseen = fitted.scores(held_out.source.table.take(fold.rows), job.options.hardware)
        tasks.append(fitted.task)
        scores.append(tasks[0].rescaled(unseen, fitted.task))
    return held_out.accumulated(np.vstack(scores), task=tasks[0]).results()
