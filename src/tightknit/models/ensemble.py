"""Training the members of an ensemble side by side, within one time limit."""

from joblib import Parallel, delayed

from tightknit.models.member import Course, Member
from tightknit.solvers.driver import Deadline


def train_members(
    members: list[Member], course: Course, deadline: Deadline, n_threads: int
) -> list[Member]:
    """Returns those that there was time for. Threads suffice, since the engine frees the GIL."""
    abreast = min(n_threads, len(members))
    if abreast == 1:
        trained = [
            _train(member, course, deadline, n_threads, i) for i, member in enumerate(members)
        ]
    else:
        # The threads that a member gets depend on its place alone, so that results repeat.
        last_round = len(members) % abreast
        shares = [n_threads // abreast] * (len(members) - last_round)
        shares += [n_threads // max(1, last_round)] * last_round
        try:
            trained = Parallel(abreast, prefer="threads", batch_size=1)(
                delayed(_train)(member, course, deadline, share, i // abreast)
                for i, (member, share) in enumerate(zip(members, shares, strict=True))
            )
        except BaseException:
            deadline.cancelled = True  # joblib cannot stop a thread
            raise
    return [member for member in trained if member is not None]


def _train(
    member: Member, course: Course, deadline: Deadline, n_threads: int, rounds_before: int
) -> Member | None:
    # A member that had to be rushed would only dilute those that were not.
    if rounds_before and deadline.left <= 0.7 * deadline.elapsed / rounds_before:
        return None
    return member.train(course, deadline, n_threads)
