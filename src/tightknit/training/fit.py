"""From rows and settings to a model, in one run."""

from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tightknit.backends.choice import clock_of
from tightknit.core.arrays import Floats
from tightknit.evaluation.evaluation import Evaluation
from tightknit.inspection.importances import importances_on
from tightknit.model.model import Model, Scores
from tightknit.model.summary import Summary
from tightknit.runtime.diagnostics import without_warnings
from tightknit.runtime.threads import blas_threads
from tightknit.solvers.driver import Deadline
from tightknit.tasks.regression.bias_correction import balanced
from tightknit.training.members.callback import SharedCallback
from tightknit.training.members.ensemble import refit_members, train_members
from tightknit.training.members.metric_selection import THRESHOLDED, best_threshold
from tightknit.training.members.run import MemberRun, history_of, member_runs
from tightknit.training.noise import uncertainty_of
from tightknit.training.plan.encoders import Plan
from tightknit.training.plan.planner import Job, prepare
from tightknit.training.plan.warm_start import WarmStart
from tightknit.training.postprocess.calibration import calibrate
from tightknit.training.postprocess.member_weights import weighed
from tightknit.training.postprocess.temporal_validation import (
    less_sure,
    trial_on_later_rows,
    unheeded_inputs,
    with_trend_weighed,
)
from tightknit.training.smooth import (
    by_evidence,
    has_network_for_each_target,
    suggest_smooth,
    target_by_target,
)
from tightknit.training.training_set import TrainingSet

_MOST_ROWS_FOR_A_RIVAL = 20_000
_MOST_SCORES_KEPT = 50_000_000


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the best model so far."""

    def __init__(self, model: Model) -> None:
        self.model = model


class Trained(NamedTuple):
    model: Model
    held_out: Evaluation  # of that model or, if it is for later rows, of a trial's
    out_of_fold: Floats | None = None  # the scores of the job's rows


def train(job: Job, is_trial: bool = False) -> Trained:
    options, checkpoint = job.options, job.checkpoint
    if has_network_for_each_target(job):
        return _judged(target_by_target(job, lambda part: train(part).model), job)
    deadline = Deadline(options.time_limit, clock_of(job.rows.ranks))
    start = WarmStart(job.earlier, job.rows) if job.earlier else None
    plan, training, seen = prepare(job, start)
    trial = None if is_trial else trial_on_later_rows(job, training.recipe, start, _trial_model)
    trial, trend_share = (trial, 0.5) if start else with_trend_weighed(trial, training)
    summary = Summary.fit(job.rows.table, plan.encoder)
    runs = member_runs(plan.architectures, options.seed, plan.held_out)
    heeded = None if is_trial else job.callback
    callback = heeded and SharedCallback(heeded, deadline, training.ranks)
    for run in runs:
        run.callback = callback
        if start:
            run.start = start.theta(run.number, run.architecture, plan.encoder, plan.task)
        elif run.architecture.scaled:
            run.unheeded = unheeded_inputs(run.number, training.recipe, plan.encoder, trend_share)
    try:
        with checkpoint.keeping(runs, plan, deadline) if checkpoint else nullcontext():
            trained = train_members(runs, training, deadline)
        model = replace(_model(trained, plan, training), summary=summary, seen=seen)
        return _finish(model, trained, training, deadline, trial, job)
    except KeyboardInterrupt:
        if is_trial or not (begun := [run for run in runs if run.best.theta is not None]):
            raise
        finished = [run for run in begun if run.stop_reason != "interrupted"]
        model = _model(finished or begun, plan, training)
        raise Interrupted(
            replace(model, stop_reason="interrupted", summary=summary, seen=seen)
        ) from None


def _judged(model: Model, job: Job) -> Trained:
    """On any validation rows, and otherwise on the training rows."""
    judged = Evaluation.on_rows(model, job.validation or job.rows, job.options.hardware)
    if job.validation is not None:
        model = replace(model, held_out_scores=judged.results())
    return Trained(model, replace(judged, is_unseen=job.validation is not None))


def _trial_model(job: Job) -> Model:
    return train(job, is_trial=True).model


def _model(runs: list[MemberRun], plan: Plan, training: TrainingSet) -> Model:
    recipe, reasons = training.recipe, [run.stop_reason for run in runs]
    is_cut = len(runs) < recipe.n_members or "time_limit" in reasons
    reason = "callback" if "callback" in reasons else "time_limit" if is_cut else reasons[-1]
    how = training.baseline.scores, history_of(runs), reason, training.options.seed
    members = tuple(run.member(recipe) for run in runs)
    variants = tuple(recipe.variants[run.number] for run in runs if recipe.variants)
    return Model(
        recipe.changed(n_members=len(runs), variants=variants),
        plan.encoder.for_prediction(),
        plan.task,
        members,
        *how,
    )


def _finish(
    model: Model,
    runs: list[MemberRun],
    training: TrainingSet,
    deadline: Deadline,
    trial: Evaluation | None,
    job: Job,
) -> Trained:
    """Makes the last use of the held-out rows."""
    recipe, n_threads = training.recipe, training.options.n_threads
    if recipe.by_evidence:
        model, runs = by_evidence(model, runs, len(training.data))
    else:
        model = weighed(model, runs, training)
    held_out = Evaluation.on_held_out(model, [run.held_out for run in runs], training)
    held_out = replace(held_out, source=job.validation or job.rows)
    if recipe.calibrated and held_out.is_unseen:
        may_blend = (recipe.is_free or recipe.style.is_format_1) and deadline.left > 0
        held_out = calibrate(training, held_out, may_blend)
        model = held_out.model
    training.baseline.warn_unless_beaten(held_out.scores, held_out.data)
    if trial:
        model, trial = less_sure(model, trial, training.baseline)
    judged, out_of_fold = trial or held_out, None
    model = replace(model, threshold=_threshold(judged, recipe.metric))
    threshold = job.threshold or model.threshold
    judged = replace(judged, model=replace(judged.model, threshold=threshold))
    if held_out.is_unseen and not recipe.scouting:
        model = replace(model, held_out_scores=judged.results())
        is_whole = job.validation is None and not training.unsampled
        if is_whole and len(training.data) * model.n_outputs <= _MOST_SCORES_KEPT:
            out_of_fold = held_out.out_of_fold(training.data)
    # A lone member may have held out the newest rows.
    is_short = recipe.refit or (recipe.style.time is not None)
    if recipe.scouting or (is_short and recipe.n_members == 1):
        refit_members([run for run in runs if run.held_out is not None], training, deadline)
        pairs = zip(runs, model.members, strict=True)
        members = (replace(run.member(recipe), share=member.share) for run, member in pairs)
        model = replace(model, members=tuple(members))
    if not recipe.by_evidence:  # whose error may be far below any shift's
        model = balanced(model, training, job.rows.table)
    with blas_threads(n_threads):
        model = replace(model, importances=importances_on(model, training.data.features))
        model = replace(model, uncertainty=uncertainty_of(model, runs, training, judged))
        suggest_smooth(training, held_out)
    if training.ranks.size > 1:  # their linear algebra may have rounded differently
        model = training.ranks.agreed(replace(model))
    judged = judged if trial else replace(judged, model=replace(model, threshold=threshold))
    return Trained(model, judged, out_of_fold)


def _threshold(held_out: Evaluation, metric: str | None) -> float | None:
    decoder = held_out.model.decoder
    if not (metric and metric in THRESHOLDED and decoder.has_threshold and held_out.is_unseen):
        return None
    log_odds = decoder.margins(held_out.scores)[:, 0]
    return best_threshold(metric, log_odds, held_out.truth, held_out.weights)


def linear_scores(held_out: Evaluation, job: Job) -> Scores:
    """Those of a network with no hidden layer, trained on the same folds."""
    model, generator = held_out.model, np.random.default_rng(0)
    names = "loss", "output", model.loss.setting
    settings = {k: value for k, value in model.recipe.settings.items() if k in names and value}
    settings |= {"preset": "plain", "hidden": (), "solver": "lbfgs", "C": 1.0, "epochs": 60}
    settings |= {"validation_fraction": 0.0, "precision": model.recipe.dtype.name}
    options = replace(job.options, verbose=False, time_limit=job.options.time_limit / 20)
    fits, scores, rows = list[Model](), [], replace(job.rows, groups=None, unsampled=None)
    for fold in held_out.folds:
        chosen = generator.permutation(np.flatnonzero(fold.trained))[:_MOST_ROWS_FOR_A_RIVAL]
        with without_warnings():
            rival = Job(rows.take(chosen), job.classes, settings, options, exposure=job.exposure)
            fits.append(_trial_model(rival))
        unseen = fits[-1].scores((job.validation or rows).table.take(fold.rows), options.hardware)
        scores.append(fits[0].task.rescaled(unseen, fits[-1].task, model.recipe.output))
    decoder = fits[0].decoder.with_threshold(model.threshold)
    return held_out.tally(np.vstack(scores), decoder=decoder).results()
