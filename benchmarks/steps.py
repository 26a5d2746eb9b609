"""The time of one Adam step, beside scikit-learn, PyTorch and JAX, and our share of the CPU's peak.

    python benchmarks/steps.py [--threads N] [--rounds N] [SHAPE ...]

Each rival trains ReLU layers under softmax, in float32, on the same rows, with shuffling. They
take turns, and each keeps its best round, since a shared machine only ever adds time.
"""

import argparse

import blas_defaults  # noqa: F401

# isort: split
from harness import SHAPES, best_seconds, describe_machine, print_table, use_cores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), metavar="SHAPE")
    parser.add_argument("--threads", type=int, help="cores for everyone; the default is all")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    n_threads = use_cores(arguments.threads)

    import trainers
    from peak import peak_flops

    print(describe_machine(n_threads))
    rows, peak = [], 0.0
    for name in arguments.shapes:
        shape = SHAPES[name]
        rivals = trainers.for_steps(shape, n_threads)
        seconds = best_seconds(rivals, arguments.rounds)
        peak = max(peak, peak_flops(n_threads))
        rows.append((name, shape, {k: v / shape.n_steps for k, v in seconds.items()}))

    print(f"float32 multiply-add peak: {peak / 1e9:.0f} GFLOP/s; times in microseconds a step\n")
    peers = ["scikit-learn", "PyTorch", "JAX"]
    table = [
        [
            name,
            *(f"{step[rival] * 1e6:,.1f}" for rival in ["tightknit", *peers]),
            *(f"{step[peer] / step['tightknit']:.2f}" for peer in peers),
            f"{shape.flops_per_step / step['tightknit'] / peak:.0%}",
        ]
        for name, shape, step in rows
    ]
    print_table(["shape", "tightknit", *peers, *(f"times {p}" for p in peers), "of peak"], table)


if __name__ == "__main__":
    main()
