"""A search for bad corners: whole fits over widths, batches, activations and precisions.

    python benchmarks/sweep.py [--rounds N] [CASE ...]

A case is written 20-64-64-5:32:relu:float32, for the widths, the batch size and the rest.
"""

import argparse
from dataclasses import replace

import blas_defaults  # noqa: F401

# isort: split
from harness import Shape, best_seconds, describe_machine, fastest, print_table, use_cores

CASES = """
20-8-8-3:1:relu:float32         20-8-8-3:4096:tanh:float32        20-9-9-3:64:sigmoid:float64
20-33-33-5:1:tanh:float64       20-33-33-5:512:relu:float32       20-65-65-5:7:sigmoid:float32
20-65-65-5:4096:relu:float64    50-129-129-10:1:relu:float32      50-129-129-10:128:tanh:float32
50-257-257-10:4:relu:float64    50-257-257-10:32:sigmoid:float32  50-257-257-10:4096:tanh:float32
100-512-512-10:1:tanh:float32   100-512-512-10:16:relu:float32    100-511-511-10:256:tanh:float64
100-1024-1024-10:2:relu:float64 100-1023-1023-10:64:tanh:float32  100-1024-1024-10:1024:tanh:float32
100-2048-2048-10:1:relu:float32 100-2047-2047-10:32:relu:float32  100-2048-2048-10:256:tanh:float32
100-2048-2048-10:4096:tanh:float32  100-2048-2048-10:1024:sigmoid:float64  2048-8-3:256:relu:float32
""".split()  # noqa: SIM905

FLOPS_IN_A_FIT, MOST_STEPS = 2e10, 2000


def shape_of(case: str) -> Shape:
    widths, batch, activation, precision = case.split(":")
    shape = Shape(tuple(map(int, widths.split("-"))), int(batch), 1, activation, precision)
    # An update costs about as much as 20 rows do.
    n_steps = FLOPS_IN_A_FIT / shape.flops_per_step / (1 + 20 / shape.batch_size)
    n_steps = int(min(max(n_steps, 6 if shape.batch_size > 256 else 60), MOST_STEPS))
    epochs = max(2, -(-n_steps * shape.batch_size // 16_384))
    return replace(shape, epochs=epochs, rough_rows=n_steps * shape.batch_size // epochs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    n_threads = use_cores(None)

    import trainers

    def row(case: str) -> list[str]:
        shape = shape_of(case)
        seconds = best_seconds(trainers.for_steps(shape, n_threads), arguments.rounds, 2.5)
        (peer, theirs), ours = fastest(seconds), seconds["tightknit"]
        return [
            *case.split(":"),
            f"{ours / shape.n_steps * 1e6:,.1f}",
            peer,
            f"{theirs / ours:.2f}",
        ]

    print(describe_machine(n_threads))
    header = "widths", "batch", "activation", "precision", "µs a step", "fastest peer", "times it"
    print_table(header, map(row, arguments.cases))


if __name__ == "__main__":
    main()
