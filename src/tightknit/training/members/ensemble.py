"""Training the members of an ensemble side by side, within one time limit."""

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from tightknit.runtime.threads import blas_threads
from tightknit.solvers.driver import Deadline
from tightknit.training.members.progress import showing_progress
from tightknit.training.members.run import MemberRun, Snapshot
from tightknit.training.training_set import TrainingSet


def train_members(
    members: list[MemberRun], training: TrainingSet, deadline: Deadline
) -> list[MemberRun]:
    """Returns those that there was time for."""
    options, n_members = training.options, len(members)
    shown = showing_progress(options.verbose, n_members, training.recipe.epochs, deadline)
    with blas_threads(max(1, options.n_threads // n_members)), shown as progress:
        for member in members:
            member.progress = progress
        _share_out(members, training, deadline)
    return [member for member in members if member.is_finished]


def refit_members(members: list[MemberRun], training: TrainingSet, deadline: Deadline) -> None:
    """Each again, on all the rows."""
    n_threads = training.options.n_threads
    is_parallel = training.options.device == "cpu" and not training.unsampled
    abreast = max(1, min(n_threads, len(members)) * is_parallel)
    refits = (delayed(member.refit)(training, deadline, n_threads // abreast) for member in members)
    try:
        Parallel(abreast, backend="threading", batch_size=1)(refits)
    except BaseException:
        deadline.cancelled = True
        raise


def _share_out(members: list[MemberRun], training: TrainingSet, deadline: Deadline) -> None:
    """Threads suffice, since the engine frees the GIL."""
    n_threads, is_on_cpu = training.options.n_threads, training.options.device == "cpu"
    abreast = min(n_threads, len(members)) if is_on_cpu and not training.unsampled else 1
    # The threads that a member gets depend on its place alone, so that results repeat anywhere.
    last_round = len(members) % abreast
    shares = [n_threads // abreast] * (len(members) - last_round)
    shares += [n_threads // max(1, last_round)] * last_round
    waiting = [member for member in members if not member.is_finished]
    backend, _ = get_active_backend(prefer="threads")
    if not (training.unsampled or getattr(backend, "supports_sharedmem", False)):
        _train_elsewhere(waiting, training, deadline, shares)
    elif abreast == 1:
        for member in waiting:
            _train(member, training, deadline, n_threads, member.number)
    else:
        try:
            Parallel(abreast, backend="threading", batch_size=1)(
                delayed(_train)(m, training, deadline, shares[m.number], m.number // abreast)
                for m in waiting
            )
        except BaseException:
            deadline.cancelled = True  # joblib cannot stop a thread
            raise


def _train(
    member: MemberRun, training: TrainingSet, deadline: Deadline, n_threads: int, rounds_before: int
) -> None:
    # A member that had to be rushed would only dilute those that were not.
    is_late = rounds_before and deadline.left <= 0.7 * deadline.elapsed / rounds_before
    if member.history or not is_late:
        # Here as well as around them all, since Apple's BLAS has a limit for each thread.
        with blas_threads(max(1, training.options.n_threads // training.recipe.n_members)):
            member.train(training, deadline, n_threads)


def _train_elsewhere(
    members: list[MemberRun], training: TrainingSet, deadline: Deadline, shares: list[int]
) -> None:
    """On the workers of the joblib back end that the user chose, such as Dask's."""
    if any(member.callback for member in members):
        raise ValueError("callback cannot be called from a joblib back end's other processes.")
    backend, n_jobs = get_active_backend()
    n_workers = effective_n_jobs(n_jobs or -1)
    tasks = (
        delayed(_trained_copy)(m.travelling(), training, deadline, shares[m.number], i // n_workers)
        for i, m in enumerate(members)
    )
    by_number = {member.number: member for member in members}
    form = "generator_unordered" if backend.supports_return_generator else "list"
    workers = Parallel(n_jobs or -1, batch_size=1, pre_dispatch="all", return_as=form)
    for number, snapshot in workers(tasks):
        if snapshot:
            member = by_number[number]
            member.restore(snapshot)
            member.pass_on()
            for epoch in member.history[-1:]:
                member.progress.advance(number, epoch)
            member.progress.finish(number)


def _trained_copy(
    member: MemberRun, training: TrainingSet, deadline: Deadline, n_threads: int, rounds: int
) -> tuple[int, Snapshot | None]:
    _train(member, training, deadline, n_threads, rounds)
    return member.number, member.snapshot() if member.is_finished else None
