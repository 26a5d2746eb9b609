"""Every figure of docs/performance.md and docs/scale.md, each benchmark in a process of its own.

    python benchmarks/speed.py [FOLDER]

It takes about an hour on two cores, most of it in the peers. FOLDER holds the real tables; without
it, the benchmarks that need them are left out.
"""

import subprocess
import sys
from pathlib import Path

from tightknit.kernels.targets import current_target

HERE = Path(__file__).parent
ON_THEIR_OWN = [
    ["steps.py", "--rounds", "8", "--plot", HERE.parent / "docs" / "plots" / "speed.svg"],
    ["sweep.py", "--rounds", "2"],
    ["fashion.py", "--seeds", "3"],
    ["prediction.py"],
    ["own_formulas.py"],
    ["scaling.py", "--rounds", "3"],
    ["memory.py"],
    ["start_up.py"],
    ["streaming.py"],
    ["ranks.py", "--rounds", "10"],
]
ON_TABLES = [
    ["fits.py"],
    ["frames.py"],
    ["explaining.py"],
    ["kernel_times.py"],
    ["drop_in.py", "--rounds", "6"],
    ["second_order.py"],
    ["bfloat16.py"],
]

if __name__ == "__main__":
    commands = [
        [script, folder, *flags] for folder in sys.argv[1:2] for script, *flags in ON_TABLES
    ] + ON_THEIR_OWN
    if current_target().name == "avx512":
        commands.append(["steps.py", "--avx2", "--rounds", "2"])
    codes = []
    for script, *arguments in commands:
        print("\n##", script, *arguments, "\n", flush=True)
        launcher = [Path(sys.executable).with_name("mpiexec"), "-n", "2"] * (script == "ranks.py")
        codes.append(subprocess.call([*launcher, sys.executable, HERE / script, *arguments]))
    sys.exit(any(codes))
