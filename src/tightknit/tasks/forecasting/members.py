"""Training a forecaster's members, on windows that are drawn afresh for each epoch.

Each member has two runs. The first stops at the backtest's cutoff, and is judged there. The second
goes on from it with all the history, and is the one that the model keeps.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import NDArray

from tightknit.core.architecture import Architecture
from tightknit.core.data import DataSet, Walk
from tightknit.core.problem import Vector
from tightknit.solvers.driver import Deadline
from tightknit.tasks.forecasting.panel import Cells
from tightknit.tasks.forecasting.task import Forecasting
from tightknit.tasks.forecasting.windows import Window, WindowMaker
from tightknit.training.fit import Fit
from tightknit.training.members.ensemble import train_ensemble
from tightknit.training.members.methods import BY_RECIPE
from tightknit.training.members.run import MemberRun
from tightknit.training.shared.baseline import Baseline
from tightknit.training.shared.training_set import RunOptions, TrainingSet

_RECENCY = 2.0  # How far back an origin lies in its series is a uniform draw to this power.
_SECOND_RATE = 0.7  # of the first run's learning rate


class Origins:
    """The origins that a run may train on: those with a value and a later one, before a stop."""

    def __init__(self, maker: WindowMaker, lengths: Cells) -> None:
        panel = maker.panel
        is_usable = panel.are_within(np.maximum(lengths - 1, 0)) & ~np.isnan(panel.values)
        self.cells = np.flatnonzero(is_usable & (maker.smoothed.states.scale > 0)).astype(np.int32)
        self.stops = panel.starts[:-1] + lengths
        self._ends = np.searchsorted(self.cells, panel.starts[1:])
        self._counts = np.diff(self._ends, prepend=0)
        self._shares = np.sqrt(self._counts).cumsum()  # so that long series do not drown the rest

    def draw(self, size: int, generator: np.random.Generator) -> tuple[Cells, Cells]:
        """Return random origins, more often recent ones, and the stops of their series."""
        draws = np.sort(generator.random(size)) * self._shares[-1]
        series = np.searchsorted(self._shares, draws, "right")
        back = (self._counts[series] * generator.random(size) ** _RECENCY).astype(np.intp)
        return self.cells[self._ends[series] - 1 - back].astype(np.intp), self.stops[series]


class Windows(DataSet):
    """A data set that holds no rows. Each epoch is a new draw of `n_rows` windows."""

    def __init__(self, maker: WindowMaker, window: Window, origins: Origins, n_rows: int) -> None:
        self._maker, self._window, self._origins, self._n_rows = maker, window, origins, n_rows

    def __len__(self) -> int:
        return self._n_rows

    @property
    def total_weight(self) -> float:
        return self._n_rows

    @property
    def density(self) -> float:
        return 1.0

    def walk(self, generator: np.random.Generator) -> Walk:
        return self.sample(self._n_rows, generator).walk(generator)

    def sample(self, size: int, generator: np.random.Generator) -> DataSet:
        maker, window = self._maker, self._window
        if not len(self._origins.cells):  # Every series is constant, so there is nothing to learn.
            inputs = maker.rows(window, np.zeros(size, np.intp), np.zeros(size, np.intp))[0]
            return DataSet(0 * inputs, np.zeros((size, window.span), np.float32))
        origins, stops = self._origins.draw(size, generator)
        n_steps = np.minimum(stops - 1 - origins, maker.n_steps)
        blocks = generator.integers(-(-n_steps // window.span))
        inputs, forecasts = maker.rows(window, origins, blocks)
        targets = maker.targets(origins, maker.steps(window, blocks), forecasts, stops)
        return DataSet(inputs, targets.astype(np.float32))


@dataclass(frozen=True)
class _WindowSet(TrainingSet):
    """A training set whose `data` is only a sample, which shows the form of its `windows`."""

    windows: Windows = field(kw_only=True)

    def without(self, held_out: NDArray[np.bool_] | None) -> DataSet:
        return self.windows


class WindowRun(MemberRun):
    """A run that has a training set of its own, since members read different windows."""

    training: TrainingSet

    def train(self, training: TrainingSet, deadline: Deadline, n_threads: int) -> None:
        super().train(self.training, deadline, n_threads)


def window_runs(maker: WindowMaker, cutoff: int, epoch_rows: int, fit: Fit) -> list[MemberRun]:
    """Return every member's first run, and then every member's second."""
    task, recipe, options = cast(Forecasting, fit.plan.task), fit.plan.recipe, fit.job.options
    seeds = np.random.default_rng(options.seed).integers(2**63, size=recipe.n_members).tolist()
    slower = replace(recipe, learning_rate=_SECOND_RATE * (recipe.learning_rate or 0))
    stages = (recipe, maker.panel.lengths_until(cutoff)), (slower, maker.panel.lengths)
    runs, no_rows = list[MemberRun](), np.zeros(0, bool)
    for own, lengths in stages:
        origins = Origins(maker, lengths)
        for window in task.windows:
            training = _training_set(task, Windows(maker, window, origins, epoch_rows), options)
            widths = training.data.features.shape[1], *recipe.hidden, window.span
            plain = Architecture.checked(widths, recipe.activation, "identity", True)
            architecture, number = replace(plain, scaled=True, mixed=True), len(runs)
            runs.append(
                run := WindowRun(number, seeds[number], own, architecture, BY_RECIPE, no_rows)
            )
            run.training = training
    for first, second in zip(runs, runs[len(task.windows) :], strict=False):
        second.start_with(partial(_weights_of, first))
    return runs


def _training_set(task: Forecasting, windows: Windows, options: RunOptions) -> TrainingSet:
    sample = windows.sample(256, np.random.default_rng(0))
    baseline = Baseline(sample.targets.shape[1], "identity", task.loss, sample)
    baseline.scores[:] = 0  # A member starts from the smoothed forecast.
    return _WindowSet(task, task.loss, "identity", sample, baseline, None, options, windows=windows)


def _weights_of(first: MemberRun, run: MemberRun, training: TrainingSet) -> Vector:
    return first.theta.copy()


def train_in_two_stages(runs: list[MemberRun], training: TrainingSet, deadline: Deadline) -> None:
    """Train the first runs in the first half of any time limit, and then their second runs."""
    firsts, seconds = runs[: len(runs) // 2], runs[len(runs) // 2 :]
    half = Deadline(deadline.seconds / 2 - deadline.elapsed, deadline.clock)
    train_ensemble(firsts, training, half)
    pairs = zip(firsts, seconds, strict=True)
    rest = Deadline(deadline.left, deadline.clock)
    train_ensemble([second for first, second in pairs if first.is_finished], training, rest)
