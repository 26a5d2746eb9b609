"""The time of an epoch under a SiLU that is written by the user, over the built-in one's.

python benchmarks/own_formulas.py
"""

import numpy as np
from harness import SHAPES, describe_machine, epoch_seconds, print_table, use_cores

from tightknit import Classifier

ACTIVATIONS = "silu", lambda xp, s: s / (1 + xp.exp(-s))


def main() -> None:
    print(describe_machine(use_cores(1)))
    lines = []
    for name, shape in SHAPES.items():
        X, y = shape.data()
        model = Classifier(preset="plain", hidden=shape.widths[1:-1], batch_size=shape.batch_size)
        model.set_params(epochs=shape.epochs, dropout=0, validation_fraction=0, n_jobs=1)
        seconds = [
            [epoch_seconds(model.set_params(activation=f).fit(X, y)) for f in ACTIVATIONS]
            for _ in range(5)
        ]
        built_in, own = np.min(seconds, axis=0)
        lines.append([name, f"{own / built_in:.2f}"])
    print_table(["shape", "own over built-in"], lines)


if __name__ == "__main__":
    main()
