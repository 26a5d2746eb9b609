"""The project's chores, on any system. Each first builds the environment that it needs, in .venv.

python tasks.py TASK...
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parent.resolve()
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
DEMO = "build/penguins.safetensors build/new.csv"
IN_PARALLEL = "pytest -q -n auto --dist worksteal"

# Each task's extra, and its commands.
TASKS = {
    "demo": (
        "",
        "python examples/split.py examples/penguins.csv build/train.csv build/new.csv",
        "tightknit train build/train.csv --target species -o build/penguins.safetensors",
        f"tightknit evaluate {DEMO}",
        f"tightknit predict {DEMO} --proba -o build/predictions.csv",
    ),
    "test": ("test", f"{IN_PARALLEL} -m not(slow)"),
    "test-slow": ("test", f"{IN_PARALLEL} -m (slow)and(not(alone))", "pytest -q -m alone"),
    "test-gpu": ("test", "pytest -q tests/backends/gpu --card", "python benchmarks/gpu.py"),
    "lint": ("test", "ruff check .", "ruff format --check .", "mypy", "lint-imports"),
    "plots": ("test", "python tests/test_docs.py"),
    "site": ("docs", "sphinx-build -q -W -c docs -d build/doctrees . build/site"),
    "benchmark-environment": ("benchmark",),
}


def run(command: str) -> None:
    print(command, flush=True)
    program, *arguments = command.split()
    if status := subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT):
        sys.exit(status)


def install(extra: str) -> None:
    stamp = ENVIRONMENT / f".{extra or 'base'}"
    if not PROGRAMS.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    if not stamp.exists() or stamp.stat().st_mtime < (ROOT / "pyproject.toml").stat().st_mtime:
        run("python -m pip install --quiet -e ." + f"[{extra}]" * bool(extra))
        stamp.touch()


if __name__ == "__main__":
    if not (names := sys.argv[1:]) or set(names) - TASKS.keys():
        sys.exit(f"Give one or more of: {', '.join(TASKS)}.")
    (ROOT / "build").mkdir(exist_ok=True)
    for extra, *commands in map(TASKS.get, names):
        install(extra)
        for command in commands:
            run(command)
