"""Where a default fit's time goes, kernel by kernel, on one thread.

python benchmarks/kernel_times.py FOLDER [TABLE ...]
"""

import argparse
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
from harness import print_table
from suite import read_split

from tightknit import Classifier, Regressor
from tightknit.backends.cpu.memory import address_of
from tightknit.backends.cpu.team import Program, Team
from tightknit.kernels.emitter import Emitter
from tightknit.kernels.values import I64, Pointer, Value, call_intrinsic

GROUPS = {
    "products": ("forward_product", "input_gradient", "weight_gradient"),
    "activations": ("activate", "activate_for_training", "mix_gradient"),
    "embeddings": ("interpolate", "table_gradient", "scale", "scale_gradient", "copy"),
    "updates": ("update",),
}


def add_clock(e: Emitter, address: Value, sign: Value) -> None:
    now = Value(e.builder, call_intrinsic(e.builder, "llvm.readcyclecounter", I64))
    total = Pointer(address, I64, 1)
    total.store(0, total.scalar() + sign * now)


def profile(folder: Path, table: str) -> list[str]:
    split, ticks, in_kernels = read_split(folder, table), dict[str, np.ndarray](), Counter()
    add, run = Program.add, Team._run

    def add_timed(program, kernel, *arguments, **options):
        total = address_of(ticks.setdefault(kernel.__name__, np.zeros(1, np.int64)))
        add(program, add_clock, total, -1)
        add(program, kernel, *arguments, **options)
        add(program, add_clock, total, 1)

    def run_timed(team):
        start = time.perf_counter()
        run(team)
        in_kernels["seconds"] += time.perf_counter() - start

    model = (Regressor if split.is_regression else Classifier)(n_jobs=1, random_state=0)
    with mock.patch.object(Program, "add", add_timed), mock.patch.object(Team, "_run", run_timed):
        for epochs in (1, None):  # the first fit compiles
            ticks.clear()
            in_kernels.clear()
            start = time.perf_counter()
            model.set_params(epochs=epochs).fit(split.X, split.y)
    compiled = in_kernels["seconds"] / (time.perf_counter() - start)
    unit = compiled / sum(total[0] for total in ticks.values())
    shares = [unit * sum(ticks.get(name, [0])[0] for name in names) for names in GROUPS.values()]
    return [table, *(f"{share:.0%}" for share in (*shares, compiled - sum(shares), 1 - compiled))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", default=["letter", "adult", "california"])
    arguments = parser.parse_args()
    rows = (profile(arguments.folder, table) for table in arguments.tables)
    print_table(["table", *GROUPS, "other kernels", "Python"], rows)
