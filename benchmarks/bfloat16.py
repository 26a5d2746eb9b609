"""What precision="bfloat16" gains in speed and costs in accuracy, on a CPU that can run it.

    python benchmarks/bfloat16.py [FOLDER] [--rounds N] [--seeds N] [--tables TABLE ...]

Speed is that of a plain network's best epoch, on all cores. With FOLDER, the default preset also
trains on real tables in both precisions, on one thread.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from harness import SHAPES, Shape, describe_machine, epoch_seconds, print_table, use_cores
from suite import Measure, Split, measure, read_split, warm_up

from tightknit import Classifier, Regressor
from tightknit.backends.choice import check_bfloat16

PRECISIONS = "float32", "bfloat16"
TABLES = "letter", "satimage", "usps", "dna", "spam", "california", "concrete"


def speed_up(shape: Shape, rounds: int) -> float:
    X, y = shape.data()
    model = Classifier(preset="plain", hidden=shape.widths[1:-1], batch_size=shape.batch_size)
    model.set_params(epochs=shape.epochs, dropout=0, validation_fraction=0, random_state=0)
    seconds = [
        [epoch_seconds(model.set_params(precision=own).fit(X, y)) for own in PRECISIONS]
        for _ in range(rounds)
    ]
    usual, ours = np.min(seconds, axis=0)
    return usual / ours


def on_table(split: Split, n_seeds: int) -> list[str]:
    def fit(precision: str, seed: int) -> Measure:
        kind = Regressor if split.is_regression else Classifier
        model = kind(precision=precision, n_jobs=1, random_state=seed)
        warm_up(model, split)
        return measure(model, split)

    results = [[fit(precision, seed) for precision in PRECISIONS] for seed in range(n_seeds)]
    errors = np.array([[result.error for result in pair] for pair in results])
    usual, ours = np.sum([[result.seconds for result in pair] for pair in results], axis=0)
    spreads = (f"{own.mean():.4f} ± {own.std(ddof=1):.4f}" for own in errors.T)
    return [*spreads, f"{usual / ours:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(describe_machine(use_cores(None)), end="\n\n")
    try:
        check_bfloat16("cpu")
    except ValueError as refusal:
        print(refusal)
        return

    rows = ([name, f"{speed_up(shape, arguments.rounds):.2f}"] for name, shape in SHAPES.items())
    print_table(["shape", "times float32"], rows)
    if arguments.folder:
        print()
        splits = ((name, read_split(arguments.folder, name)) for name in arguments.tables)
        rows = ([name, *on_table(split, arguments.seeds)] for name, split in splits)
        print_table(["table", *(f"error, {own}" for own in PRECISIONS), "times float32"], rows)


if __name__ == "__main__":
    main()
