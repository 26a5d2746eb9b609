"""The training of one member of an ensemble."""

from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import make_backend
from tightknit.core.architecture import Architecture
from tightknit.core.array_checks import is_finite
from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet, Subset
from tightknit.core.problem import Problem, Vector
from tightknit.core.schedules import resting_points
from tightknit.model.members import Member
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.solvers.driver import Deadline, Driver, Iteration, Run, Solver, State
from tightknit.solvers.evidence import EvidenceRun
from tightknit.solvers.minibatch import MiniBatch
from tightknit.training.members.divergence import divergence_error
from tightknit.training.members.metric_selection import MetricSelector
from tightknit.training.members.progress import Silence
from tightknit.training.members.stopping import EarlyStopping
from tightknit.training.shared.fold_inputs import FoldInputs
from tightknit.training.shared.training_set import TrainingSet

Snapshot = dict[str, Any]  # a run's state as plain data, which is never changed once it is taken

_DIVERGED = 1e3  # a loss this many times the best constant's counts as diverged


class Method(NamedTuple):
    """The functions that create a member's initial weights and its solver."""

    initialiser: Callable[["MemberRun", TrainingSet], Vector]
    solver: Callable[["MemberRun", TrainingSet], Solver]


class MemberRun:
    """The training of one network of the ensemble.

    Its best weights so far and its history can be read at any moment.
    """

    def __init__(
        self,
        number: int,
        seed: int,
        recipe: Recipe,
        architecture: Architecture,
        method: Method,
        held_out: NDArray[np.bool_],
        inputs: FoldInputs | None = None,
    ) -> None:
        """`inputs` are those of the member's fold. Without them, it trains on the model's own."""
        self.number, self.seed, self.recipe = number, seed, recipe
        self.model_architecture, self.method, self.inputs = architecture, method, inputs
        self.held_out = held_out if held_out.any() else None
        self.best = EarlyStopping()
        # In a warm start, the earlier weights, and how much of the change from them is kept.
        self.earlier_theta: Vector | None = None
        self.share_of_change = 1.0
        self.history: list[Iteration] = []
        self.stop_reason, self.is_finished = "interrupted", False
        self.state: State = {}  # the solver's, while it is not running
        self.progress = Silence()
        self.keep: Callable[[int, Snapshot], None] | None = None  # is given each epoch's snapshot
        self.callback: Callable[[int, Iteration], bool] | None = None  # returns True to stop

    @property
    def architecture(self) -> Architecture:
        """The architecture that is trained, which lacks any inputs that the member's fold does."""
        whole = self.model_architecture
        return self.inputs.architecture(whole) if self.inputs else whole

    @property
    def theta(self) -> Vector:
        """The best parameters so far, in the model's architecture."""
        theta = np.asarray(self.best.theta, self.recipe.dtype)
        theta = self.inputs.widened(theta, self.model_architecture) if self.inputs else theta
        if self.earlier_theta is None or self.share_of_change == 1:
            return theta
        return self.earlier_theta + self.share_of_change * (theta - self.earlier_theta)

    def start_with(self, initialiser: Callable[["MemberRun", TrainingSet], Vector]) -> None:
        self.method = self.method._replace(initialiser=initialiser)

    def snapshot(self, run: Run | None = None) -> Snapshot:
        """Return the history, the early-stopping state and the solver's state, for a checkpoint."""
        return {
            "history": tuple(self.history),
            "best": self.best.state(),
            "solver": run.state() if run else self.state,
            "stop_reason": self.stop_reason if self.is_finished else None,
        }

    def restore(self, snapshot: Snapshot) -> None:
        self.history = [Iteration(*epoch) for epoch in snapshot["history"]]
        self.best.restore(snapshot["best"])
        self.state, self.is_finished = snapshot["solver"], bool(snapshot["stop_reason"])
        self.stop_reason = snapshot["stop_reason"] or "interrupted"

    def pass_on(self, run: Run | None = None) -> None:
        """Give a snapshot to the checkpoint, if there is one."""
        if self.keep:
            self.keep(self.number, self.snapshot(run))

    def detached(self) -> "MemberRun":
        """Return a copy that can be sent to another process."""
        other = copy(self)
        other.progress, other.keep, other.callback = Silence(), None, None
        return other

    def train(self, training: TrainingSet, deadline: Deadline, n_threads: int) -> None:
        """Train with early stopping, from the start or from a restored snapshot."""
        training = training.for_fold(self.inputs) if self.inputs else training
        recipe, validation = self.recipe, training.validation
        if self.held_out is not None:
            validation = Subset(training.data, np.flatnonzero(self.held_out))
        problem = self._problem(training, training.without(self.held_out), n_threads)
        if validation is not None and recipe.target is None:  # not for single-target members
            watched = self.best.validation = Problem(problem.backend, validation)
            self.best.ranks = training.ranks
            self.best.reviews = resting_points(recipe.schedule, recipe.epochs)
            self.best.selector = MetricSelector.of(recipe.metric, training.task, watched)
        theta = self._first_theta(training)
        self.best.begin(recipe.min_gain, theta, is_candidate=self.earlier_theta is not None)
        run, first_penalty = self._started(training, problem, theta), problem.penalty(theta)
        del theta  # the run has its own copy, and a sparse table's first layer is large
        self._drive(training, run, problem, recipe.epochs, first_penalty, deadline)
        if self.best.theta is None:  # the time ran out within the first epoch
            self.best.theta = run.theta
        self._keep_posterior(run, problem)
        self.is_finished = not deadline.cancelled
        if self.is_finished:
            if recipe.finishes:
                self.best.measure_overfit(problem, run.theta)
            self.best.settle()
            self.pass_on()

    def refit(self, training: TrainingSet, deadline: Deadline, n_threads: int) -> None:
        """Retrain on all the rows, and keep the new weights unless that diverges or times out.

        It trains up to the best epoch or, under the marginal likelihood, for the recipe's epochs.
        """
        training = training.for_fold(self.inputs.for_all_rows()) if self.inputs else training
        problem = self._problem(training, training.without(None), n_threads)
        run = self.method.solver(self, training).start(problem, self._first_theta(training))
        # The marginal likelihood needs no early stopping, and its noise estimate must converge.
        n_epochs = self.recipe.epochs if self.recipe.by_evidence else self.best.epoch
        self._retrain(training, run, problem, n_epochs, deadline)

    def finish(
        self,
        training: TrainingSet,
        rows: NDArray[np.intp],
        rate: float,
        deadline: Deadline,
        n_threads: int,
    ) -> None:
        """Go on from the best weights for one annealed pass over `rows`, which may repeat.

        The learning rate is multiplied by `rate`. The inputs are those that the model will have.
        """
        training = training.for_fold(self.inputs.for_all_rows()) if self.inputs else training
        problem = self._problem(training, training.data, n_threads)
        problem = replace(problem, data=Subset(training.data, rows))
        solver = self.method.solver(self, training)
        assert isinstance(solver, MiniBatch) and self.recipe.learning_rate
        assert self.best.theta is not None
        rate *= self.recipe.learning_rate
        solver = replace(solver, n_epochs=1, schedule="one_cycle", learning_rate=rate)
        self._retrain(training, solver.start(problem, self.best.theta), problem, 1, deadline)

    def train_one_epoch(self, training: TrainingSet, n_threads: int) -> None:
        """Train for one epoch at a constant rate, and keep the solver's state for the next."""
        self.recipe = replace(self.recipe, schedule=self.recipe.schedule and "constant")
        problem = self._problem(training, training.without(None), n_threads)
        run = self._started(training, problem, theta := self._first_theta(training))
        # New rows may have a high loss, so divergence is judged against their initial loss.
        self._drive(training, run, problem, 1, abs(problem.value(theta)), Deadline())
        self.best.theta, self.state, self.is_finished = run.theta, run.state(), True

    def _retrain(
        self, training: TrainingSet, run: Run, problem: Problem, n_epochs: int, deadline: Deadline
    ) -> None:
        driver = Driver(n_epochs, deadline, ceiling=_DIVERGED * (1 + abs(training.baseline.loss)))
        is_sound = driver.drive(run, problem) not in ("diverged", "time_limit")
        if is_sound and n_epochs and is_finite(run.theta):
            self.best.theta = run.theta
            self._keep_posterior(run, problem)

    def _first_theta(self, training: TrainingSet) -> Vector:
        return training.ranks.agreed(self.method.initialiser(self, training))

    def _started(self, training: TrainingSet, problem: Problem, theta: Vector) -> Run:
        run = self.method.solver(self, training).start(problem, theta)
        if self.state:
            run.restore(self.state)
            self.state = {}
        return run

    def _keep_posterior(self, run: Run, problem: Problem) -> None:
        if isinstance(run, EvidenceRun) and self.best.theta is not None:
            self.state = run.posterior(problem, self.best.theta)

    def _drive(
        self,
        training: TrainingSet,
        run: Run,
        problem: Problem,
        n_epochs: int,
        first_loss: float,
        deadline: Deadline,
    ) -> None:
        ceiling = _DIVERGED * (1 + abs(training.baseline.loss) + first_loss)
        report = partial(self.progress.advance, self.number)
        driver = Driver(n_epochs, deadline, self.best, report, ceiling, self.history, self.pass_on)
        if callback := self.callback:
            driver.callback = lambda iteration, _: callback(self.number, iteration)
        self.stop_reason = driver.drive(run, problem)
        self.progress.finish(self.number)
        if self.stop_reason == "diverged" or not is_finite(run.theta):
            raise divergence_error(training, self.recipe, len(self.history) + 1)

    def _problem(self, training: TrainingSet, data: DataSet, n_threads: int) -> Problem:
        recipe, architecture = self.recipe, self.architecture
        if architecture.output != training.output:
            architecture = replace(architecture, output=training.output)
        device = training.options.device
        backend = make_backend(architecture, training.loss, recipe.dtype, n_threads, device)
        return Problem.penalised(backend, data, recipe.C and recipe.C * training.weight_unit)


def member_runs(
    model: Model, method: Method, folds: NDArray[np.bool_], inputs: Sequence[FoldInputs]
) -> list[MemberRun]:
    """Return an untrained `MemberRun` for each member of the model's ensemble.

    `folds` marks each member's validation rows, and `inputs` has each distinct fold's inputs. If
    each target has its own members, every target uses the same sequence of seeds.
    """
    seeds = np.random.default_rng(model.seed).integers(2**63, size=len(folds)).tolist()
    runs, counts = [], Counter[int | None]()
    for number, held_out in enumerate(folds):
        recipe = model.recipe.for_member(number)
        architecture = recipe.architecture(model.encoder, model.task)
        seed = seeds[counts[recipe.target]]
        own = next((each for each in inputs if np.array_equal(each.held_out, held_out)), None)
        runs.append(MemberRun(number, seed, recipe, architecture, method, held_out, own))
        counts[recipe.target] += 1
    return runs


def members_of(runs: Sequence[MemberRun]) -> tuple[Member, ...]:
    """Return a `Member` with the best parameters of each run, all weighted equally."""
    counts, members = Counter(run.recipe.target for run in runs), []
    for run in runs:
        target = run.recipe.target
        share = 1.0 if target is None else 1 / counts[target]
        members.append(Member(run.model_architecture, run.theta, share, target=target))
    return tuple(members)


def history_of(runs: Sequence[MemberRun]) -> Floats:
    """Return an array with a row for each epoch of each run.

    Its columns are the member, the epoch, the training loss, the validation loss and the seconds.
    """
    records = [
        (i, epoch, loss, np.nan if held_out is None else held_out, seconds)
        for i, run in enumerate(runs)
        for epoch, loss, held_out, seconds in run.history
    ]
    return np.array(records, np.float64).reshape(-1, 5)
