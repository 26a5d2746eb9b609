"""Activations and losses that users write, against PyTorch and against the built-in ones."""

import math
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from cases import assert_close, differences, smooth_table

import tightknit
from tightknit import Classifier, Network, Objective, Regressor, minimize
from tightknit.core.activations import activation_named, check_activation
from tightknit.solvers.catalogue import OPTIONS

QUICK = {"preset": "fast", "random_state": 0}


def mish(xp, s):
    return s * xp.tanh(xp.log1p(xp.exp(s)))


def gelu(xp, s):
    return s * (1 + xp.erf(s / math.sqrt(2))) / 2


def snake(xp, s):
    return s + xp.sin(s) ** 2


def cauchy(xp, z, y):
    return xp.log(1 + (z - y) ** 2)


def focal(xp, z, y):
    return -y * (1 - z) ** 2 * xp.log(z) - (1 - y) * z**2 * xp.log(1 - z)


def medley(xp, s):
    waves = xp.atan(3 * s) + xp.cos(s) * xp.tan(s / 9) + xp.asinh(s) - xp.sinh(s / 4) / xp.cosh(s)
    powers = (
        2**-s + abs(s) ** 2.5 / 9 + (s * s + 1) ** -1.5 + xp.sqrt(1 + s**2) + xp.log2(2 + s * s)
    )
    pieces = xp.where((s > 0) & (s <= 1), s**3, xp.expm1(-s * s)) + xp.clip(s, -0.5, 0.7) * (s > -1)
    return (waves + powers + pieces + xp.sigmoid(s) * xp.sign(s)) / 5


FORMULAS = mish, gelu, snake, medley, lambda xp, s: s / (1 + xp.exp(-s))


@pytest.mark.slow
@pytest.mark.parametrize("formula", FORMULAS)
def test_values_and_two_derivatives_are_pytorchs(formula):
    s = torch.linspace(-7.013, 7, 400, dtype=torch.float64, requires_grad=True)
    expected = [formula(torch, s)]
    for _ in range(2):
        expected += torch.autograd.grad(expected[-1].sum(), s, create_graph=True)
    text = check_activation("activation", formula)
    ours, x = activation_named(text), s.detach().numpy()
    found = ours.value(np, x), ours.derivative(np, x, x), ours.second_derivative(np, x, x)
    for values, theirs in zip(found, expected, strict=True):
        assert_close(values, theirs.detach().numpy(), 1e-13)
    assert check_activation("activation", text) == text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "dtype"), [("cpu", "float64"), ("cpu", "float32"), ("reference", "float64")]
)
@pytest.mark.parametrize(
    ("activation", "loss", "output"), [(medley, cauchy, snake), (gelu, focal, "sigmoid")]
)
def test_gradients_are_pytorchs(activation, loss, output, backend, dtype):
    random = np.random.default_rng(0)
    X, Y = random.normal(size=(30, 4)).astype(dtype), random.integers(2, size=(30, 2))
    net = Network([4, 7, 5, 2], activation, output)
    f, theta = Objective(net, X, Y, loss, backend=backend), 0.6 * net.init(0)
    layers = [[torch.tensor(a, requires_grad=True) for a in pair] for pair in net.unpack(theta)]
    z = torch.tensor(X, dtype=torch.float64)
    last = output if callable(output) else lambda xp, s: xp.sigmoid(s)
    for (W, b), function in zip(layers, [activation, activation, last], strict=True):
        z = function(torch, z @ W.T + b)
    (value := loss(torch, z, torch.tensor(Y)).sum() / 30).backward()
    gradient = np.concatenate([a.grad.numpy().ravel("F") for pair in layers for a in pair])
    tolerance = 1e-12 if dtype == "float64" else 2e-5
    assert f.value(theta) == pytest.approx(value.item(), rel=tolerance)
    assert_close(f.gradient(theta), gradient, tolerance)
    if dtype == "float64":
        identity = np.eye(len(theta))
        assert_close(f.hessian(theta) @ identity, differences(f.gradient, theta), 1e-6)
        assert np.linalg.eigvalsh(f.gauss_newton(theta) @ identity).min() > -1e-12
        assert pickle.loads(pickle.dumps(f)).value(theta) == f.value(theta)


def test_a_function_that_has_a_built_in_name_keeps_its_own_meaning():
    def elu(xp, s):
        return xp.where(s < 0, 2 * xp.expm1(s), s)

    net = Network([1, 1], output=elu)
    assert net.output != "elu" and net.forward([1, 0], [[-50.0]]) == pytest.approx(-2)
    assert check_activation("activation", "softplus(s)") == "softplus(s)"


@pytest.mark.parametrize("solver", OPTIONS)
def test_every_solver_takes_them(solver):
    X, y = smooth_table()
    f = Objective(net := Network([4, 8, 1], snake), X, y, cauchy)
    options = {"learning_rate": 0.05} if "batch_size" in OPTIONS[solver] else {}
    assert minimize(f, start := net.init(0), solver, seed=0, **options).value < f.value(start) / 2


@pytest.mark.parametrize("solver", ["lm", "newton"])
def test_a_rewritten_log_loss_has_the_built_in_ones_minimum(solver):
    X, y = smooth_table()
    net, loss = Network([4, 1], output="sigmoid"), "-y * log(z) - (1 - y) * log1p(-z)"
    ours, theirs = (Objective(net, X, y > 0, each, C=1) for each in (loss, "logistic"))
    assert_close(
        minimize(ours, np.zeros(5), solver).theta, minimize(theirs, np.zeros(5)).theta, 1e-5
    )
    assert ours.value(np.full(5, 1e3)) == pytest.approx(theirs.value(np.full(5, 1e3)))


def test_far_values_and_cusps_spread_no_nan():
    X = np.array([[-1e4], [-200], [0], [200]], np.float32)
    for formula in (mish, FORMULAS[-1], lambda xp, s: abs(s) ** 0.5):
        f = Objective(Network([1, 3, 1], formula), X, np.zeros(4))
        assert np.isfinite(f.gradient(f.network.init(0))).all()
    sure = Objective(Network([1, 1], output="sigmoid"), X, X > 0, focal)
    assert (
        sure.value([1, 0]) == pytest.approx(np.log(2) / 16)
        and np.isfinite(sure.gradient([1, 0])).all()
    )


@pytest.mark.slow
def test_a_loss_sees_the_targets_in_their_own_units():
    """Its minimum is where the prediction is 1.01 times the target."""
    X, y = smooth_table(600)
    Y = np.c_[5000 + 10 * y, y / 50]
    model = Regressor(loss=lambda xp, z, y: abs(z - 1.01 * y) ** 1.5, epochs=150, **QUICK).fit(X, Y)
    assert np.median(model.predict(X)[:, 0] - Y[:, 0]) == pytest.approx(50, abs=1)
    for unit in (1e-9, 1e9):
        model = Regressor(loss=lambda xp, z, y: (z - y) ** 2, **QUICK).fit(X, y * unit)
        assert model.score(X, y * unit) > 0.98


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_they_are_saved_as_text_and_exported(kind, tmp_path):
    X, y = smooth_table()
    y, loss = (y, cauchy) if kind is Regressor else (np.digitize(y, [-1, 1]), focal)
    model = kind(activation=[lambda xp, s: np.maximum(s, 0.1 * s), medley], loss=loss, **QUICK)
    assert model.fit(X, y).score(X, y) > 0.9
    model.save(tmp_path / "model"), model.to_onnx(tmp_path / "m.onnx")
    expected = (model.predict if kind is Regressor else model.predict_proba)(X)
    assert_close(
        onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"X": X})[-1], expected, 1e-4
    )
    for other in (tightknit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert other.activation[0] == "t0 = 0.1 * s; where(s < t0, t0, s)"
        assert (other.predict(X) == model.predict(X)).all()
        assert (other.fit(X, y).predict(X) == model.predict(X)).all()


def test_the_command_line_takes_their_text(run, frame):
    flags = "--activation", "maximum(s, 0.1 * s)", "--loss", "log(cosh(z - y))", "--preset", "fast"
    run("train", "data.csv", "--target", "amount", *flags)
    assert "where(s < t0, t0, s)" in run("inspect", "model.safetensors").out


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda xp, s: xp.gamma(s), "uses gamma, which is not among"),
        (lambda xp, s: np.floor(s), "uses floor"),
        (lambda xp, s: s if s > 0 else 0, "uses `if`"),
        (lambda xp, s: math.exp(s), "a function of `math`"),
        (lambda xp, s: s % 2, "uses %"),
        (lambda xp, s: s - s.mean(), r"uses \.mean"),
        (lambda xp, s: s * np.ones(3), "type ndarray"),
        (lambda s: s, r"f\(xp, s\)"),
        (np.tanh, r"f\(xp, s\)"),
        (lambda xp, s: None, "type NoneType"),
        (lambda xp, s: 1.0, "does not depend on s"),
        (lambda xp, s: xp.log(s), "gives -inf at s = 0"),
        ("s + open('made', 'w')", "uses open"),
        ("import os; s", "uses 'import os'"),
        ("s.__class__", "uses 's.__class__'"),
        ("s +", "not a formula"),
        pytest.param("s" + " + s" * 50_000, "limit of 2,000 operations", id="long"),
    ],
)
def test_what_cannot_be_traced_is_named(formula, message):
    with pytest.raises(ValueError, match=message):
        Network([1, 2, 1], formula)


def test_a_term_that_is_used_again_is_written_once():
    def nested(xp, s):
        for _ in range(300):
            s = xp.sin(s) * s + s / 9
        return s

    assert len(Network([1, 2, 1], nested).activation[0]) < 15_000


def far_targets(spread):
    X = np.random.default_rng(0).normal(size=(600, 3))
    return X, 200 + spread * X[:, 0]


@pytest.mark.parametrize("loss", ["log(cosh(z - y))", "log(exp(z - y) + exp(y - z))"])
def test_the_log_of_exponentials_does_not_overflow(loss):
    X, y = far_targets(100)
    assert Regressor(preset="fast", loss=loss, random_state=0).fit(X, y).score(X, y) > 0.99


def test_a_loss_that_overflows_is_named():
    with pytest.raises(ValueError, match=r"loss='exp.* its 'exp' overflows .* in float32"):
        Regressor(preset="fast", loss="exp(abs(z - y))", random_state=0).fit(*far_targets(100))
