"""Every figure of docs/performance.md and docs/scale.md, each benchmark in a process of its own.

    python benchmarks/speed.py [FOLDER]

It takes over an hour on two cores, most of it in the peers. FOLDER holds the real tables; without
it, the benchmarks that need them are left out.
"""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ON_THEIR_OWN = [
    ["steps.py", "--plot", HERE.parent / "docs" / "plots" / "speed.svg"],
    ["steps.py", "--avx2"],
    ["sweep.py"],
    ["fashion.py"],
    ["prediction.py"],
    ["scaling.py"],
    ["memory.py"],
    ["start_up.py"],
    ["streaming.py"],
    ["ranks.py"],
]
ON_TABLES = "kernel_times.py", "drop_in.py", "second_order.py"

if __name__ == "__main__":
    commands = ON_THEIR_OWN + [[script, folder] for folder in sys.argv[1:2] for script in ON_TABLES]
    codes = []
    for script, *arguments in commands:
        print("\n##", script, *arguments, "\n", flush=True)
        launcher = [Path(sys.executable).with_name("mpiexec"), "-n", "2"] * (script == "ranks.py")
        codes.append(subprocess.call([*launcher, sys.executable, HERE / script, *arguments]))
    sys.exit(any(codes))
