"""Seconds of training until a 784-256-128-10 network gets 88% of Fashion-MNIST's test images right.

    python benchmarks/fashion.py [--folder FOLDER] [--seeds N]

Debian's package `dataset-fashion-mnist` has the data (Xiao, Rasul and Vollgraf, 2017). Everyone
trains ReLU layers by Adam, at a rate of 0.001 on batches of 256, and is tested after each epoch.
Testing and compiling are off the clock.
"""

import argparse
import gzip
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import blas_defaults  # noqa: F401

# isort: split
import numpy as np
import torch
import trainers
from harness import Shape, describe_machine, mlp_settings, print_table
from sklearn.neural_network import MLPClassifier

from tightknit import sklearn as drop_in
from tightknit.runtime.threads import resolve_threads

SHAPE = Shape((784, 256, 128, 10), 256, 1)
GOAL, MOST_EPOCHS = 0.88, 30
Epochs = Iterator[Callable[[np.ndarray], np.ndarray]]  # trains an epoch, and gives `predict`


def read(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 784) / np.float32(255), labels[8:].astype(np.int64)


def mlp_epochs(kind: type, X: np.ndarray, y: np.ndarray, seed: int) -> Epochs:
    mlp = kind(**mlp_settings(SHAPE) | {"random_state": np.random.RandomState(seed), "alpha": 0})
    while True:
        yield mlp.partial_fit(X, y, classes=np.arange(10)).predict


def torch_epochs(compiled: bool, X: np.ndarray, y: np.ndarray, seed: int) -> Epochs:
    torch.manual_seed(seed)
    network = trainers.torch_network(SHAPE)
    for _ in trainers.torch_epochs(network, X, y, SHAPE.batch_size, compiled):
        yield lambda images: network(torch.from_numpy(images)).argmax(dim=1).numpy()


def seconds_to_goal(epochs: Epochs, X: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """And the number of epochs. Both are infinite if the goal is never reached."""
    seconds, start = 0.0, time.perf_counter()
    for count, predict in enumerate(islice(epochs, MOST_EPOCHS), 1):
        seconds += time.perf_counter() - start
        if np.mean(predict(X) == y) >= GOAL:
            return seconds, count
        time.sleep(0.15)  # threads stop spinning
        start = time.perf_counter()
    return np.inf, np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    (X, y), test = read(arguments.folder, "train"), read(arguments.folder, "t10k")
    whole = len(X) // SHAPE.batch_size * SHAPE.batch_size  # the compiled peers need one shape
    X, y = X[:whole], y[:whole]
    epoch = trainers.jax_epoch(SHAPE)

    def jax_epochs(X: np.ndarray, y: np.ndarray, seed: int) -> Epochs:
        scores = trainers.jax_network(SHAPE)[1]
        for layers in trainers.jax_epochs(epoch, SHAPE, X, y, seed):
            yield lambda images, layers=layers: np.argmax(scores(layers, images), axis=1)

    rivals = {
        "tightknit": partial(mlp_epochs, drop_in.MLPClassifier),
        "scikit-learn": partial(mlp_epochs, MLPClassifier),
        "PyTorch": partial(torch_epochs, False),
        **({"torch.compile": partial(torch_epochs, True)} if trainers.CAN_COMPILE else {}),
        "JAX": jax_epochs,
    }
    for epochs in rivals.values():
        next(epochs(X, y, 0))
    results = np.array(
        [
            [seconds_to_goal(epochs(X, y, seed), *test) for epochs in rivals.values()]
            for seed in range(arguments.seeds)
        ]
    )
    print(describe_machine(resolve_threads()), f"\nMedians of {arguments.seeds} seeds:\n")
    medians = zip(rivals, np.median(results, axis=0), strict=True)
    rows = [[name, f"{seconds:.1f}", f"{count:g}"] for name, (seconds, count) in medians]
    print_table(["", "seconds", "epochs"], rows)


if __name__ == "__main__":
    main()
