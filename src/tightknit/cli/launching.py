"""Running under mpiexec, where only the first rank speaks."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from tightknit.backends.choice import ranks_of
from tightknit.cli.terminal import MISTAKES, Warnings
from tightknit.runtime.checks import require
from tightknit.runtime.ranks import ALONE, Ranks


@contextmanager
def launched(distributed: bool) -> Iterator[Ranks]:
    if not distributed:
        yield ALONE
        return
    require("mpi")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ValueError(
            f"mpi4py found no MPI library. pip install mpich has one. {error}"
        ) from None
    ranks = ranks_of(MPI.COMM_WORLD)
    warnings.showwarning = shown = Warnings(is_shown=ranks.rank == 0)
    try:
        with ranks.together():
            yield ranks
            # Most warnings are about the sample, and so the same on every rank.
            for message in chain(*ranks.gathered(list(shown.said))):
                shown(message)
    except MISTAKES:
        if ranks.rank > 0:
            sys.exit(2)
        raise
