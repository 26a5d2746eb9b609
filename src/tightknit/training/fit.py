"""The plan of a fit, and the one runner that carries out any plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import clock_of
from tightknit.core.arrays import Floats
from tightknit.data_checks.outliers import TargetClipper
from tightknit.encoding.encoder import Encoder
from tightknit.evaluation.evaluation import Evaluation
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.model.task import Task
from tightknit.runtime.threads import thread_limit
from tightknit.solvers.driver import Deadline
from tightknit.tables.rows import Rows
from tightknit.training.job import Job
from tightknit.training.members.callback import SharedCallback
from tightknit.training.members.ensemble import train_ensemble
from tightknit.training.members.run import MemberRun, Method, history_of, member_runs, members_of
from tightknit.training.shared.fold_inputs import FoldInputs
from tightknit.training.shared.training_set import TrainingSet

Step = Callable[["Fit"], None]  # changes the fit's state

NO_INPUTS = np.empty((0, 0))


class Encoded(NamedTuple):
    """A fitted encoder, the rows that it encoded, and their folds."""

    encoder: Encoder
    training: TrainingSet
    folds: NDArray[np.bool_]  # a mask of the held-out rows, of shape (members, rows)
    out_of_fold: NDArray[np.floating] = NO_INPUTS  # the supervised inputs in `training`
    fold_inputs: tuple[FoldInputs, ...] = ()  # what replaces those, for each distinct fold


@dataclass(frozen=True)
class FitPlan:
    """A fully resolved plan of a fit: its data, its settings and the function for each stage.

    `Fit.run` calls the stages in the order of these fields.
    """

    job: Job
    rows: Rows  # the job's rows, grouped for the folds and with outlying targets clipped
    task: Task
    recipe: Recipe
    splitter: Callable[["FitPlan"], NDArray[np.bool_]]  # gives the held-out mask, (members, rows)
    encoder: Callable[["FitPlan", NDArray[np.bool_]], Encoded]  # is given that mask
    method: Method  # how each member's weights start, and its solver
    members: Callable[["Fit"], list[MemberRun]] = field(default_factory=lambda: _usual_runs)
    preparations: Sequence[Step] = ()
    trainer: Callable[[list[MemberRun], TrainingSet, Deadline], None] = train_ensemble
    postprocessors: Sequence[Step] = ()
    clipper: TargetClipper = TargetClipper()  # noqa: RUF009  # for streamed rows; this has no state
    # What replaces `encoder` when a checkpoint is resumed. By default, the stored one is reused.
    resumed_encoder: Callable[["FitPlan", NDArray[np.bool_]], Encoded] | None = None


class Fit:
    """The state of one execution of a `FitPlan`, which the plan's steps read and update."""

    encoded: Encoded
    training: TrainingSet
    model: Model  # It has no members until they are trained.
    held_out: Evaluation  # the members' scores on the rows that they held out

    def __init__(self, plan: FitPlan) -> None:
        self.plan, self.job = plan, plan.job
        self.deadline = Deadline(plan.job.options.time_limit, clock_of(plan.rows.ranks))
        self.runs: list[MemberRun] = []
        self.trial: Evaluation | None = None  # of another fit that judges this one, if any
        self.row_scores: Floats | None = None  # the held-out scores of the job's rows
        self.renewal = 1.0  # how far these rows overrule an earlier model, from 0 to 1
        self._untrained: tuple[Model, list[MemberRun]] | None = None
        self._is_trained = False

    def run(self) -> Model:
        """Split, encode, prepare, train and postprocess, and return the fitted model."""
        with thread_limit(self.job.options.n_threads):
            return self._run()

    def _run(self) -> Model:
        job = self.job
        plan = self.plan = job.checkpoint.resumed(self.plan)
        self.encoded = plan.encoder(plan, plan.splitter(plan))
        encoder, self.training = self.encoded.encoder.for_prediction(), self.encoded.training
        parts = plan.recipe, encoder, plan.task, (), self.training.baseline.scores
        self.model = Model(*parts, job.roles, job.origin, seed=job.options.seed)
        self.runs = plan.members(self)
        for step in plan.preparations:
            step(self)

        callback = job.callback and SharedCallback(job.callback, self.deadline, self.training.ranks)
        for run in self.runs:
            run.callback = callback
        self._untrained = self.model, self.runs
        with job.checkpoint.keeping(self):
            plan.trainer(self.runs, self.training, self.deadline)
        self.runs = [run for run in self.runs if run.is_finished]
        self.model, self._is_trained = _with_members(self.model, self.runs), True

        for step in plan.postprocessors:
            step(self)
        # The ranks' linear algebra may have rounded differently. A copy has no compiled programs.
        self.model = self.training.ranks.agreed(replace(self.model))
        return self.model

    @property
    def judged(self) -> Evaluation:
        """The evaluation behind `scores_`: the trial's, or else that of the held-out rows."""
        return self.trial or replace(self.held_out, model=self.model)

    def best_so_far(self) -> Model | None:
        """Return the model of the best weights so far, after Ctrl-C, or None if there are none."""
        if self._is_trained:  # It keeps whatever calibration and scores it has by now.
            return replace(self.model, stop_reason="interrupted")
        model, runs = self._untrained or (None, [])
        if not (model and (begun := [run for run in runs if run.best.theta is not None])):
            return None
        finished = [run for run in begun if run.stop_reason != "interrupted"]
        return replace(_with_members(model, finished or begun), stop_reason="interrupted")


def _usual_runs(fit: Fit) -> list[MemberRun]:
    return member_runs(fit.model, fit.plan.method, fit.encoded.folds, fit.encoded.fold_inputs)


def _with_members(model: Model, runs: list[MemberRun]) -> Model:
    reasons = [run.stop_reason for run in runs]
    is_cut = len(runs) < model.recipe.n_members or "time_limit" in reasons
    reason = "callback" if "callback" in reasons else "time_limit" if is_cut else reasons[-1]
    model = replace(model, members=members_of(runs), history=history_of(runs), stop_reason=reason)
    return replace(model, recipe=model.recipe.keeping([run.number for run in runs]))
