"""The built-in activations against PyTorch's, and on extreme inputs."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import tightknit
from tightknit import Network, Objective, Regressor
from tightknit.core.activations import ACTIVATIONS

TWINS = {
    "identity": torch.clone,
    "relu": functional.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": functional.silu,
    "exp": torch.exp,
    "gelu": functional.gelu,
    "elu": functional.elu,
    "leaky_relu": functional.leaky_relu,
    "softplus": functional.softplus,
}
POINTS = np.r_[np.linspace(-19, 19, 1000), 0, 1e-9, -1e-9].astype(np.float32)
each_activation = pytest.mark.parametrize("name", ACTIVATIONS)
precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def pytorchs(name, points):
    """The values and two derivatives, in float64."""
    s = torch.tensor(points, dtype=torch.float64, requires_grad=True)
    found = [TWINS[name](s)]
    for _ in range(2):  # Adding 0 * s keeps a constant derivative in the graph.
        found += torch.autograd.grad((found[-1] + 0 * s * s).sum(), s, create_graph=True)
    return [values.detach().numpy() for values in found]


def ours(name, s):
    z = (activation := ACTIVATIONS[name]).value(np, s)
    return z, activation.derivative(np, s, z), activation.second_derivative(np, s, z)


def compiled(name, s):
    """The kernels' values, from a hidden unit whose weights are 1."""
    return Network([1, 1, 1], name, bias=False).forward([1, 1], s[:, None])[:, 0]


@precisions
@each_activation
def test_values_and_two_derivatives_are_pytorchs(name, dtype):
    s, expected, tolerance = POINTS.astype(dtype), pytorchs(name, POINTS), 20 * np.finfo(dtype).eps
    for found, theirs in zip(
        [*ours(name, s), compiled(name, s)], [*expected, expected[0]], strict=True
    ):
        assert found.dtype == dtype
        assert_allclose(found, theirs, tolerance, tolerance)


@each_activation
def test_the_bounds_on_its_slope_hold(name):
    """Monotone constraints rely on them."""
    slopes, (least, most) = pytorchs(name, POINTS)[1], ACTIVATIONS[name].slopes
    assert least <= slopes.min() and slopes.max() <= most


@precisions
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", sorted({*ACTIVATIONS} - {"exp"}))
def test_extreme_inputs_give_the_limits(name, dtype):
    sizes = np.array([1e3, 1e10, 1e30, np.finfo(dtype).max], dtype)
    s = np.r_[-sizes, sizes]
    expected = TWINS[name](torch.tensor(np.clip(s, -1e30, 1e30), dtype=torch.float64)).numpy()
    is_compared = np.abs(s) <= 1e30  # PyTorch's GELU overflows before the largest number.
    for found in (ours(name, s)[0], compiled(name, s)):
        assert np.isfinite(found).all()
        assert_allclose(found[is_compared], expected[is_compared], 1e-6)
    assert np.isfinite(ours(name, s)).all()
    assert np.isnan(ours(name, np.array([np.nan], dtype))[0])
    far = np.array([[-1e6], [1e6]], dtype)
    f, theta = Objective(Network([1, 1, 1], name, bias=False), far, [0, 0]), np.ones(2)
    assert np.isfinite([f.gradient(theta), f.hessian(theta) @ theta]).all()


@pytest.mark.parametrize("name", ["gelu", "elu", "softplus"])
def test_small_values_keep_their_digits(name):
    s = np.array([-8.0, -5.0, -1e-12, 1e-12])
    exact = {
        "gelu": s * torch.special.erfc(torch.tensor(-s / 2**0.5)).numpy() / 2,
        "elu": np.where(s < 0, np.expm1(s), s),
        "softplus": np.logaddexp(0, s),
    }[name]
    assert_allclose([ours(name, s)[0], compiled(name, s)], [exact, exact], 1e-13)


def test_a_model_learns_under_them_and_is_stored(tmp_path):
    X = np.random.default_rng(0).normal(size=(400, 2))
    y, names = np.abs(X[:, 0] * X[:, 1]), ("gelu", "elu", "leaky_relu")
    layers = {"hidden": (32,) * 3, "activation": names, "output": "softplus"}
    model = Regressor(preset="fast", n_members=1, random_state=0, **layers).fit(X, y)
    assert model.score(X, y) > 0.9
    model.save(tmp_path / "model")
    assert (tightknit.load(tmp_path / "model").predict(X) == model.predict(X)).all()
