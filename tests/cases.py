"""Small problems that many tests share."""

from pathlib import Path

import numpy as np
import pytest

from tightknit import Network, Objective
from tightknit.core.activations import OUTPUTS
from tightknit.core.architecture import Architecture, Embeddings
from tightknit.core.data import DataSet
from tightknit.core.losses import LOSSES, CrossEntropy, Logistic, Squared
from tightknit.kernels.targets import TARGETS, current_target

PENGUINS = Path(__file__).parent.parent / "examples" / "penguins.csv"

# Compiling for other CPUs takes most of these tests' time.
EVERY_TARGET = [
    pytest.param(name, marks=[] if name == current_target().name else [pytest.mark.slow])
    for name in TARGETS
]

# Every loss with every output function that it allows.
HEADS = [
    (loss, output)
    for loss, kind in LOSSES.items()
    for output in ([kind.output] if kind.output else OUTPUTS)
]


def targets_for(loss, shape, generator):
    match LOSSES[loss].targets:
        case "signs":
            return generator.choice([-1.0, 1.0], shape)
        case "classes":
            return generator.integers(shape[1], size=shape[0])
        case "counts":
            return generator.poisson(2, shape) + 0.5 * (loss == "gamma")
    return generator.normal(size=shape)


def problem(
    widths=(4, 5, 3, 2),
    activation="tanh",
    loss="squared",
    output=None,
    *,
    n_rows=11,
    dtype=np.float64,
    bias=True,
    weighted=False,
    **options,
):
    """An objective, and a theta with no zeros in it. The same arguments give the same numbers."""
    generator = np.random.default_rng(0)
    network = Network(widths, activation, output or LOSSES[loss].output or "identity", bias)
    X = generator.normal(size=(n_rows, widths[0])).astype(dtype)
    Y = targets_for(loss, (n_rows, widths[-1]), generator)
    weights = generator.uniform(0.1, 3, n_rows) if weighted else None
    theta = 0.5 * network.init(1) + 0.02 * generator.normal(size=network.n_parameters)
    return Objective(network, X, Y, loss, sample_weight=weights, **options), theta


def differences(function, theta, step=1e-6):
    """Central differences: a row for each entry of theta."""
    moves = step * np.eye(len(theta))
    return np.array([(function(theta + h) - function(theta - h)) / (2 * step) for h in moves])


def assert_close(actual, expected, tolerance):
    """Within a tolerance that is relative to the largest entry."""
    scale = max(np.abs(expected).max(), 1e-30)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def without_intervals(scores):
    return {name: value for name, value in scores.items() if not name.endswith(("_low", "_high"))}


def smooth_table(n_rows=300, seed=0):
    X = np.random.default_rng(seed).normal(size=(n_rows, 4))
    return X, 2 * X[:, 0] + X[:, 1] * X[:, 2]


CURVES = {"n_curves": 3, "curve_width": 2, "n_knots": 5}
LEVELS = {"n_categories": 2, "n_levels": 7}
PARTS = {
    "curves": {"embeddings": Embeddings(**CURVES)},
    "levels": {"embeddings": Embeddings(**LEVELS)},
    "scale": {"scaled": True},
    "mix": {"mixed": True},
    "smoothed logistic": {"loss": Logistic((0.2,))},
    "smoothed cross-entropy": {"loss": CrossEntropy((0.2,))},
    "all": {"embeddings": Embeddings(**CURVES, **LEVELS), "scaled": True, "mixed": True},
}


def recipe_case(name, dtype=np.float64, n_rows=9, n_direct=2):
    parts = dict(PARTS[name])
    loss, embeddings = parts.pop("loss", Squared()), parts.get("embeddings", Embeddings())
    widths = n_direct + embeddings.width, 5, 4, 3
    architecture = Architecture(widths, ("silu", "relu"), loss.output or "tanh", **parts)
    generator = np.random.default_rng(0)
    columns = [
        generator.normal(size=(n_rows, n_direct)),
        generator.uniform(-1, 5, (n_rows, embeddings.n_curves)).clip(0, 4),
        generator.integers(7, size=(n_rows, embeddings.n_categories)),
    ]
    targets = generator.choice([-1, 1], (n_rows, 3))
    if loss.targets == "classes":
        targets = generator.integers(3, size=(n_rows, 1))
    data = DataSet(np.hstack(columns).astype(dtype), targets.astype(dtype))
    theta = 0.5 * generator.normal(size=architecture.n_parameters)
    return (architecture, loss, np.dtype(dtype)), data, theta


def weights_of(estimator):
    """A row for each member."""
    return np.array([member.theta for member in estimator._model.members])


# A linear model at its optimum: quick, and exact about what a column was read as.
LINEAR = {"preset": "plain", "hidden": (), "solver": "lbfgs", "C": 1e4, "n_jobs": 1}
LINEAR |= {"validation_fraction": 0, "random_state": 0}
LINEAR_FLAGS = ["--preset", "plain", "--hidden", "none", "--solver", "lbfgs", "-C", "1e4"]
