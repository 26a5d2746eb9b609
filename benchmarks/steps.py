"""The time of one Adam step in a whole fit, beside the peers, and our share of the CPU's peak.

    python benchmarks/steps.py [--threads N] [--rounds N] [--avx2] [--plot FILE] [SHAPE ...]

Each rival trains ReLU layers under a log loss, in float32, on the same rows, with shuffling. They
take turns, and each keeps its best round, since a shared machine only ever adds time. PyTorch
also runs in bfloat16, if the CPU has it. The share of the peak leaves out the zeros that we skip.
"""

import argparse
import os
from pathlib import Path

import blas_defaults  # noqa: F401

AVX2_FOR_ALL = {
    "TIGHTKNIT_TARGET": "avx2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512F AVX512CD AVX512_SKX AVX512_ICL AVX512_SPR",
}


def plot(path: Path, steps: dict[str, dict[str, float]]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.9), layout="constrained")
    for axes, (name, step) in zip(
        figure.subplots(1, len(steps), sharey=True, squeeze=False)[0], steps.items(), strict=True
    ):
        ratios = [step["scikit-learn"] / seconds for seconds in step.values()]
        colours = ["#1f77b4" if rival == "tightknit" else "#b0b0b0" for rival in step]
        axes.bar_label(axes.barh(list(step), ratios, color=colours), fmt="%.1f", padding=2)
        axes.set(title=name, xticks=[], xlim=(0, 1.3 * max(ratios)), ylim=(len(step) - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("training speed, with scikit-learn as 1", fontsize="medium")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tightknit"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE")
    parser.add_argument("--threads", type=int, help="cores for everyone; the default is all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--avx2", action="store_true", help="hold everyone to AVX2")
    parser.add_argument("--plot", type=Path, help="an SVG file to draw the results in")
    arguments = parser.parse_args()
    os.environ |= AVX2_FOR_ALL if arguments.avx2 else {}

    from harness import SHAPES, best_seconds, describe_machine, fastest, print_table, use_cores

    n_threads = use_cores(arguments.threads)

    import trainers
    from peak import flops_done, peak_flops

    print(describe_machine(n_threads))
    steps, peak = {}, 0.0
    for name in arguments.shapes or SHAPES:
        runs = trainers.for_steps(SHAPES[name], n_threads)
        seconds = best_seconds(
            runs | trainers.in_bfloat16(SHAPES[name], n_threads), arguments.rounds
        )
        peak = max(peak, peak_flops(n_threads))
        rivals = [
            rival for rival in ("tightknit", *trainers.PEERS, trainers.AUTOCAST) if rival in seconds
        ]
        steps[name] = {rival: seconds[rival] / SHAPES[name].n_steps for rival in rivals}

    print(f"float32 multiply-add peak: {peak / 1e9:.0f} GFLOP/s; times in microseconds a step\n")
    table = [
        [
            name,
            *(f"{seconds * 1e6:,.1f}" for seconds in step.values()),
            f"{step['scikit-learn'] / step['tightknit']:.1f}",
            f"{fastest(step, ('tightknit', trainers.AUTOCAST))[1] / step['tightknit']:.2f}",
            f"{flops_done(SHAPES[name]) / step['tightknit'] / peak:.0%}",
        ]
        for name, step in steps.items()
    ]
    print_table(
        ["shape", *rivals, "times scikit-learn", "times the fastest in float32", "of peak"], table
    )
    if arguments.plot:
        plot(arguments.plot, steps)


if __name__ == "__main__":
    main()
