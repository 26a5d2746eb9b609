"""After training by the evidence: the members' shares, and networks for each target."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from tightknit.core.architecture import Architecture
from tightknit.core.arrays import Floats
from tightknit.evaluation.evaluation import Evaluation
from tightknit.model.model import Model
from tightknit.model.task import Regression
from tightknit.runtime.diagnostics import InputError, option, warn
from tightknit.tables.rows import Rows
from tightknit.training.members.gaussian_process import Pilot
from tightknit.training.members.run import MemberRun
from tightknit.training.plan.planner import Job
from tightknit.training.training_set import TrainingSet

# The log evidence is divided by this times the rows. It is too rough a guide to follow in full.
_TEMPERATURE = 0.15
_LEAST_SHARE = 0.01
_MOST_ROWS_TO_SUGGEST, _MOST_COLUMNS_TO_SUGGEST = 5000, 30


def by_evidence(model: Model, runs: list[MemberRun], n_rows: int) -> tuple[Model, list[MemberRun]]:
    """With the members that earn a share, and their runs."""
    evidence = np.array([run.state["evidence"] for run in runs])
    shares = scipy.special.softmax(np.nan_to_num(evidence, nan=-1e300) / (_TEMPERATURE * n_rows))
    kept = np.flatnonzero(shares >= _LEAST_SHARE * shares.max())
    members = tuple(replace(model.members[i], share=shares[i] / shares[kept].sum()) for i in kept)
    variants = tuple(model.recipe.variants[i] for i in kept if model.recipe.variants)
    recipe = model.recipe.changed(n_members=len(members), variants=variants)
    return replace(model, recipe=recipe, members=members), [runs[i] for i in kept]


def has_network_for_each_target(job: Job) -> bool:
    """So that each has its own noise and length scales. A user's shape is kept whole."""
    is_free = job.settings.get("preset") == "smooth" and "hidden" not in job.settings
    return is_free and len(job.rows.y.names) > 1 and not (job.classes or job.earlier)


def target_by_target(job: Job, train: Callable[[Job], Model]) -> Model:
    if job.checkpoint:
        raise InputError(f"{option('preset', 'smooth')} keeps no checkpoint for several targets.")
    n_targets, models = len(job.rows.y.names), list[Model]()
    options = replace(job.options, time_limit=job.options.time_limit / n_targets)
    for k in range(n_targets):
        rows = job.rows.changed(partial(_with_one_target, k))
        models.append(train(job._replace(rows=rows, options=options, validation=None)))
    tasks: list[Any] = [model.task for model in models]
    centres, scales = (
        np.hstack([getattr(t, name) for t in tasks]) for name in ("centres", "scales")
    )
    floors = tuple(any(task.floors) for task in tasks)
    members, draws, owners, histories = [], [], [], list[Floats]()
    for k, model in enumerate(models):
        assert model.uncertainty
        for member, own in zip(model.members, model.uncertainty.draws, strict=True):
            wide = replace(
                member.architecture, widths=(*member.architecture.widths[:-1], n_targets)
            )
            widened = partial(_widened, member.architecture, wide, k)
            members.append(replace(member, architecture=wide, theta=widened(member.theta)))
            draws.append(np.array(list(map(widened, own))))
            owners.append(k)
        first = histories[-1][:, 0].max(initial=-1) + 1 if histories else 0
        histories.append(model.history + np.array([first, 0, 0, 0, 0]))
    bars: list[Any] = [model.uncertainty for model in models]
    noises, spreads = tuple(b.noises[0] for b in bars), np.hstack([b.spreads for b in bars])
    reasons = [model.stop_reason for model in models]
    return replace(
        models[0],
        recipe=models[0].recipe.changed(n_members=len(members), variants=()),
        task=Regression(job.rows.y.names, False, centres, scales, 1, floors * any(floors)),
        members=tuple(members),
        constant_scores=np.hstack([model.constant_scores for model in models]),
        history=np.vstack(histories),
        stop_reason=next((r for r in ("callback", "time_limit") if r in reasons), reasons[-1]),
        importances=np.mean([np.asarray(model.importances) for model in models], axis=0),
        uncertainty=replace(
            bars[0], noises=noises, spreads=spreads, draws=tuple(draws), owners=tuple(owners)
        ),
    )


def _with_one_target(k: int, rows: Rows) -> Rows:
    y = rows.y._replace(names=rows.y.names[k : k + 1], values=rows.y.values[:, k : k + 1])
    return replace(rows, y=y)


def _widened(narrow: Architecture, wide: Architecture, k: int, theta: Any) -> Floats:
    """It gives 0 for the other targets. Its own is scaled up, to outweigh their members' zeros."""
    views = wide.views(widened := np.zeros(wide.n_parameters))
    for key, view in narrow.views(theta).items():
        if key[1] < narrow.n_layers - 1:
            views[key][:] = view
        else:
            views[key][:, k] = view[:, 0] * wide.widths[-1]
    return widened


def suggest_smooth(training: TrainingSet, held_out: Evaluation) -> None:
    """If the targets are all but exact, and even a rough Gaussian process fits them better."""
    model, recipe, data = held_out.model, training.recipe, training.data
    is_usual = recipe.preset == "default" and recipe.is_free and recipe.enriched
    is_small = len(data) <= _MOST_ROWS_TO_SUGGEST and not training.unsampled
    kinds = model.encoder.schema.kinds
    are_numbers = set(kinds) == {"number"} and len(kinds) <= _MOST_COLUMNS_TO_SUGGEST
    is_plain = isinstance(model.task, Regression) and training.loss.is_least_squares
    if not (is_usual and is_small and are_numbers and is_plain and held_out.is_unseen):
        return
    error = np.sqrt(np.mean(np.square(held_out.scores - held_out.data.targets)[:, 0]))
    inputs = replace(data, features=data.features[:, : model.encoder.n_direct])
    if 1e-4 < error < 0.15 and len(data) >= 30 and Pilot.fit(inputs).error < error / 2:
        warn(
            "The target looks like a smooth function with little noise. "
            f"{option('preset', 'smooth')} is often many times more accurate on those."
        )
