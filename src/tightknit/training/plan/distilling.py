"""Knowledge distillation: training one small network to imitate a fitted model.

The student learns the teacher's outputs on the given rows and on augmented copies of them.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet, is_sparse
from tightknit.core.losses import CrossEntropy, Loss, Squared
from tightknit.core.own_losses import loss_named
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.runtime.diagnostics import InputError
from tightknit.training.fit import Encoded, Fit, FitPlan
from tightknit.training.job import Job
from tightknit.training.members.methods import BY_RECIPE
from tightknit.training.postprocess.held_out import measure_importances
from tightknit.training.postprocess.narrowing import narrowing
from tightknit.training.shared.baseline import Baseline
from tightknit.training.shared.monotone import MonotoneConstraints
from tightknit.training.shared.training_set import TrainingSet
from tightknit.training.splits.splitters import no_folds

_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 20, 400_000, 30_000_000
_COPIES = 30  # augmented copies of each row, within those limits
_ROWS_SEEN = 12_000_000  # in the whole run
_MOST_SWAPPED, _MOST_MIXED = 0.04, 0.1
_SHARE = 0.04  # of the teacher's parameters
_SOFT_LOGISTIC = "softplus(z) - y * z"


def distillation_plan(teacher: Model, job: Job, hidden: tuple[int, ...] | None) -> FitPlan:
    """Return the plan for training a student network to imitate `teacher`.

    The job's rows need no targets, since the teacher's predictions are the targets. `hidden` holds
    the student's hidden widths, or is None to choose them from the teacher's size.
    """
    if len(table := job.rows.table) < _LEAST_ROWS:
        raise InputError(f"distill needs at least {_LEAST_ROWS} rows; got {len(table)}.")
    generator, hardware = np.random.default_rng(job.options.seed), job.options.hardware
    features = teacher.encoded(table, hardware)[generator.permutation(len(table))]
    n_unseen = min(len(table) // 10, 2000)
    unseen, rows = features[:n_unseen], _augmented(teacher, features[n_unseen:], generator)
    loss, targets = _imitation_loss(teacher, teacher.scores_of(rows, hardware))
    recipe = _recipe(teacher.recipe, _hidden(teacher) if hidden is None else hidden, len(targets))
    data = DataSet(rows.astype(recipe.dtype), targets.astype(recipe.dtype))
    output = loss.output or "identity"
    baseline = Baseline(teacher.n_outputs, output, loss, data)
    constraints = MonotoneConstraints.of(teacher.roles, teacher.encoder, teacher.task)
    training = TrainingSet(teacher.task, loss, output, data, baseline, constraints, job.options)
    return FitPlan(
        job,
        job.rows,
        teacher.task,
        recipe,
        encoder=lambda _, folds: Encoded(teacher.encoder, training, folds),
        splitter=no_folds,
        method=BY_RECIPE,
        preparations=[],
        postprocessors=[measure_importances, partial(_compare, teacher, unseen), *narrowing(job)],
    )


def _hidden(teacher: Model) -> tuple[int, int]:
    """Return the student's two hidden widths: the largest within 4% of the teacher's parameters.

    They are never less than (32, 16), nor more than (256, 128).
    """
    most = _SHARE * sum(len(member.theta) for member in teacher.members)
    for width in (256, 192, 128, 96, 64, 48, 32):
        recipe = _recipe(teacher.recipe, hidden := (width, width // 2), 1)
        if recipe.architecture(teacher.encoder, teacher.task).n_parameters <= most:
            break
    return hidden


def _recipe(teacher: Recipe, hidden: tuple[int, ...], n_rows: int) -> Recipe:
    """Return the student's hyperparameters. Its targets are noiseless, so weight decay is low."""
    return Recipe(
        preset="default" if teacher.preset == "smooth" else teacher.preset,
        hidden=hidden,
        activation="silu",
        epochs=int(np.clip(_ROWS_SEEN // n_rows, 3, 100)),
        batch_size=256,
        learning_rate=0.01,
        schedule="one_cycle",
        weight_decay=0.02,
        monotone=teacher.monotone,
        time_column=teacher.time_column,
        text_model=teacher.text_model,
        encoder=teacher.encoder,
        enriched=True,
        auto_architecture=teacher.auto_architecture,
        label_smoothing=teacher.label_smoothing,
    )


def _augmented(teacher: Model, features: Any, generator: np.random.Generator) -> Any:
    """Return the encoded rows, followed by augmented copies of them.

    Each copy is interpolated a little towards a random other row, as in mixup, and a few of its
    columns may be replaced by that row's. Sparse rows are not augmented.
    """
    if is_sparse(features):
        return features
    encoder, (n_rows, width) = teacher.encoder, features.shape
    size = int(min(max(_COPIES * n_rows, 50_000), _MOST_ROWS, _MOST_CELLS // width))
    first = features[np.resize(np.arange(n_rows), size)]
    second = features[generator.integers(n_rows, size=size)]
    shares = (_MOST_MIXED * generator.random((size, 1)) ** 2).astype(features.dtype)
    continuous = slice(width - teacher.members[0].architecture.embeddings.n_categories)
    first[:, continuous] += shares * (second - first)[:, continuous]
    chances = generator.random((size, len(encoder.schema.kinds)), np.float32)
    is_swapped = chances < 2 * _MOST_SWAPPED * generator.random((size, 1))
    return np.vstack([features, np.where(is_swapped[:, encoder.sources], second, first)])


def _imitation_loss(teacher: Model, scores: Floats) -> tuple[Loss, Floats]:
    """Return the student's loss and targets, chosen so that the teacher's `scores` are optimal."""
    task = teacher.task
    if task.gives_probabilities:
        is_joint = task.head.output == "softmax"
        return CrossEntropy() if is_joint else loss_named(_SOFT_LOGISTIC)(), task.outputs(scores)
    are_counts = task.loss.targets == "counts"
    return (task.loss, task.outputs(scores)) if are_counts else (Squared(), scores)


def _compare(teacher: Model, unseen: Any, fit: Fit) -> None:
    """Record how far the student's predictions are from the teacher's, on unseen rows."""
    student, hardware = fit.model, fit.job.options.hardware
    ours = student.scores_of(unseen.astype(student.recipe.dtype), hardware)
    task, facts = fit.job.hooks.distilled(teacher, ours, teacher.scores_of(unseen, hardware))
    fit.model = replace(
        student,
        task=task,
        constant_scores=teacher.constant_scores,
        history=student.history[-1:],
        summary=teacher.summary and teacher.summary.thinned(),
        seen=teacher.seen,
        prediction_summary=teacher.prediction_summary,
        record=teacher.record,
        distillation={"rows": len(ours)} | facts,
    )
