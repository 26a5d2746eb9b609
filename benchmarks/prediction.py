"""`predict` on a batch of each shape, and on one row, beside ONNX Runtime and the training peers.

    python benchmarks/prediction.py [--rounds N] [SHAPE ...]

`Classifier` and its exported model scale the columns too. The others run the bare network.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import blas_defaults  # noqa: F401

# isort: split
import jax
import numpy as np
import onnxruntime
import torch
import trainers
from harness import (
    SHAPES,
    Shape,
    best_seconds,
    describe_machine,
    fastest,
    mlp_settings,
    print_table,
)
from sklearn.neural_network import MLPClassifier
from threadpoolctl import ThreadpoolController

from tightknit import Classifier
from tightknit import sklearn as drop_in
from tightknit.runtime.threads import resolve_threads

Predict = Callable[[np.ndarray], object]
OURS = "Classifier", "drop-in"
CALLS = 2000


def with_onnx(model: Classifier, n_threads: int) -> Predict:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = n_threads
    with tempfile.TemporaryDirectory() as folder:
        model.to_onnx(path := Path(folder) / "model.onnx")
        session = onnxruntime.InferenceSession(path, options)
    name, labels = session.get_inputs()[0].name, [session.get_outputs()[0].name]
    return lambda X: session.run(labels, {name: X})


def with_torch(shape: Shape, n_threads: int, compiled: bool) -> Predict:
    network = trainers.torch_network(shape)

    def labels(X: torch.Tensor) -> torch.Tensor:
        return network(X).argmax(dim=1)

    run = torch.compile(labels, dynamic=False) if compiled else labels

    @torch.inference_mode()
    def predict(X: np.ndarray) -> object:
        torch.set_num_threads(n_threads)
        return run(torch.from_numpy(X)).numpy()

    return predict


def with_jax(shape: Shape) -> Predict:
    layers, scores = trainers.jax_network(shape)
    labels = jax.jit(lambda layers, X: scores(layers, X).argmax(axis=1))
    return lambda X: np.asarray(labels(layers, X))


def held_to(n_threads: int, predict: Predict) -> Predict:
    limit = ThreadpoolController().wrap(limits=n_threads, user_api="blas")
    return limit(predict)


def predictors(shape: Shape, n_threads: int, is_batch: bool) -> dict[str, Predict]:
    X, y = shape.data()
    model = Classifier(preset="plain", hidden=shape.widths[1:-1], epochs=1, random_state=0)
    settings = mlp_settings(shape) | {"max_iter": 1}
    theirs = MLPClassifier(**settings).fit(X, y).predict
    rivals = {
        "Classifier": model.fit(X, y).predict,
        "drop-in": drop_in.MLPClassifier(**settings).fit(X, y).predict,
        "scikit-learn": theirs,
        "scikit-learn/1": held_to(1, theirs),
        "JAX": with_jax(shape),
    }
    for threads in sorted({1, n_threads}):
        rivals[f"ONNX Runtime/{threads}"] = with_onnx(model, threads)
        rivals[f"PyTorch/{threads}"] = with_torch(shape, threads, compiled=False)
        if is_batch and trainers.CAN_COMPILE:
            rivals[f"torch.compile/{threads}"] = with_torch(shape, threads, compiled=True)
    return rivals


def timed(rivals: dict[str, Predict], X: np.ndarray, calls: int, rounds: int) -> dict[str, float]:
    def repeat(predict: Predict) -> None:
        for _ in range(calls):
            predict(X)

    runs = {name: partial(repeat, predict) for name, predict in rivals.items()}
    return {name: seconds / calls for name, seconds in best_seconds(runs, rounds).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), metavar="SHAPE")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    n_threads = resolve_threads()
    warnings.simplefilter("ignore")

    def row(name: str) -> list[str]:
        shape = SHAPES[name]
        calls = max(1, int(3e10 / shape.flops_per_step / shape.n_batches) // 3)
        rivals = predictors(shape, n_threads, is_batch=True)
        seconds = timed(rivals, shape.data()[0], min(calls, 30), arguments.rounds)
        (peer, theirs), ours = fastest(seconds, (*OURS, "ONNX Runtime")), seconds["Classifier"]
        times = [f"{1e3 * seconds[rival]:.2f}" for rival in (*OURS, "ONNX Runtime")]
        ratios = [f"{other / ours:.2f}" for other in (seconds["ONNX Runtime"], theirs)]
        return [name, *times, f"{1e3 * theirs:.2f} ({peer})", *ratios]

    print(describe_machine(n_threads), "\n\nAbout 16,000 rows, in milliseconds:\n")
    header = "shape", *OURS, "ONNX Runtime", "fastest other", "times ONNX Runtime", "times that"
    print_table(header, map(row, arguments.shapes))
    rivals = predictors(SHAPES["small"], n_threads, is_batch=False)
    seconds = timed(rivals, SHAPES["small"].data()[0][:1], CALLS, arguments.rounds)
    print("\nOne row of the small shape, in microseconds:\n")
    print_table(list(seconds), [[f"{1e6 * each:.1f}" for each in seconds.values()]])


if __name__ == "__main__":
    main()
