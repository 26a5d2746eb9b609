"""Every figure of docs/performance.md and docs/scale.md, each benchmark in a process of its own.

    python benchmarks/speed.py [FOLDER] [--headline]

It takes about an hour on two cores, most of it in the peers. `--headline` runs only the main
benchmarks. FOLDER holds the clean tables, and its folder `work` those from work. Without it,
the benchmarks that need them are left out.
"""

import argparse
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
HEADLINE = [
    "fits.py {folder} --seeds 3",
    "frames.py {folder}",
    "steps.py --rounds 3 --plot {here}/../docs/plots/speed.svg",
    "drop_in.py {folder} --rounds 2",
    "start_up.py",
]
OTHERS = [
    "kernel_times.py {folder}",
    "cores.py {folder}/adult {folder}/work/wine_reviews {folder}/california --rounds 2",
    "latency.py {folder}",
    "sweep.py --rounds 1",
    "fashion.py --seeds 3",
    "bfloat16.py {folder}",
    "own_formulas.py",
    "prediction.py",
    "serving.py {folder}",
    "explaining.py {folder}",
    "distilling.py {folder}",
    "scaling.py --rounds 2",
    "memory.py",
    "forecasting.py --scale",
    "second_order.py {folder}",
    "streaming.py --rows 10000000",
    "reading.py",
    "ranks.py --rounds 3",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--headline", action="store_true")
    arguments = parser.parse_args()
    codes = []
    for command in HEADLINE + ([] if arguments.headline else OTHERS):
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
