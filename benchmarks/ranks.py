"""Two MPI ranks of one thread beside one.

    mpiexec -n 2 python benchmarks/ranks.py [--rounds N]

While the first rank runs alone, the second sleeps.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from harness import SHAPES, describe_machine, print_table
from mpi4py import MPI

from tightknit import Network, Objective, minimize

WORLD = MPI.COMM_WORLD
SHAPE = replace(SHAPES["medium"], rough_rows=32_768)
NETWORK = Network(SHAPE.widths, "relu", "softmax")
BATCHES = 64, 256, 1024, 4096


def seconds_of(run: Callable[[], Any], is_shared: bool, by_epoch: bool) -> float:
    """An epoch's time leaves out the exact values that `minimize` takes at each end."""
    start = time.perf_counter()
    result = run() if is_shared or WORLD.rank == 0 else None
    seconds, others = time.perf_counter() - start, WORLD.Ibarrier()
    while not others.Test():
        time.sleep(0.005)
    if by_epoch and result:
        return np.diff([epoch["seconds"] for epoch in result.history]).min()
    return seconds


def report(best: dict) -> None:
    print(describe_machine(1), "\n")
    names = {name: name for name in ("lbfgs", "newton")}
    names |= {batch: f"adam, batches of {batch:,}" for batch in BATCHES}
    lines = [[name, f"{best[key, False] / best[key, True]:.2f}"] for key, name in names.items()]
    print_table(["solver", "times one rank"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    (X, y), theta, runs = SHAPE.data(), NETWORK.init(0), {}
    for is_shared in (False, True):
        own = slice(WORLD.rank, None, WORLD.size) if is_shared else slice(None)
        comm = WORLD if is_shared else None
        f = Objective(NETWORK, X[own], y[own], "cross_entropy", n_jobs=1, comm=comm)
        solve = partial(minimize, f, theta, seed=0)
        for name, max_iter in (("lbfgs", 6), ("newton", 3)):
            runs[name, is_shared] = partial(solve, name, max_iter=max_iter)
        for batch in BATCHES:
            runs[batch, is_shared] = partial(solve, "adam", batch_size=batch, max_iter=3)

    best: dict = {}
    for _ in range(1 + parser.parse_args().rounds):
        for key in sorted(runs, key=str):
            seconds = seconds_of(runs[key], key[1], key[0] in BATCHES)
            best[key] = min(seconds, best.get(key, seconds))
    if WORLD.rank == 0:
        report(best)


if __name__ == "__main__":
    main()
