"""The same training run in each library. Each function returns a call that is ready to be timed."""

import warnings
from collections.abc import Callable
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import torch
from harness import Shape
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from tightknit import Network, Objective
from tightknit.solvers.catalogue import make_solver
from tightknit.solvers.driver import Driver

Run = Callable[[], object]
warnings.simplefilter("ignore", ConvergenceWarning)


def for_steps(shape: Shape, n_threads: int) -> dict[str, Run]:
    """Peers run at each of their settings that may be the best."""
    rivals = {"tightknit": ours(shape, n_threads), "JAX": with_jax(shape)}
    for threads in sorted({1, n_threads}):
        rivals[f"PyTorch/{threads}"] = with_torch(shape, threads)
        for dtype in sorted({shape.precision, "float64"}):
            rivals[f"scikit-learn/{dtype}, {threads}"] = with_sklearn(shape, dtype, threads)
    return rivals


def ours(shape: Shape, n_threads: int) -> Run:
    network = Network(shape.widths, shape.activation, "softmax")
    objective = Objective(network, *shape.data(), "cross_entropy", n_jobs=n_threads)
    theta = network.init(0)
    solver = make_solver("adam", shape.epochs, 0, {"batch_size": shape.batch_size})
    # Not `minimize`, which adds two passes over all the rows that no peer makes.
    problem = objective._problem
    return lambda: Driver(shape.epochs).drive(solver.start(problem, theta), problem)


def mlp_settings(shape: Shape) -> dict[str, object]:
    return {
        "hidden_layer_sizes": shape.widths[1:-1],
        "activation": shape.activation.replace("sigmoid", "logistic"),
        "batch_size": shape.batch_size,
        "max_iter": shape.epochs,
        "n_iter_no_change": shape.epochs,
        "random_state": 0,
    }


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


def with_torch(shape: Shape, n_threads: int, compiled: bool = False) -> Run:
    X, y = map(torch.from_numpy, shape.data())
    network = torch_network(shape)

    def loss_of(features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(network(features), labels)

    loss = torch.compile(loss_of, dynamic=False) if compiled else loss_of

    def run() -> None:
        torch.set_num_threads(n_threads)
        torch.set_flush_denormal(True)
        for layer in network[::2]:
            layer.reset_parameters()
        optimiser = torch.optim.Adam(network.parameters(), fused=True)
        for _ in range(shape.epochs):
            for rows in torch.randperm(len(X)).split(shape.batch_size):
                optimiser.zero_grad()
                loss(X.index_select(0, rows), y.index_select(0, rows)).backward()
                optimiser.step()
        torch.set_flush_denormal(False)

    return run


def jax_network(shape: Shape) -> tuple[list, Callable]:
    jax.config.update("jax_enable_x64", shape.precision == "float64")
    network = Network(shape.widths)
    start = [
        (jnp.asarray(W.T, shape.precision), jnp.asarray(b, shape.precision))
        for W, b in network.unpack(network.init(0))
    ]

    def scores(layers: list, z: jax.Array) -> jax.Array:
        for W, b in layers[:-1]:
            z = getattr(jax.nn, shape.activation)(z @ W + b)
        return z @ layers[-1][0] + layers[-1][1]

    return start, scores


def with_jax(shape: Shape) -> Run:
    start, scores = jax_network(shape)
    X, y = map(jnp.asarray, shape.data())
    tree = jax.tree.map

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

    def run() -> object:
        generator, zeros = np.random.default_rng(0), tree(jnp.zeros_like, start)
        state = start, zeros, zeros, jnp.ones((), shape.precision)
        for _ in range(shape.epochs):
            state = epoch(state, generator.permutation(len(X)).reshape(-1, shape.batch_size), X, y)
        return jax.block_until_ready(state)

    return run
