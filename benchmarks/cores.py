"""How a default fit gains from a second core, and how much of it is serial.

    python benchmarks/cores.py TABLE_FOLDER [TABLE_FOLDER ...] [--rounds N]

A table's folder lies in a folder that `suite.py` describes. The machine's limit is the throughput
of two one-thread fits in processes of their own. The serial share is the time of a one-thread fit
that is spent neither in compiled kernels nor in work that `in_parallel` would share out. It takes
the latter to be wholly parallel, so the gain from two cores is the check on it.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

from harness import best_seconds, describe_machine, print_table
from suite import read_split

from tightknit import Classifier, Regressor
from tightknit.backends.cpu.team import Team
from tightknit.runtime import threads

warnings.simplefilter("ignore")
split_of = cache(lambda table: read_split(table.parent, table.name))


def fit(table: Path, n_jobs: int = 1) -> None:
    split = split_of(table)
    kind = Regressor if split.is_regression else Classifier
    kind(n_jobs=n_jobs, random_state=0).fit(split.X, split.y)


def serial_share(table: Path) -> float:
    parallel_seconds, depth = 0.0, 0

    def timed(function: Callable, *arguments: object) -> object:
        nonlocal parallel_seconds, depth
        began, depth = time.perf_counter(), depth + 1
        result = function(*arguments)
        if not (depth := depth - 1):
            parallel_seconds += time.perf_counter() - began
        return result

    def in_parallel(function: Callable, items: object, size: float, n_bytes: float = 0) -> object:
        is_shared = len(items := list(items)) > 1 and size >= threads.ELEMENTS_TO_SHARE
        return (partial(timed, real) if is_shared else real)(function, items, size)

    real, run = threads.in_parallel, Team._run
    users = [m for name, m in sys.modules.items() if name.startswith("tightknit.")]
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(Team, "_run", lambda team: timed(run, team)))
        for module in (each for each in users if vars(each).get("in_parallel") is real):
            stack.enter_context(mock.patch.object(module, "in_parallel", in_parallel))
        began = time.perf_counter()
        fit(table)
        return 1 - parallel_seconds / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    def row(table: Path) -> list[str]:
        runs = {"one": partial(fit, table), "two": partial(fit, table, 2)}
        runs["pair"] = lambda: list(others.map(fit, [table] * 2))
        one, two, pair = best_seconds(runs, arguments.rounds).values()
        share = min(serial_share(table) for _ in range(arguments.rounds))
        return [
            table.name,
            f"{one:.1f}",
            f"{one / two:.2f}",
            f"{2 * one / pair:.2f}",
            f"{share:.0%}",
        ]

    print(describe_machine(2))
    with ProcessPoolExecutor(2, get_context("spawn")) as others:
        header = "table", "seconds on one core", "two cores, times one", "the limit", "serial share"
        print_table(header, map(row, arguments.tables))


if __name__ == "__main__":
    main()
