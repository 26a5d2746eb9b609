"""One small network that imitates a model, on its rows and on many more that are made from them."""

from dataclasses import replace
from typing import Any

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet, is_sparse
from tightknit.core.losses import CrossEntropy, Loss, Squared
from tightknit.core.own_losses import loss_named
from tightknit.inspection.importances import importances_on
from tightknit.model.decoder import Decoder
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.model.task import Regression
from tightknit.runtime.diagnostics import InputError
from tightknit.solvers.driver import Deadline
from tightknit.storage import format as storage
from tightknit.tables.table import Table
from tightknit.training.baseline import Baseline
from tightknit.training.members.ensemble import train_members
from tightknit.training.members.monotone import Directions
from tightknit.training.members.run import history_of, member_runs
from tightknit.training.training_set import RunOptions, TrainingSet

_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 20, 400_000, 30_000_000
_COPIES = 30  # that are made of each row, within those limits
_ROWS_SEEN = 12_000_000  # in the whole run
_MOST_SWAPPED, _MOST_MIXED = 0.04, 0.1
_SHARE = 0.04
_SOFT_LOGISTIC = "softplus(z) - y * z"


def distilled(
    teacher: Model, table: Table, hidden: tuple[int, ...] | None, options: RunOptions
) -> Model:
    if len(table) < _LEAST_ROWS:
        raise InputError(f"distill needs at least {_LEAST_ROWS} rows; got {len(table)}.")
    generator, hardware = np.random.default_rng(options.seed), options.hardware
    features = teacher.encoded(table, hardware)[generator.permutation(len(table))]
    n_unseen = min(len(table) // 10, 2000)
    unseen, rows = features[:n_unseen], _augmented(teacher, features[n_unseen:], generator)
    scores = teacher.read_out(teacher.mean_scores(rows, hardware), rows)
    loss, targets = _lesson(teacher, scores)
    recipe = _recipe(teacher.recipe, _hidden(teacher) if hidden is None else hidden, len(scores))
    data = DataSet(rows.astype(recipe.dtype), targets.astype(recipe.dtype))
    output, directions = (
        str(loss.output or "identity"),
        Directions.of(recipe, teacher.encoder, teacher.decoder),
    )
    baseline, decoder = (
        Baseline(teacher.n_outputs, output, loss, data),
        Decoder(teacher.task, loss, output),
    )
    training = TrainingSet(recipe, decoder, directions, data, baseline, 1.0, options)
    architecture = recipe.make_architecture(teacher.encoder, teacher.task)
    runs = member_runs([replace(architecture, output=output)], options.seed)
    (run,) = train_members(runs, training, Deadline(options.time_limit))
    member = replace(run.member(recipe), architecture=architecture)
    how = teacher.constant_scores, history_of(runs)[-1:], run.stop_reason, options.seed
    kept = {name: getattr(teacher, name) for name in ("origin", "threshold", "record")}
    kept["summary"] = teacher.summary and teacher.summary.thinned()
    student = Model(recipe, teacher.encoder, teacher.task, (member,), *how, **kept)
    student = replace(student, importances=importances_on(student, data.features))
    return _compared(student, teacher, unseen, options)


def _hidden(teacher: Model) -> tuple[int, int]:
    """The widest that leave it a small share of the teacher's parameters, down to (32, 16)."""
    most = _SHARE * sum(len(member.theta) for member in teacher.members)
    for width in (256, 192, 128, 96, 64, 48, 32):
        recipe = _recipe(teacher.recipe, hidden := (width, width // 2), 1)
        if recipe.make_architecture(teacher.encoder, teacher.task).n_parameters <= most:
            break
    return hidden


def _recipe(recipe: Recipe, hidden: tuple[int, ...], n_rows: int) -> Recipe:
    """Its targets have no noise, so it needs next to no penalty."""
    epochs = int(np.clip(_ROWS_SEEN // n_rows, 3, 100))
    steps = {"solver": "adamw", "epochs": epochs, "batch_size": 256, "learning_rate": 0.01}
    steps |= {"schedule": "one_cycle", "weight_decay": 0.02, "dropout": 0.0, "C": None}
    shape = {"hidden": hidden, "activation": "silu", "bias": True, "enriched": True, "variants": ()}
    rest = {"n_members": 1, "validation_fraction": 0.0, "precision": "float32", "metric": None}
    rest["preset"] = "default" if recipe.preset == "smooth" else recipe.preset
    rest |= {"by_evidence": False, "scouting": 0.0, "level_pace": 1.0, "least_gain": 0.0}
    return recipe.changed(**steps, **shape, **rest)


def _augmented(teacher: Model, features: Any, generator: np.random.Generator) -> Any:
    """Each copy moves a little towards another row, and may take a few of its columns whole."""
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


def _lesson(teacher: Model, scores: Floats) -> tuple[Loss, Floats]:
    """A loss that is least at the teacher's scores, and its targets."""
    decoder = teacher.decoder
    if decoder.output == "softmax" and decoder.gives_probabilities:
        return CrossEntropy(), decoder.outputs(scores)
    if decoder.gives_probabilities:
        return loss_named(_SOFT_LOGISTIC)(), decoder.outputs(scores)
    if teacher.loss.targets == "counts":
        return teacher.loss, decoder.outputs(scores)
    return Squared(), scores


def _compared(student: Model, teacher: Model, features: Any, options: RunOptions) -> Model:
    """With what was saved and what was lost, on rows that it never trained on."""
    inputs = (student, features.astype(student.recipe.dtype)), (teacher, features)
    ours, theirs = (m.read_out(m.mean_scores(x, options.hardware), x) for m, x in inputs)
    facts: dict[str, float] = {"rows": len(ours)}
    decoder = teacher.decoder
    if isinstance(task := teacher.task, Regression):
        gaps = (decoder.amounts(ours) - decoder.amounts(theirs)) / task.divisors.max()
        facts["rms_difference"] = gap = float(np.sqrt(np.mean(gaps**2)) * task.divisors.max())
        error = teacher.held_out_scores.get("network", {}).get("rmse")
        if error and teacher.recipe.style.exposure is None:
            facts["added_error"] = float(np.hypot(1, gap / error) - 1)
    else:
        agrees = (decoder.choices(ours) == decoder.choices(theirs)).reshape(len(ours), -1)
        facts["agreement"] = float(agrees.all(axis=1).mean())
        if decoder.gives_probabilities:
            gaps = decoder.probabilities(ours) - decoder.probabilities(theirs)
            facts["probability_difference"] = float(np.abs(gaps).max(axis=1).mean())
    if (bars := teacher.uncertainty) and not bars.draws:
        added = np.mean(np.square(decoder.outputs(ours) - decoder.outputs(theirs)), axis=0)
        pairs = zip(bars.noises, added, strict=True)
        noises = tuple(replace(noise, variances=noise.variances + more) for noise, more in pairs)
        student = replace(student, uncertainty=replace(bars, noises=noises))
    for prefix, model in (("", student), ("original_", teacher)):
        facts[f"{prefix}parameters"] = sum(len(member.theta) for member in model.members)
        facts[f"{prefix}bytes"] = len(storage.to_bytes({"model": model}))
    return replace(student, distillation=facts)
