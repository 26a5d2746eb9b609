"""The same training run in each library. Each function returns a call that is ready to be timed."""

import shutil
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice, pairwise

import jax
import jax.numpy as jnp
import numpy as np
import torch
from harness import Shape, mlp_settings
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from tightknit import Network
from tightknit import sklearn as drop_in
from tightknit.kernels.targets import current_target, has_bfloat16

Run = Callable[[], object]
PEERS = "scikit-learn", "PyTorch", "torch.compile", "JAX"
AUTOCAST = "PyTorch in bfloat16"
CAN_COMPILE = bool(shutil.which("c++"))
torch._dynamo.config.recompile_limit = 1000  # one function is compiled for every shape
warnings.simplefilter("ignore", ConvergenceWarning)


def for_steps(shape: Shape, n_threads: int) -> dict[str, Run]:
    """Peers run at each of their settings that may be the best."""
    rivals = {"tightknit": ours(shape), "JAX": with_jax(shape)}
    is_small = shape.flops_per_step < 1e8  # or else one thread, and float64, are plainly slower
    for threads in sorted({1, n_threads} if is_small else {n_threads}):
        rivals[f"PyTorch/{threads}"] = with_torch(shape, threads)
        if CAN_COMPILE:
            rivals[f"torch.compile/{threads}"] = with_torch(shape, threads, compiled=True)
        for dtype in sorted({shape.precision, "float64" if is_small else shape.precision}):
            rivals[f"scikit-learn/{dtype}, {threads}"] = with_sklearn(shape, dtype, threads)
    return rivals


def in_bfloat16(shape: Shape, n_threads: int) -> dict[str, Run]:
    """None on a CPU that lacks the instructions, where PyTorch's is far slower than its float32."""
    if not has_bfloat16(current_target()):
        return {}
    ways = [False, True] if CAN_COMPILE else [False]
    return {f"{AUTOCAST}/{way}": with_torch(shape, n_threads, way, rounds=True) for way in ways}


def ours(shape: Shape) -> Run:
    X, y = shape.data()
    return lambda: drop_in.MLPClassifier(**mlp_settings(shape)).fit(X, y)


def with_sklearn(shape: Shape, dtype: str, n_threads: int) -> Run:
    X, y = shape.data()
    X = X.astype(dtype)

    def run() -> object:
        with threadpool_limits(n_threads):
            return MLPClassifier(**mlp_settings(shape)).fit(X, y)

    return run


def torch_network(shape: Shape) -> torch.nn.Module:
    activation = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh, "sigmoid": torch.nn.Sigmoid}
    layers: list[torch.nn.Module] = []
    for inputs, outputs in pairwise(shape.widths):
        layers += [torch.nn.Linear(inputs, outputs), activation[shape.activation]()]
    return torch.nn.Sequential(*layers[:-1]).to(getattr(torch, shape.precision))


def _torch_loss(network: torch.nn.Module, X: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(network(X), y)


def torch_epochs(
    network: torch.nn.Module,
    X: np.ndarray,
    y: np.ndarray,
    batch_size: int,
    compiled: bool,
    rounds: bool = False,
) -> Iterator[None]:
    features, labels = torch.from_numpy(X), torch.from_numpy(y)
    loss = torch.autocast("cpu", torch.bfloat16)(_torch_loss) if rounds else _torch_loss
    loss = torch.compile(loss, dynamic=False) if compiled else loss
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    while True:
        torch.set_flush_denormal(True)
        for rows in torch.randperm(len(X)).split(batch_size):
            optimiser.zero_grad()
            loss(network, features.index_select(0, rows), labels.index_select(0, rows)).backward()
            optimiser.step()
        torch.set_flush_denormal(False)
        yield


def with_torch(shape: Shape, n_threads: int, compiled: bool = False, rounds: bool = False) -> Run:
    """With `rounds`, its products are in bfloat16, under `autocast`."""
    data, network = shape.data(), torch_network(shape)

    def run() -> object:
        torch.set_num_threads(n_threads)
        for layer in network[::2]:
            layer.reset_parameters()
        epochs = torch_epochs(network, *data, shape.batch_size, compiled, rounds)
        return list(islice(epochs, shape.epochs))

    return run


def jax_network(shape: Shape, seed: int = 0) -> tuple[list, Callable]:
    jax.config.update("jax_enable_x64", shape.precision == "float64")
    network = Network(shape.widths)
    start = [
        (jnp.asarray(W.T, shape.precision), jnp.asarray(b, shape.precision))
        for W, b in network.unpack(network.init(seed))
    ]

    def scores(layers: list, z: jax.Array) -> jax.Array:
        for W, b in layers[:-1]:
            z = getattr(jax.nn, shape.activation)(z @ W + b)
        return z @ layers[-1][0] + layers[-1][1]

    return start, scores


def jax_epoch(shape: Shape) -> Callable:
    scores, tree = jax_network(shape)[1], jax.tree.map

    def loss(layers: list, features: jax.Array, labels: jax.Array) -> jax.Array:
        logs = jax.nn.log_softmax(scores(layers, features))
        return -jnp.take_along_axis(logs, labels[:, None], axis=1).mean()

    @jax.jit
    def epoch(state: tuple, batches: jax.Array, X: jax.Array, y: jax.Array) -> tuple:
        def step(state: tuple, rows: jax.Array) -> tuple:
            layers, means, squares, t = state
            g = jax.grad(loss)(layers, X[rows], y[rows])
            means = tree(lambda m, g: 0.9 * m + 0.1 * g, means, g)
            squares = tree(lambda v, g: 0.999 * v + 0.001 * g * g, squares, g)
            rate = 1e-3 * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
            layers = tree(lambda p, m, v: p - rate * m / (v**0.5 + 1e-8), layers, means, squares)
            return (layers, means, squares, t + 1), None

        return jax.lax.scan(step, state, batches)[0]

    return epoch


def jax_epochs(epoch: Callable, shape: Shape, X: np.ndarray, y: np.ndarray, seed: int) -> Iterator:
    """The layers after each epoch."""
    start, generator = jax_network(shape, seed)[0], np.random.default_rng(seed)
    zeros, data = jax.tree.map(jnp.zeros_like, start), (jnp.asarray(X), jnp.asarray(y))
    state = start, zeros, zeros, jnp.ones((), shape.precision)
    while True:
        state = epoch(state, generator.permutation(len(X)).reshape(-1, shape.batch_size), *data)
        yield jax.block_until_ready(state[0])


def with_jax(shape: Shape) -> Run:
    epoch, data = jax_epoch(shape), tuple(map(jnp.asarray, shape.data()))
    return lambda: deque(islice(jax_epochs(epoch, shape, *data, 0), shape.epochs), 1)
