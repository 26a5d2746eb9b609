"""The planner of a new model: from the user's arguments to a `Job`, and then to a `FitPlan`.

Warm starts and `partial_fit` override some of its methods.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from tightknit.core.data import is_sparse
from tightknit.data_checks.drift_in_time import warn_of_drift_in_time
from tightknit.data_checks.duplicates import with_copies_merged
from tightknit.data_checks.leaks import warn_of_leaks
from tightknit.data_checks.outliers import TargetClipper, warn_of_sentinels
from tightknit.data_checks.recurrence import row_filter
from tightknit.inputs.training_rows import FitArguments, TrainingData, TrainingReader
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.model.settings import Settings
from tightknit.model.summary import Summary
from tightknit.model.task import Task
from tightknit.runtime.diagnostics import option, warn
from tightknit.tables.arrays import as_dense
from tightknit.tables.roles import ColumnRoles
from tightknit.tables.rows import Rows
from tightknit.tables.targets import check_each_is_known, warn_of_scarce_targets
from tightknit.training.conflicts import Conflict, check_conflicts
from tightknit.training.fit import Fit, FitPlan, Step
from tightknit.training.job import Job
from tightknit.training.members.methods import BY_EVIDENCE, BY_RECIPE
from tightknit.training.plan.encoders import (
    encode_unsampled_rows,
    encode_validation_rows,
    fit_encoder,
)
from tightknit.training.plan.entity_columns import with_entities
from tightknit.training.plan.presets import choose_recipe
from tightknit.training.plan.profile import Profile
from tightknit.training.plan.trend_inputs import mask_uncertain_inputs
from tightknit.training.postprocess import held_out
from tightknit.training.postprocess.calibration import calibrate, calibrate_and_blend
from tightknit.training.postprocess.finishing import finish_on_all_rows
from tightknit.training.postprocess.member_weights import weigh_by_evidence, weigh_variants
from tightknit.training.postprocess.narrowing import narrowing
from tightknit.training.postprocess.summarising import summarise_predictions
from tightknit.training.postprocess.temporal_validation import TemporalTrial, recalibrate
from tightknit.training.shared.training_set import RunOptions
from tightknit.training.splits.splitters import k_fold
from tightknit.training.splits.time_groups import in_blocks_of_time, in_days
from tightknit.training.task_hooks import TaskHooks


class Planner:
    """Plans a fit from random weights. Call `read`, then `job`, then `plan`."""

    earlier: Model | None = None  # the model that training goes on from

    def read(self, reader: TrainingReader, given: FitArguments) -> TrainingData:
        """Read the arguments of `fit` as rows, under any earlier model's schema."""
        return reader._replace(schema=self.earlier.reader if self.earlier else None).read(given)

    def job(
        self, data: TrainingData, hooks: TaskHooks[Task], settings: Settings, options: RunOptions
    ) -> Job:
        """Return the `Job` for this data: its task, its prepared rows and its special columns.

        The special columns are the time, the exposure and those with monotone constraints.
        """
        if settings.warm_start or not self.earlier:  # A later batch may lack a target.
            check_each_is_known(data.rows.y)
        task = self.task(data.rows, hooks)
        inherited = self.earlier.recipe if self.earlier else settings
        time = inherited.time_column if settings.time_column is None else settings.time_column
        monotone = (inherited.monotone if settings.monotone is None else settings.monotone) or {}
        rows, validation = data.rows, data.validation
        if monotone or time is not None or task.exposure_column is not None:
            rows = rows.changed(_dense)
        roles = ColumnRoles.find(rows, data.origin, time, task.exposure_column, monotone)
        if data.group_column and time is not None:
            _warn_of_groups_in_time(data.group_column)
        job = Job(
            rows, task, hooks, settings, roles, data.origin, options, validation, self.earlier
        )
        if validation is not None:
            warn_of_scarce_targets(validation.y, "y_val")
            validation = replace(validation, scoring_weights=validation.weights)
            validation = hooks.prepared(task, validation, roles, "y_val")
        prepared = replace(job, rows=self.training_rows(job), validation=validation)
        return self.with_entities(prepared) if _splits_at_random(job) else prepared

    def plan(self, job: Job) -> FitPlan:
        """Resolve the settings, check them against each other, and list the fit's parts."""
        profile = Profile.of(job)
        recipe = job.checkpoint.stored_recipe(job, profile) or self.recipe(job, profile)
        check_conflicts(job, recipe, self.conflicts(job, recipe))
        rows = self.grouped(job, recipe)
        rows = (clipper := self.clipper(job)).clip(rows)
        clipper.warn()
        return FitPlan(
            job,
            rows,
            self.fitted_task(job, rows, recipe),
            recipe,
            encoder=fit_encoder,
            splitter=k_fold,
            method=BY_EVIDENCE if recipe.by_evidence else BY_RECIPE,
            preparations=self.preparations(job, recipe),
            postprocessors=self.postprocessors(job, recipe),
            clipper=clipper,
        )

    def task(self, rows: Rows, hooks: TaskHooks[Task]) -> Task:
        return hooks.new_task(rows)

    def training_rows(self, job: Job) -> Rows:
        """Return the rows with duplicates merged and targets prepared, and warn of leakage."""
        rows, are_classes = job.rows, job.task.target_type == "labels"
        merged = self.deduplicated(rows, _splits_at_random(job))
        warn_of_sentinels(merged.y)
        rows = replace(merged, scoring_weights=None if rows.weights is None else merged.weights)
        rows = job.hooks.prepared(job.task, rows, job.roles, "y")
        if _splits_at_random(job) and job.settings.validation_fraction != 0:
            comparable = job.hooks.comparable(job.task, rows)
            warn_of_drift_in_time(comparable, are_classes, job.hooks.compares_slopes)
        if job.task.target_type != "none":  # A task's own targets are meant to follow the columns.
            warn_of_leaks(rows, are_classes)
        return rows

    def deduplicated(self, rows: Rows, may_group: bool) -> Rows:
        return with_copies_merged(rows, may_group)

    def with_entities(self, job: Job) -> Job:
        return with_entities(job)

    def recipe(self, job: Job, profile: Profile) -> Recipe:
        given = job.preset_settings
        return job.hooks.adapted(choose_recipe(given, job.task.head, profile), given, profile)

    def conflicts(self, job: Job, recipe: Recipe) -> Iterable[Conflict]:
        """Return the conflicts that are particular to this kind of fit."""
        return ()

    def grouped(self, job: Job, recipe: Recipe) -> Rows:
        """Return the rows with group labels, so that related rows stay in the same fold.

        The groups are the user's if given, or else blocks of time, entities or days, where those
        apply.
        """
        if job.entities:
            job.entities.warn(are_held_out=bool(recipe.holdout_fraction))
            if recipe.holdout_fraction:
                return in_days(job.rows.changed(job.entities.grouped))
        if job.rows.groups is not None:
            return job.rows
        if job.roles.time is not None:
            return in_blocks_of_time(job.rows, job.roles.time)
        return in_days(job.rows) if recipe.holdout_fraction else job.rows

    def clipper(self, job: Job) -> TargetClipper:
        return job.hooks.clipper(job.rows)

    def fitted_task(self, job: Job, rows: Rows, recipe: Recipe) -> Task:
        return job.hooks.fitted(job.task, rows, recipe)

    def preparations(self, job: Job, recipe: Recipe) -> list[Step]:
        """Return the steps between the encoding and the training of the members."""
        has_time = job.roles.time is not None
        return listed(
            (summarise_rows, True),
            (encode_validation_rows, job.validation is not None),
            (encode_unsampled_rows, job.rows.unsampled),
            *((step, recipe.holdout_fraction) for step in filter(None, [self.trial(job, recipe)])),
            (mask_uncertain_inputs, has_time and recipe.enriched and not job.earlier),
        )

    def trial(self, job: Job, recipe: Recipe) -> Step | None:
        """Return the step that judges the fit by another one, if its held-out rows cannot."""
        return None if job.roles.time is None else TemporalTrial(self.plan)

    def tuning(self, job: Job, recipe: Recipe) -> list[Step]:
        """Return the steps that fit the members' weights and the calibration to held-out rows."""
        usual = calibrate_and_blend if recipe.auto_architecture else calibrate
        return listed(
            (weigh_variants, recipe.variants and not recipe.by_evidence),
            (job.hooks.calibration(recipe) or usual, recipe.is_calibrated),
            (recalibrate, job.roles.time is not None and recipe.is_calibrated and recipe.bias),
        )

    def postprocessors(self, job: Job, recipe: Recipe) -> list[Step]:
        """Return the steps that follow the training of the members."""
        # Rows that were held out only to choose the number of epochs give no `scores_`.
        is_scored = recipe.validation_fraction == recipe.holdout_fraction
        return listed(
            (weigh_by_evidence, recipe.by_evidence and not recipe.refit),
            (partial(weigh_by_evidence, least_share=0.0), recipe.by_evidence and recipe.refit),
            (held_out.predict_held_out, True),
            *((step, True) for step in self.tuning(job, recipe)),
            (held_out.warn_unless_better_than_constant, True),
            *((step, True) for step in job.hooks.steps_before_scoring(recipe)),
            (held_out.record_scores, is_scored),
            (held_out.refit_on_all_rows, recipe.refit),
            (finish_on_all_rows, recipe.finishes),
            (weigh_by_evidence, recipe.by_evidence and recipe.refit),
            (held_out.measure_importances, True),
            *((step, True) for step in job.hooks.final_steps(recipe)),
            *((step, True) for step in [summarise_predictions, *narrowing(job)]),
        )


def listed(*steps: tuple[Step, object]) -> list[Step]:
    """Return the step of each (step, condition) pair whose condition is true."""
    return [step for step, condition in steps if condition]


def summarise_rows(fit: Fit) -> None:
    """Give the model a summary of the columns, and a filter that recognises the training rows.

    It gets no filter if it continues from a model whose training rows are unknown.
    """
    rows, earlier = fit.plan.rows, fit.job.earlier
    before = earlier.seen if earlier else ()
    seen = None if before is None else (*before, row_filter(rows))
    if (summary := Summary.of_rows(rows, fit.model.encoder)) and earlier:
        summary = summary.after(earlier.summary)
    fit.model = replace(fit.model, summary=summary, seen=seen)


def _splits_at_random(job: Job) -> bool:
    return job.validation is None and job.rows.groups is None and job.roles.time is None


def _warn_of_groups_in_time(name: str) -> None:
    warn(
        f"With {option('groups', name)}, column {name!r} is no longer a feature, and the model is "
        f"for new series. For later rows of the series in this table, give {option('time_column')} "
        f"without {option('groups')}."
    )


def _dense(rows: Rows) -> Rows:
    """Return the rows with a dense table, which time, exposure and monotone columns need."""
    if not is_sparse(rows.table.numbers):
        return rows
    return replace(rows, table=replace(rows.table, numbers=as_dense(rows.table.numbers)))
