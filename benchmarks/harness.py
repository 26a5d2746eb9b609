"""What the speed benchmarks share: the shapes, the timing and the tables."""

import math
import os
import platform
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Shape:
    widths: tuple[int, ...]
    batch_size: int
    epochs: int
    activation: str = "relu"
    precision: str = "float32"
    rough_rows: int = 16_000

    @property
    def n_batches(self) -> int:
        return max(1, self.rough_rows // self.batch_size)

    @property
    def n_steps(self) -> int:
        return self.n_batches * self.epochs

    @property
    def flops_per_step(self) -> int:
        """Six a weight a row, less the first layer's input gradient, which nobody needs."""
        weights = [inputs * outputs for inputs, outputs in pairwise(self.widths)]
        return self.batch_size * (6 * sum(weights) - 2 * weights[0])

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Classes that can be learned. On noise, more of ReLU's units switch off for good."""
        generator = np.random.default_rng(0)
        X = generator.normal(size=(self.n_batches * self.batch_size, self.widths[0]))
        y = np.argmax(X @ generator.normal(size=(self.widths[0], self.widths[-1])), axis=1)
        y[: self.widths[-1]] = range(self.widths[-1])  # so that a few rows have every class
        return X.astype(self.precision), y


SHAPES = {
    "tiny": Shape((8, 32, 32, 2), 32, 10),
    "small": Shape((16, 100, 26), 200, 30),
    "medium": Shape((54, 256, 256, 256, 7), 256, 6),
    "wide": Shape((784, 512, 256, 10), 256, 4),
}


def mlp_settings(shape: Shape) -> dict[str, object]:
    return {
        "hidden_layer_sizes": shape.widths[1:-1],
        "activation": shape.activation.replace("sigmoid", "logistic"),
        "batch_size": shape.batch_size,
        "max_iter": shape.epochs,
        "n_iter_no_change": shape.epochs,
        "random_state": 0,
    }


def use_cores(count: int | None) -> int:
    """Holds the whole process to that many cores. Call it before importing the peers."""
    if count and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    from tightknit.runtime.threads import resolve_threads

    return resolve_threads(count)


def best_seconds(
    rivals: dict[str, Callable[[], object]], rounds: int, out_of_the_race: float = math.inf
) -> dict[str, float]:
    """Each rival's best time. "PyTorch/1 thread" and "PyTorch/all" both count as "PyTorch".

    A peer that takes `out_of_the_race` times as long as the fastest peer is timed only once.
    """
    best: dict[str, float] = {}
    seconds: dict[str, float] = {}
    for round_number in range(rounds + 1):
        for name, run in rivals.items():
            rival = name.partition("/")[0]
            if round_number > 1 and seconds[name] > (1.5 if round_number > 2 else 2) * best[rival]:
                continue  # plainly not this rival's best setting
            is_peer = round_number > 1 and rival != "tightknit"
            if is_peer and seconds[name] > out_of_the_race * fastest(best)[1]:
                continue
            time.sleep(0.15)  # the last rival's threads stop spinning
            start = time.perf_counter()
            run()
            elapsed = time.perf_counter() - start
            if round_number:  # round 0 compiles and warms up
                seconds[name] = min(elapsed, seconds.get(name, elapsed))
                best[rival] = min(elapsed, best.get(rival, elapsed))
    return best


def epoch_seconds(model: Any) -> float:
    """The best one, with its validation pass."""
    return float(np.diff([epoch["seconds"] for epoch in model.history_]).min())


def describe_machine(n_threads: int) -> str:
    from threadpoolctl import threadpool_info

    from tightknit.kernels.targets import cpu_features, current_target

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    blas = {
        f"{pool['internal_api']} {pool.get('architecture', '')}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    return (
        f"{names[0] if names else platform.processor()} ({cpu_features()[1]}), {n_threads} "
        f"thread(s); our target: {current_target().name}; BLAS kernel: {', '.join(sorted(blas))}"
    )


def fastest(seconds: dict[str, float], but: Sequence[str] = ("tightknit",)) -> tuple[str, float]:
    return min((pair for pair in seconds.items() if pair[0] not in but), key=lambda pair: pair[1])


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
