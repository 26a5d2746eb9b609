"""How time grows or shrinks with threads, rival fits, rows and sparse columns.

python benchmarks/scaling.py [--rounds N] [PART ...]
"""

import argparse
import os
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from unittest import mock

import numpy as np
from harness import (
    SHAPES,
    Shape,
    best_seconds,
    describe_machine,
    epoch_seconds,
    mlp_settings,
    print_table,
)
from scipy import sparse

from tightknit import Classifier
from tightknit.encoding.block import EncoderConfig
from tightknit.encoding.encoder import Encoder
from tightknit.runtime.threads import resolve_threads
from tightknit.sklearn import MLPClassifier
from tightknit.tables.arrays import numeric_table

warnings.simplefilter("ignore")
data_of = cache(Shape.data)


def fit(name: str, n_threads: int | None = None) -> None:
    if n_threads:
        with mock.patch.dict(os.environ, OMP_NUM_THREADS=str(n_threads)):
            return fit(name)
    MLPClassifier(**mlp_settings(SHAPES[name])).fit(*data_of(SHAPES[name]))
    return None


def two_separate_fits(name: str) -> None:
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"), ThreadPoolExecutor(2) as callers:
        list(callers.map(fit, [name] * 2))


def threads(rounds: int) -> None:
    """The limit for two threads is what two separate fits of one thread each gain."""
    counts = sorted({1, 2, resolve_threads()})

    def row(name: str) -> list[str]:
        runs = {str(n): partial(fit, name, n) for n in counts}
        seconds = best_seconds(runs | {"separate": partial(two_separate_fits, name)}, 2 * rounds)
        gains = [seconds["1"] / seconds[str(n)] for n in counts[1:]]
        return [name, *(f"{gain:.2f}" for gain in (*gains, 2 * seconds["1"] / seconds["separate"]))]

    header = ["shape", *(f"{n} threads, times one" for n in counts[1:]), "the limit for two"]
    print_table(header, map(row, SHAPES))


def rivals(rounds: int) -> None:
    """Each of the four fits takes every core."""
    with ThreadPoolExecutor(4) as callers, ProcessPoolExecutor(4, get_context("spawn")) as others:

        def row(name: str) -> list[str]:
            ways = {"in a row": map, "threads": callers.map, "processes": others.map}
            runs = {
                way: lambda each=each: list(each(fit, [name] * 4)) for way, each in ways.items()
            }
            in_a_row, *at_once = best_seconds(runs, max(2, rounds // 2)).values()
            return [name, *(f"{seconds / in_a_row:.2f}" for seconds in at_once)]

        header = "shape", "four fits in threads, over four in a row", "in processes"
        print_table(header, map(row, SHAPES))


def rows(rounds: int) -> None:
    X, y = Shape((30, 5), 1, 1, rough_rows=2_000_000).data()
    style, dtype = EncoderConfig(1.5, 64), np.dtype(np.float32)

    def encode(n_rows: int) -> None:
        table = numeric_table(X[:n_rows])
        Encoder.fit(table, style).transform(table, dtype)

    counts = len(X) // 10, len(X)
    model = Classifier(n_members=1, hidden=(64, 64), batch_size=256, epochs=rounds, random_state=0)
    epochs = [epoch_seconds(model.fit(X[:n], y[:n])) for n in counts]
    encoding = list(best_seconds({str(n): partial(encode, n) for n in counts}, 2).values())
    parts = {"an epoch": epochs, "the encoder": encoding}
    table = [[name, f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}"] for name, (a, b) in parts.items()]
    print_table(["seconds", *(f"{n:,} rows" for n in counts), "ratio"], table)


def sparse_rows(n_columns: int, n_values: int, n_rows: int = 100_000) -> tuple:
    """Values at random places. The first of a row gives its class away."""
    generator = np.random.default_rng(0)
    y, columns = np.arange(n_rows) % 2, generator.integers(2, n_columns, (n_rows, n_values), "i4")
    columns[:, 0] = y
    starts = np.arange(n_rows + 1, dtype=np.int32) * n_values
    X = sparse.csr_array(
        (np.ones(columns.size, "f4"), columns.ravel(), starts), (n_rows, n_columns)
    )
    X.sum_duplicates()
    return X, y


def columns(rounds: int) -> None:
    """A long epoch, of small batches, since each epoch also copies the weights once."""
    settings = {"n_members": 1, "hidden": (64, 64), "batch_size": 256, "validation_fraction": 0}

    def row(n_columns: int, n_values: int) -> list[str]:
        X, y = sparse_rows(n_columns, n_values)
        model = Classifier(epochs=rounds, random_state=0, **settings).fit(X, y)
        step = epoch_seconds(model) / np.ceil(len(y) / 256)
        return [f"{n_columns:,}", str(n_values), f"{1e3 * step:.2f}"]

    cases = (100_000, 50), (1_000_000, 50), (4_000_000, 50), (1_000_000, 200)
    print_table(["columns", "values a row", "ms a step"], (row(*case) for case in cases))


PARTS = {part.__name__: part for part in (threads, rivals, rows, columns)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(describe_machine(resolve_threads()))
    for name in arguments.parts:
        print()
        PARTS[name](arguments.rounds)


if __name__ == "__main__":
    main()
