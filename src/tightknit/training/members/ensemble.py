"""Training the members of an ensemble in parallel, within one time limit."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from tightknit.runtime.threads import thread_limit
from tightknit.runtime.turns import Turns
from tightknit.solvers.driver import Deadline
from tightknit.training.members.progress import showing_progress
from tightknit.training.members.run import MemberRun, Snapshot
from tightknit.training.shared.training_set import TrainingSet

_TIME_TO_FINISH = 0.25  # over the time that the members have taken to train
_VECTORS, _BYTES_TO_WAIT = 6, 50e6  # A member holds about so many copies of its parameters.


class _Slot(NamedTuple):
    """A member's schedule: how many rounds of members train before it, and its thread counts."""

    rounds_before: int
    n_threads: int
    n_blas_threads: int


def train_ensemble(runs: list[MemberRun], training: TrainingSet, deadline: Deadline) -> None:
    """Train as many members of the ensemble as the deadline allows.

    If each target has its own members, the time is divided evenly among the targets.
    """
    options, targets = training.options, list(dict.fromkeys(run.recipe.target for run in runs))
    n_runs = max(1 + runs[-1].number, runs[0].recipe.n_members)  # Some may be in a later stage.
    with showing_progress(options.verbose, n_runs, runs[0].recipe.epochs, deadline) as progress:
        for run in runs:
            run.progress = progress
        for n_left, target in zip(range(len(targets), 0, -1), targets, strict=True):
            share = deadline if n_left == 1 else Deadline(deadline.left / n_left, deadline.clock)
            its_runs = [run for run in runs if run.recipe.target == target]
            with thread_limit(max(1, options.n_threads // len(its_runs))):
                _share_out(its_runs, training.for_target(target), share)


def refit_ensemble(runs: list[MemberRun], training: TrainingSet, deadline: Deadline) -> None:
    """Train each member again, on all the rows."""
    sets = {run.recipe.target: training.for_target(run.recipe.target) for run in runs}

    def refit(run: MemberRun, n_threads: int) -> None:
        run.refit(sets[run.recipe.target], deadline, n_threads)

    side_by_side(refit, runs, training, deadline)


def side_by_side(
    work: Callable[[MemberRun, int], None],
    runs: list[MemberRun],
    training: TrainingSet,
    deadline: Deadline,
) -> None:
    """Call `work` with each member and its share of the threads."""
    abreast = _abreast(runs, training)
    n_threads = training.options.n_threads // abreast
    calls = [partial(work, run, n_threads) for run in runs]
    _in_threads(calls, abreast, _n_taking_turns(runs, training), deadline)


def _abreast(runs: list[MemberRun], training: TrainingSet) -> int:
    """Return how many members train at once.

    They go one at a time on a GPU, and when the rows are streamed or spread over MPI ranks.
    """
    is_parallel = training.options.device == "cpu" and not training.unsampled
    return max(1, min(training.options.n_threads, len(runs)) * is_parallel)


def _n_taking_turns(runs: list[MemberRun], training: TrainingSet) -> int:
    """Return how many members, that would be left for a last round, take turns with the others.

    A member keeps its memory while it waits, so large ones do not.
    """
    if not runs:
        return 0
    first, data = runs[0], training.data
    n_values = _VECTORS * first.architecture.n_parameters
    n_values += len(data) * int(data.values_a_row) * bool(first.inputs)  # Its fold may need a copy.
    n_left_over = len(runs) % _abreast(runs, training)
    return n_left_over * (n_left_over * n_values * first.recipe.dtype.itemsize <= _BYTES_TO_WAIT)


def _in_threads(
    calls: Sequence[Callable[[], None]], abreast: int, n_waiting: int, deadline: Deadline
) -> None:
    """Make the calls, `abreast` at a time, with `n_waiting` more begun and taking turns.

    Threads are enough, since the engine releases the GIL.
    """
    turns, n_begun = Turns(abreast), abreast + n_waiting

    def in_turn(call: Callable[[], None]) -> None:
        with turns.taken():
            call()

    try:
        Parallel(n_begun, backend="threading", batch_size=1)(map(delayed(in_turn), calls))
    except BaseException:
        deadline.cancelled = True  # joblib cannot stop a thread
        raise


def _share_out(runs: list[MemberRun], training: TrainingSet, deadline: Deadline) -> None:
    n_threads, abreast = training.options.n_threads, _abreast(runs, training)
    shares = n_threads // abreast, max(1, n_threads // len(runs))
    n_waiting = _n_taking_turns(runs, training)
    waiting = {
        run: _Slot(max(0, place - n_waiting) // abreast, *shares)
        for place, run in enumerate(runs)
        if not run.is_finished
    }
    backend, _ = get_active_backend(prefer="threads")
    if not (training.unsampled or getattr(backend, "supports_sharedmem", False)):
        _train_elsewhere(waiting, training, deadline)
    elif abreast == 1:
        for run, slot in waiting.items():
            _train(run, training, deadline, slot)
    else:
        calls = [partial(_train, run, training, deadline, slot) for run, slot in waiting.items()]
        _in_threads(calls, abreast, n_waiting, deadline)


def _train(run: MemberRun, training: TrainingSet, deadline: Deadline, slot: _Slot) -> None:
    # Skip a member that has too little time left, since it would only weaken the ensemble.
    share_needed = 0.7 / max(1, slot.rounds_before) + _TIME_TO_FINISH * run.recipe.finishes
    is_late = slot.rounds_before and deadline.left <= share_needed * deadline.elapsed
    if run.history or not is_late:
        with thread_limit(slot.n_blas_threads):  # Apple's BLAS has a limit for each thread.
            run.train(training, deadline, slot.n_threads)


def _train_elsewhere(
    waiting: dict[MemberRun, _Slot], training: TrainingSet, deadline: Deadline
) -> None:
    """Train on the workers of the joblib back end that the user chose, such as Dask's.

    The callback is called for a member's epochs only after that member has finished.
    """
    backend, n_jobs = get_active_backend()
    n_workers, by_number = effective_n_jobs(n_jobs or -1), {run.number: run for run in waiting}
    slots = (s._replace(rounds_before=i // n_workers) for i, s in enumerate(waiting.values()))
    calls = (
        delayed(_trained_copy)(run.detached(), training, deadline, slot)
        for run, slot in zip(waiting, slots, strict=True)
    )
    form = "generator_unordered" if backend.supports_return_generator else "list"
    workers = Parallel(n_jobs or -1, batch_size=1, pre_dispatch="all", return_as=form)
    for number, snapshot in (result for result in workers(calls) if result[1]):
        n_known = len((run := by_number[number]).history)
        run.restore(snapshot)
        run.pass_on()
        for epoch in run.history[-1:]:
            run.progress.advance(number, epoch)
        run.progress.finish(number)
        if run.callback and any(run.callback(number, epoch) for epoch in run.history[n_known:]):
            run.stop_reason = "callback"
            return


def _trained_copy(
    run: MemberRun, training: TrainingSet, deadline: Deadline, slot: _Slot
) -> tuple[int, Snapshot | None]:
    _train(run, training, deadline, slot)
    return run.number, run.snapshot() if run.is_finished else None
