"""What `distill` saves and loses on a table, under `default`.

    python benchmarks/distilling.py FOLDER [--table california]

Python predicts a data frame of 100,000 rows on one thread. The C file is compiled with `cc -O2`,
and predicts one row at a time. Its bytes are those of the object file.
"""

import argparse
import subprocess
import tempfile
import timeit
import warnings
from pathlib import Path

from harness import describe_machine, print_table
from suite import read_split

from tightknit import Classifier, Regressor

N_CALLS = 20_000
TIMER = """
#include <stdio.h>
#include <time.h>
void m_predict();
int main(void) {
    static double x[] = {%s}, y[1000];
    static const char *labels[1000];
    clock_t began = clock();
    for (int i = 0; i < %d; i++) m_predict(x, %sy);
    printf("%%g", (double)(clock() - began) / CLOCKS_PER_SEC);
}
"""


def in_c(model, row, folder: Path) -> tuple[int, float]:
    """The bytes, and the microseconds a row."""
    model.to_c(folder / "m.c")
    cells = ["0" if isinstance(cell, str) else str(float(cell)) for cell in row]
    labels = "labels, " * ("category" in model.columns_.values())
    (folder / "timer.c").write_text(TIMER % (", ".join(cells), N_CALLS, labels))
    for arguments in (["-c", "m.c"], ["timer.c", "m.o", "-lm", "-o", "timer"]):
        subprocess.run(["cc", "-std=c99", "-O2", *arguments], cwd=folder, check=True)
    seconds = min(float(subprocess.check_output([folder / "timer"])) for _ in range(3))
    return (folder / "m.o").stat().st_size, 1e6 * seconds / N_CALLS


def measured(model, split) -> list[float]:
    rows, scores = (
        split.X_test.sample(100_000, replace=True),
        model.evaluate(split.X_test, split.y_test),
    )
    seconds = min(timeit.repeat(lambda: model.predict(rows), number=1, repeat=7))
    with tempfile.TemporaryDirectory() as name:
        model.save(path := Path(name, "model"))
        compiled = in_c(model, split.X_test.dropna().iloc[0], Path(name))
        return [
            scores.get("rmse") or scores["log_loss"],
            path.stat().st_size,
            10 * seconds,
            *compiled,
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--table", default="california")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    split = read_split(arguments.folder, arguments.table)
    model = (Regressor if split.is_regression else Classifier)(n_jobs=1, random_state=0)
    small = model.fit(split.X, split.y).distill(split.X)
    names = "error", "bytes saved", "µs a row in Python", "bytes in C", "µs a row in C"
    rows = zip(names, measured(model, split), measured(small, split), strict=True)
    print(describe_machine(1), small.distillation_)
    lines = ([name, f"{a:,.6g}", f"{b:,.6g}", f"{b / a:.3f}"] for name, a, b in rows)
    print_table(["", "original", "distilled", "ratio"], lines)


if __name__ == "__main__":
    main()
