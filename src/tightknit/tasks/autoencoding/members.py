"""Training an autoencoder's members, on rows that each step corrupts afresh."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from math import inf
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import make_backend
from tightknit.backends.reference.corruption import corrupted
from tightknit.core.architecture import Architecture
from tightknit.core.corruption import Corruption, Jitter, Masking, Swapping
from tightknit.core.data import DataSet, Subset, Walk
from tightknit.core.losses import Logistic, Loss, Squared
from tightknit.solvers.driver import Deadline, Solver
from tightknit.solvers.minibatch import MiniBatch
from tightknit.tasks.autoencoding.features import Cells
from tightknit.tasks.autoencoding.networks import MOST_SWAPPED
from tightknit.tasks.autoencoding.presets import member_recipe, trimming
from tightknit.tasks.autoencoding.task import N_NOISE_LEVELS, Autoencoding, Duty
from tightknit.tasks.autoencoding.whitening import Whitening, fit_whitening
from tightknit.training.fit import Fit
from tightknit.training.members.ensemble import train_ensemble
from tightknit.training.members.methods import BY_RECIPE, configured_solver
from tightknit.training.members.run import MemberRun
from tightknit.training.shared.baseline import Baseline
from tightknit.training.shared.training_set import TrainingSet

_MOST_HIDDEN, _MOST_HIDDEN_FROM_BOTTLENECK = 0.4, 0.2  # of a row's cells
_NOISE = Jitter(least=0.03, most=3.0)
_ROWS_TO_VALIDATE = 1500
_MOST_COORDINATES = 20_000_000  # of the rows that the noise detectors train on


class Draws(Subset):
    """Some rows of a data set, from which each epoch draws a fixed number."""

    def __init__(self, whole: DataSet, rows: NDArray[np.integer], n_draws: int) -> None:
        super().__init__(whole, np.resize(rows, n_draws))
        self._pool = np.asarray(rows, np.int64)

    def walk(self, generator: np.random.Generator) -> Walk:
        n_passes = -(-len(self) // len(self._pool))
        passes = generator.permuted(np.tile(self._pool, (n_passes, 1)), axis=1)
        return self._whole.along(passes.ravel()[: len(self)])


@dataclass(frozen=True)
class _Lesson(TrainingSet):
    """A member's own training set: its clean rows, and how each step corrupts them."""

    corruption: Corruption | None = None

    def without(self, held_out: NDArray[np.bool_] | None) -> DataSet:
        return self.data


class CorruptedRun(MemberRun):
    """A run that has a training set of its own, since the members learn different things."""

    duty: Duty
    lesson: _Lesson
    n_draws: int
    whitening: Whitening  # a noise detector's

    def train(self, training: TrainingSet, deadline: Deadline, n_threads: int) -> None:
        super().train(self.lesson, deadline, n_threads)


def member_runs(cells: Cells, fit: Fit) -> list[MemberRun]:
    """Return a run for each member. The noise detectors get their rows later."""
    task, n_rows = cast(Autoencoding, fit.plan.task), len(cells.gaps)
    seeds = np.random.default_rng(fit.job.options.seed).integers(2**63, size=len(task.duties))
    features, method = task.features, BY_RECIPE._replace(solver=_corrupting_solver)
    masking = Masking(_MOST_HIDDEN, features.input_columns, features.hidden_inputs, None)
    restored = DataSet(cells.inputs, features.targets(cells))
    judged = np.ascontiguousarray(cells.inputs[:, features.judged_inputs])
    lessons: dict[Duty, tuple[DataSet, Corruption]] = {
        "imputer": (restored, replace(masking, target_columns=features.output_columns)),
        "bottleneck": (restored, replace(masking, most_rate=_MOST_HIDDEN_FROM_BOTTLENECK)),
        "cell detector": (
            DataSet(judged, np.full(cells.gaps.shape, -1, np.float32)),
            Swapping(MOST_SWAPPED, features.input_columns[features.judged_inputs]),
        ),
    }
    runs: list[MemberRun] = []
    for number, (duty, held_out) in enumerate(zip(task.duties, fit.encoded.folds, strict=True)):
        recipe, n_draws = member_recipe(fit.plan.recipe, task, duty, n_rows)
        n_inputs, n_outputs = task.widths("imputer" if duty == "bottleneck" else duty)
        widths = n_inputs, *recipe.hidden, n_outputs
        plain = Architecture.checked(widths, recipe.activation, "identity", True)
        architecture = replace(plain, scaled=recipe.enriched, mixed=recipe.enriched)
        run = CorruptedRun(number, int(seeds[number]), recipe, architecture, method, held_out[:0])
        run.duty, run.n_draws = duty, n_draws
        if duty in lessons:
            run.lesson = _lesson(fit.training, run, *lessons[duty], held_out)
        runs.append(run)
    return runs


def train_members(
    cells: Cells,
    is_held_out: NDArray[np.bool_],
    runs: list[Any],
    training: TrainingSet,
    deadline: Deadline,
) -> None:
    """Train the noise detectors last, since the first imputer fills the gaps in their rows.

    Under a time limit, each duty has its share, so that none is left with no member.
    """
    stage: Callable[[CorruptedRun], object] = lambda run: run.duty == "noise detector"  # noqa: E731
    stages = groupby(runs, stage if deadline.seconds == inf else lambda run: run.duty)
    n_left = len(runs)
    for own in [list(each) for _, each in stages]:
        if own[0].duty == "noise detector":
            _prepare_noise_detectors(own, runs[0], cells, is_held_out, training)
        share = Deadline(deadline.left * len(own) / n_left, deadline.clock)
        train_ensemble(own, training, share)
        n_left -= len(own)


def _prepare_noise_detectors(
    runs: list[CorruptedRun],
    imputer: MemberRun,
    cells: Cells,
    is_held_out: NDArray[np.bool_],
    training: TrainingSet,
) -> None:
    task = cast(Autoencoding, training.task)
    features, rows = task.features, np.flatnonzero(~is_held_out)
    most_rows = _MOST_COORDINATES // len(features.least_variances)
    cells = cells.take(np.random.default_rng(0).permutation(rows)[:most_rows])
    guesses = with_gaps = cells.inputs[cells.gaps.any(axis=1)]
    if len(with_gaps):
        dtype, hardware = imputer.recipe.dtype, training.options.hardware
        backend = make_backend(imputer.architecture, Squared(), dtype, *hardware)
        guesses = backend.predictor(imputer.theta, "scores")(with_gaps)
    points = features.coordinates(cells, guesses)
    thresholds = np.arange(1, N_NOISE_LEVELS + 1, dtype=np.float32) / (N_NOISE_LEVELS + 1)
    for place, run in enumerate(runs):
        ways = trimming(task.contamination, place)
        run.whitening, is_kept = fit_whitening(points, features.least_variances, *ways)
        whitened = np.ascontiguousarray(run.whitening(points[is_kept]), np.float32)
        data = DataSet(whitened, np.tile(thresholds, (len(whitened), 1)))
        run.lesson = _lesson(training, run, data, _NOISE, np.zeros(len(data), bool))


def _lesson(
    shared: TrainingSet,
    run: CorruptedRun,
    data: DataSet,
    corruption: Corruption,
    held_out: NDArray[np.bool_],
) -> _Lesson:
    loss: Loss = Squared() if isinstance(corruption, Masking) else Logistic()
    fixed = partial(_corrupted_once, corruption, data, run.seed)
    validation = fixed(np.flatnonzero(held_out), _ROWS_TO_VALIDATE) if held_out.any() else None
    output, rows = loss.output or "identity", np.flatnonzero(~held_out)
    baseline = Baseline(data.targets.shape[1], output, loss, fixed(rows, 128))
    if isinstance(corruption, Masking):  # A few rows would give noisy means.
        baseline.scores[:] = cast(Autoencoding, shared.task).features.mean_outputs
        baseline.loss += data.targets.shape[1]
    own = Draws(data, rows, run.n_draws), baseline, None, shared.options
    return _Lesson(shared.task, loss, output, *own, validation=validation, corruption=corruption)


def _corrupted_once(
    corruption: Corruption, data: DataSet, seed: int, rows: NDArray[np.intp], size: int
) -> DataSet:
    order = np.resize(np.random.default_rng(seed).permutation(rows), size).astype(np.int64)
    return corrupted(corruption, data, order, range(size), seed % 2**31)


def _corrupting_solver(run: MemberRun, training: TrainingSet) -> Solver:
    solver = cast(MiniBatch, configured_solver(run, training))
    return replace(solver, corruption=cast(_Lesson, training).corruption)
