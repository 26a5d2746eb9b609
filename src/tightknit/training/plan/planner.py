"""From a job to a plan and encoded rows, which is all that members need."""

import math
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tightknit.backends.choice import has_quick_bfloat16
from tightknit.core.data import DataSet
from tightknit.data_checks.duplicates import fills_a_grid
from tightknit.data_checks.outliers import FAR, WILD, TargetClipper, warn_of_lone_values
from tightknit.encoding.target_encoding.categories import TargetEncoding
from tightknit.metrics.intervals import check_metric
from tightknit.model.decoder import Decoder
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.model.seen_rows import RowFilter
from tightknit.model.task import Classification, Regression, Task
from tightknit.runtime.diagnostics import InputError, option
from tightknit.storage.checkpoint import Checkpoint
from tightknit.tables.rows import Rows
from tightknit.tables.times import in_blocks_of_time, in_days
from tightknit.training.members.monotone import check_directions
from tightknit.training.plan.encoders import Plan, make_plan, stream_folds
from tightknit.training.plan.presets import choose_recipe
from tightknit.training.plan.profile import Profile
from tightknit.training.plan.warm_start import WarmStart
from tightknit.training.training_set import EncodedBlocks, RunOptions, TrainingSet, encoded


class Job(NamedTuple):
    rows: Rows
    classes: Classification | None  # None for real targets
    settings: dict[str, Any]  # those of the recipe that the user gave
    options: RunOptions
    validation: Rows | None = None
    checkpoint: Checkpoint | None = None
    earlier: Model | None = None  # whose weights it starts from
    time: int | None = None  # the position of the time column
    exposure: int | None = None  # that of the exposure. The rows then hold rates.
    directions: Mapping[int, int] = {}
    threshold: float | None = None  # given by the user
    callback: Callable[[Any], Any] | None = None

    def profile(self) -> Profile:
        profile = Profile.of(self.rows, self.classes, self.validation is not None, self.time)
        is_quick = has_quick_bfloat16(self.options.device)
        return replace(
            profile,
            has_time_limit=self.options.time_limit < math.inf,
            has_quick_bfloat16=all(self.rows.ranks.gathered(is_quick)),
            exposure=self.exposure,
            directions=dict(self.directions),
        )

    def check_aims(self, recipe: Recipe, task: Task) -> None:
        """That its directions, its metric and its threshold suit the task."""
        decoder = Decoder(task, recipe.make_loss(), recipe.output).with_threshold(self.threshold)
        if recipe.directions:
            check_directions(recipe, decoder)
        if recipe.metric:
            check_metric(recipe.metric, decoder)


def prepare(
    job: Job, start: WarmStart | None
) -> tuple[Plan, TrainingSet, tuple[RowFilter, ...] | None]:
    """Also gives the filters of all the rows that the model will have seen, if they are known."""
    rows, classes, _, options, validation, checkpoint, earlier, time, *_ = job
    recipe = _recipe(job, profile := job.profile(), start)
    if recipe.metric and not (recipe.held_out_share or profile.has_validation):
        raise InputError(f"{option('metric')} needs held-out rows, and this fit has none.")
    if time is not None and rows.groups is None:
        rows = in_blocks_of_time(rows, time)
    is_format_1 = recipe.style.is_format_1
    if rows.groups is None and time is None and recipe.held_out_share and not is_format_1:
        rows = in_days(rows)
    clipper = TargetClipper(rows.y.values, not classes, FAR if is_format_1 else WILD)
    rows = clipper.clip(rows)
    clipper.warn()
    if not classes and recipe.make_loss().is_least_squares:
        warn_of_lone_values(rows)
    if checkpoint and (plan := checkpoint.begin(rows, validation, options)):
        training = TrainingSet.of(rows, recipe, plan.encoder, plan.task, options)
        _set_effects(training.data, plan, plan.out_of_fold)
    else:
        head = recipe.make_loss(), recipe.output, recipe.is_free, not is_format_1
        task = start.task(classes, rows) if start else classes or Regression.fit(rows.y, *head)
        job.check_aims(recipe, task)
        plan, training = make_plan(rows, recipe, task, options, copy(clipper).clip, start)
    if validation is not None:
        watched = encoded(validation, recipe, plan.encoder, plan.task, "y_val")
        training = replace(training, validation=watched)
    (seen := RowFilter.empty(profile.n_rows)).add(rows.table)
    if rows.unsampled:
        training = _with_unsampled(training, rows, plan, clipper, seen, checkpoint)
    if fills_a_grid(rows.table):  # Then a known row is as good a test as a new one.
        return plan, training, ()
    before = earlier.seen if earlier else ()
    return plan, training, None if before is None else (*before, seen)


def _recipe(job: Job, profile: Profile, start: WarmStart | None) -> Recipe:
    settings, classes = job.settings, job.classes
    if job.validation is not None:
        if settings.get("validation_fraction") or job.rows.groups is not None:
            raise ValueError("X_val takes the place of validation_fraction and groups; give one.")
        if classes and not classes.multilabel and len(np.unique(job.validation.y.values)) < 2:
            raise InputError(f"{option('X_val')} has only one class, so it cannot judge the model.")
        settings = settings | {"validation_fraction": 0.0}
    choose = start.recipe if start else choose_recipe
    if job.checkpoint:
        return job.checkpoint.choose_recipe(choose, settings, profile)
    return choose(settings, profile)


def _with_unsampled(
    training: TrainingSet,
    rows: Rows,
    plan: Plan,
    clipper: TargetClipper,
    seen: RowFilter,
    checkpoint: Checkpoint | None,
) -> TrainingSet:
    """Encodes the other rows. A checkpoint is shown them all, to tell whether it is of this run."""
    coding, effects = (training.recipe, plan.encoder, plan.task), plan.encoder.block(TargetEncoding)

    def encode(piece: Rows) -> DataSet:
        seen.add(piece.table)
        if checkpoint:
            checkpoint.digests.add(piece)
        data = encoded(clipper.clip(piece), *coding, "y", training.weight_unit)
        if effects and effects.by_fold:
            _set_effects(
                data,
                plan,
                effects.out_of_fold(piece.table, stream_folds(piece), piece.places.numbers),
            )
        return data

    n_units = max(sum(architecture.widths[1:]) for architecture in plan.architectures)
    blocks = EncodedBlocks.of(rows, training.data, encode, n_units, plan.held_out)
    clipper.warn()
    seen.bits[:] = np.bitwise_or.reduce(rows.ranks.gathered(seen.bits))
    return replace(training, unsampled=blocks)


def _set_effects(data: DataSet, plan: Plan, inputs: Any) -> None:
    """They end the direct inputs."""
    if width := inputs.shape[1]:
        data.features[:, : plan.encoder.n_direct][:, -width:] = inputs
