"""Every figure of docs/performance.md and docs/scale.md, each benchmark in a process of its own.

    python benchmarks/speed.py [FOLDER] [--headline]

It takes one to three hours on two cores, most of it in the peers. `--headline` runs only the main
benchmarks, in a third of that. FOLDER holds the clean tables, and its folder `work` those from
work; without it, the benchmarks that need them are left out.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from tightknit.kernels.targets import current_target

HERE = Path(__file__).parent
HEADLINE = [
    "fits.py {folder} --seeds 3",
    "kernel_times.py {folder}",
    "cores.py {folder}/adult {folder}/work/wine_reviews {folder}/california --rounds 2",
    "latency.py {folder}",
    "explaining.py {folder}",
    "start_up.py",
    "scaling.py threads --rounds 2",
    "steps.py --rounds 3 --plot {here}/../docs/plots/speed.svg",
    "sweep.py --rounds 1",
]
OTHERS = [
    "frames.py {folder}",
    "drop_in.py {folder} --rounds 6",
    "second_order.py {folder}",
    "bfloat16.py {folder}",
    "fashion.py --seeds 3",
    "prediction.py",
    "own_formulas.py",
    "scaling.py rivals rows columns --rounds 3",
    "memory.py",
    "forecasting.py --scale",
    "streaming.py",
    "ranks.py --rounds 10",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--headline", action="store_true")
    arguments = parser.parse_args()
    others = OTHERS + ["steps.py --avx2 --rounds 2"] * (current_target().name == "avx512")
    codes = []
    for command in HEADLINE + ([] if arguments.headline else others):
        if "{folder}" in command and not arguments.folder:
            continue
        script, *flags = (
            word.format(folder=arguments.folder, here=HERE) for word in command.split()
        )
        print("\n##", script, *flags, "\n", flush=True)
        launcher = [Path(sys.executable).with_name("mpiexec"), "-n", "2"] * (script == "ranks.py")
        codes.append(subprocess.call([*launcher, sys.executable, HERE / script, *flags]))
    sys.exit(any(codes))


if __name__ == "__main__":
    main()
