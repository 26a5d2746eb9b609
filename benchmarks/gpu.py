"""The time of one Adam step on a GPU, beside the CPU engine and an eager PyTorch loop on that GPU.

    python benchmarks/gpu.py [--device cuda:N] [--rounds N] [SHAPE ...]

Each rival starts from rows in the host's memory, and ends with its weights there.
`--device cpu` runs the GPU's code on PyTorch's CPU tensors, which only checks this script.
"""

import argparse
from collections.abc import Callable
from itertools import pairwise

import blas_defaults  # noqa: F401
import torch
from harness import SHAPES, Shape, best_seconds, describe_machine, print_table, use_cores

from tightknit import Network, Objective, minimize
from tightknit.backends.gpu import card

LARGER = {
    "large": Shape((784, 2048, 2048, 10), 1024, 4),
    "huge": Shape((1024, 4096, 4096, 4096, 100), 4096, 4),
}


def ours(shape: Shape, device: str) -> Callable[[], object]:
    data, network = shape.data(), Network(shape.widths, output="softmax")
    start = network.init(0)

    def run() -> object:
        f = Objective(network, *data, loss="cross_entropy", device=device)
        return minimize(f, start, "adam", max_iter=shape.epochs, batch_size=shape.batch_size)

    return run


def eager(shape: Shape, device: torch.device) -> Callable[[], object]:
    data = shape.data()

    def run() -> object:
        X, y = (torch.from_numpy(array).to(device) for array in data)
        layers: list[torch.nn.Module] = []
        for inputs, outputs in pairwise(shape.widths):
            layers += [torch.nn.Linear(inputs, outputs, device=device), torch.nn.ReLU()]
        network = torch.nn.Sequential(*layers[:-1])
        optimiser = torch.optim.Adam(network.parameters(), fused=True)
        for _ in range(shape.epochs):
            for rows in torch.randperm(len(X), device=device).split(shape.batch_size):
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(network(X[rows]), y[rows]).backward()
                optimiser.step()
        return network.cpu()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.device == "cpu":
        card.find_card = lambda name: torch.device("cpu")
    name = "cuda" if arguments.device == "cpu" else arguments.device
    device, shapes = card.find_card(name), SHAPES | LARGER

    def row(shape_name: str) -> list[str]:
        shape = shapes[shape_name]
        rivals = {
            "tightknit": ours(shape, name),
            "engine": ours(shape, "cpu"),
            "eager": eager(shape, device),
        }
        seconds = best_seconds(rivals, arguments.rounds)
        times = [f"{own / shape.n_steps * 1e6:,.0f}" for own in seconds.values()]
        ratios = [f"{seconds[rival] / seconds['tightknit']:.2f}" for rival in ("engine", "eager")]
        return [shape_name, *times, *ratios]

    print(describe_machine(use_cores(None)))
    print(f"PyTorch {torch.__version__} on {device}; microseconds a step\n")
    header = "shape", "GPU", "CPU engine", "eager PyTorch", "times the engine", "times eager"
    print_table(header, map(row, arguments.shapes or shapes))


if __name__ == "__main__":
    main()
