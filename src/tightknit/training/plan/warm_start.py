"""The planner of a warm start, which begins from an earlier model's weights."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.text.sentences import Sentences
from tightknit.model.model import Model
from tightknit.model.recipe import N_FOLDS, Recipe
from tightknit.model.seen_rows import are_new
from tightknit.model.task import Task
from tightknit.runtime.diagnostics import option, without_warnings
from tightknit.tables.roles import ColumnRoles
from tightknit.tables.rows import Rows, renumbered
from tightknit.training.conflicts import SMOOTH, Conflict
from tightknit.training.fit import Fit, FitPlan, Step
from tightknit.training.job import Job
from tightknit.training.members.methods import given_weights
from tightknit.training.plan.encoder_transfer import extended_encoder, merged_encoder
from tightknit.training.plan.planner import Planner
from tightknit.training.plan.presets import choose_recipe
from tightknit.training.plan.profile import Profile
from tightknit.training.plan.weight_transfer import transferred, transferred_readout
from tightknit.training.postprocess import held_out
from tightknit.training.postprocess.interpolation import interpolate, set_readout
from tightknit.training.splits.splitters import k_fold
from tightknit.training.task_hooks import TaskHooks

_LEAST_ELIGIBLE = 2500  # rows, or groups
_SHARE_OF_TIME = 0.4  # for the trial
_GENTLER = 0.4  # times a preset's learning rate, so that less is forgotten


class FromScratch(Planner):
    """Plans a fit from random weights, with an earlier model's task, encoder and architectures.

    Nothing that the earlier model learned from its targets is used.
    """

    earlier: Model

    def __init__(self, earlier: Model) -> None:
        self.earlier = earlier

    def plan(self, job: Job) -> FitPlan:
        return replace(super().plan(job), encoder=partial(extended_encoder, self.earlier))

    def task(self, rows: Rows, hooks: TaskHooks[Task]) -> Task:
        return hooks.warm_task(self.earlier, rows)

    def fitted_task(self, job: Job, rows: Rows, recipe: Recipe) -> Task:
        if job.task.head.output != self.earlier.task.head.output:  # It needs its own scale.
            return super().fitted_task(job, rows, recipe)
        return job.hooks.continued(job.task, rows)

    def recipe(self, job: Job, profile: Profile) -> Recipe:
        """Return the preset's optimiser settings for these rows, with the earlier architectures."""
        old, given, head = self.earlier.recipe, job.preset_settings, job.task.head
        # The marginal likelihood has dropped members that it would only drop again.
        n_members = old.n_members if old.by_evidence else given.n_members or old.n_members
        settings = replace(given, solver=given.solver or old.solver, n_members=n_members)
        recipe = job.hooks.adapted(choose_recipe(settings, head, profile), settings, profile)
        sentences = self.earlier.encoder.block(Sentences)
        if sentences and given.text_model != old.text_model:
            sentences.encoder.check(recipe.text_model)  # the same encoder, in another place
        dropped = {"learning_rate", "embedding_rate"}
        for name in ("dropout", "weight_decay"):
            if getattr(given, name) is not None or not recipe.batch_size:
                dropped.add(name)
        variants = old.keeping([number % old.n_members for number in range(n_members)]).variants
        return replace(
            recipe,
            hidden=old.hidden,
            activation=old.activation,
            bias=old.bias,
            n_members=n_members,
            variants=tuple(variant.without(dropped) for variant in variants),
            precision=given.precision or (old if recipe.solver == old.solver else recipe).precision,
            monotone=old.monotone if given.monotone is None else given.monotone,
            time_column=old.time_column if given.time_column is None else given.time_column,
            text_model=old.text_model or recipe.text_model,
            encoder=old.encoder,
            enriched=old.enriched,
            auto_architecture=old.auto_architecture,
        )


class WarmStart(FromScratch):
    """Plans a fit that continues from a fitted model, and may add new categories and classes.

    That model may have been trained on any of these rows, perhaps with some cells changed, so none
    of them can judge it. Unless X_val is given, a trial ensemble is trained from scratch, and gives
    the scores, the threshold, the error bars and a calibration.

    Held-out rows still choose how far the model moves. A row that it has seen favours the earlier
    weights, and so cannot make it worse.
    """

    def plan(self, job: Job) -> FitPlan:
        rows = job.entities.grouped(job.rows) if job.entities else job.rows
        plan, splitter = super().plan(job), partial(k_fold, eligible=self._eligible(rows))
        return replace(plan, encoder=partial(merged_encoder, self.earlier), splitter=splitter)

    def recipe(self, job: Job, profile: Profile) -> Recipe:
        # Finishing would move the weights further than the held-out rows were found to support.
        recipe = replace(super().recipe(job, profile), finishes=False)
        if job.settings.learning_rate or not recipe.learning_rate:
            return recipe
        return replace(recipe, learning_rate=_GENTLER * recipe.learning_rate)

    def conflicts(self, job: Job, recipe: Recipe) -> Iterator[Conflict]:
        old, given, warm = self.earlier.recipe, job.settings, option("warm_start")
        for name in ("hidden", "activation", "bias"):
            if getattr(given, name) not in (None, kept := getattr(old, name)):
                reason = f"{warm} cannot change {option(name)} from {kept!r}"
                yield Conflict(name, "warm_start", reason, ("warm_start",) * (name == "bias"))
        if (given.preset == "smooth") != (old.preset == "smooth"):
            reason = f"{warm} cannot change to or from {SMOOTH}, whose networks are of another kind"
            yield Conflict("warm_start", "preset", reason)
        if old.enriched and recipe.solver in ("newton", "lm"):
            solver = option("solver", recipe.solver)
            reason = f"{solver} needs plain layers, and {warm} would keep the model's embeddings"
            yield Conflict("solver", "warm_start", reason)
        kinds, times = self.earlier.encoder.schema.kinds, {self.earlier.roles.time, job.roles.time}
        if len(times) > 1 and any(kinds[i] != "date" for i in times if i is not None):
            reason = f"{warm} cannot change which column of numbers is the {option('time_column')}"
            yield Conflict("warm_start", "time_column", reason)
        if self.earlier.encoder.is_sparse and job.roles != ColumnRoles():
            reason = f"{warm} cannot give a role to a column of a model whose inputs are sparse"
            yield Conflict("warm_start", "sparse inputs", reason)

    def preparations(self, job: Job, recipe: Recipe) -> list[Step]:
        return [*super().preparations(job, recipe), self._transfer_weights]

    def trial(self, job: Job, recipe: Recipe) -> Step | None:
        return self._train_from_scratch

    def tuning(self, job: Job, recipe: Recipe) -> list[Step]:
        if not recipe.holdout_fraction:
            return super().tuning(job, recipe)
        return [] if recipe.by_evidence else [self._keep_shares, self._interpolate]

    def postprocessors(self, job: Job, recipe: Recipe) -> list[Step]:
        return [*super().postprocessors(job, recipe), self._keep_trial_predictions]

    def _eligible(self, rows: Rows) -> NDArray[np.bool_]:
        """Return a mask of the rows that may be held out, which are new ones as far as is known.

        New rows let a member move further than those that it has seen. If they are too few to
        choose an epoch by, others are added. With groups, a whole group counts as new if most of
        its rows appear to be.
        """
        is_new = are_new(self.earlier.seen, rows.table)
        codes = np.arange(len(rows)) if rows.groups is None else renumbered(rows.groups)
        can_tell = min((seen.share for seen in self.earlier.seen or ()), default=1.0)
        is_new = np.bincount(codes, is_new) / np.bincount(codes) > 0.6 * can_tell
        order = np.lexsort((np.random.default_rng(0).random(len(is_new)), ~is_new))
        is_new[order[:_LEAST_ELIGIBLE]] = True
        return np.asarray(is_new[codes])

    def _train_from_scratch(self, fit: Fit) -> None:
        job, recipe = fit.job, fit.plan.recipe
        settings = replace(job.settings, validation_fraction=recipe.holdout_fraction)
        settings = replace(settings, n_members=min(recipe.n_members, N_FOLDS))
        side_job = replace(job.side_job(job.rows, settings, _SHARE_OF_TIME), earlier=None)
        with without_warnings():  # The real fit gives them.
            (trial := Fit(FromScratch(self.earlier).plan(side_job))).run()
        fit.trial = trial.judged
        self._scratch, self._row_scores = trial.model, trial.row_scores
        self._scratch_folds = [(fold.rows, fold.readout) for fold in trial.held_out.folds]

    def _keep_shares(self, fit: Fit) -> None:
        shares = (
            self.earlier.members[run.number % len(self.earlier.members)].share for run in fit.runs
        )
        members = tuple(replace(m, share=s) for m, s in zip(fit.model.members, shares, strict=True))
        fit.model = replace(fit.model, members=members)
        held_out.predict_held_out(fit)

    def _interpolate(self, fit: Fit) -> None:
        """Take the trial's calibration, and then go back towards the earlier model if that is wise.

        A calibration that was fitted to the held-out rows would be overconfident, if the members
        have seen those.
        """
        old, new = self.earlier, fit.model
        earlier, later = (transferred_readout(m, new.encoder) for m in (old, self._scratch))
        if not _may_keep(old, new):
            set_readout(fit, later)
            return
        move = partial(fit.job.hooks.moved_outputs, old.task, new.task, is_bias=False)
        linear = None if earlier.linear is None else move(earlier.linear)
        earlier = replace(earlier, shifts=move(earlier.shifts[None])[0], linear=linear)
        by_fold = [
            (rows, transferred_readout(replace(self._scratch, readout=readout), new.encoder))
            for rows, readout in self._scratch_folds
        ]
        interpolate(fit, earlier, later, by_fold)

    def _keep_trial_predictions(self, fit: Fit) -> None:
        if fit.row_scores is not None:
            fit.row_scores = self._row_scores

    def _transfer_weights(self, fit: Fit) -> None:
        old, new = self.earlier, fit.model
        move = partial(fit.job.hooks.moved_outputs, old.task, new.task)
        if _restarts_outputs(old, new):
            move = partial(_restarted, new.constant_scores)
        for run in fit.runs:
            member = old.members[run.number % len(old.members)]
            theta = transferred(member, old.encoder, run.model_architecture, new.encoder, move)
            theta = theta.astype(run.recipe.dtype, copy=False)
            run.start_with(partial(given_weights, theta))
            run.earlier_theta = theta if _may_keep(old, new) else None


def _may_keep(old: Model, new: Model) -> bool:
    """Return whether the earlier weights are a valid model of what the user now asks for."""
    return old.roles.monotone == new.roles.monotone and not _restarts_outputs(old, new)


def _restarts_outputs(old: Model, new: Model) -> bool:
    before, after = ((m.task.head.output, not m.encoder.block(Sentences)) for m in (old, new))
    return before != after and old.n_outputs == new.n_outputs


def _restarted(constant_scores: Floats, values: Floats, is_bias: bool) -> Floats:
    """Return last-layer biases or weights that make the network predict `constant_scores`.

    A warm start resets the last layer in this way when the output function has changed. It also
    does on gaining a text model, since a network that already fits its rows would not take it up.
    """
    return constant_scores if is_bias else np.zeros_like(values)
