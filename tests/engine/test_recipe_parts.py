"""Curves, category embeddings, input scales, mixes and label smoothing."""

import numpy as np
import pytest
from cases import assert_close, differences

from tightknit.backends.cpu import engine
from tightknit.backends.reference import Reference
from tightknit.core.architecture import Architecture
from tightknit.core.data import DataSet
from tightknit.core.embeddings import Embeddings
from tightknit.core.losses import Loss
from tightknit.core.problem import Problem
from tightknit.core.updates import AdamW
from tightknit.kernels.targets import TARGETS
from tightknit.models.parameters import step_factors
from tightknit.solvers.minibatch import MiniBatch

CURVES = {"n_curves": 3, "curve_width": 2, "n_knots": 5}
LEVELS = {"n_categories": 2, "n_levels": 7}
PARTS = {
    "curves": {"embeddings": Embeddings(**CURVES)},
    "levels": {"embeddings": Embeddings(**LEVELS)},
    "scale": {"scaled": True},
    "mix": {"mixed": True},
    "smoothed logistic": {"loss": Loss("logistic", (0.2,))},
    "smoothed cross-entropy": {"loss": Loss("cross_entropy", (0.2,))},
    "all": {"embeddings": Embeddings(**CURVES, **LEVELS), "scaled": True, "mixed": True},
}


def case(name, dtype=np.float64, n_rows=9, n_direct=2):
    parts = dict(PARTS[name])
    loss, embeddings = parts.pop("loss", Loss("squared")), parts.get("embeddings", Embeddings())
    widths = n_direct + embeddings.width, 5, 4, 3
    architecture = Architecture(widths, ("silu", "relu"), loss.formula.output or "tanh", **parts)
    generator = np.random.default_rng(0)
    columns = [
        generator.normal(size=(n_rows, n_direct)),
        generator.uniform(-1, 5, (n_rows, embeddings.n_curves)).clip(0, 4),
        generator.integers(7, size=(n_rows, embeddings.n_categories)),
    ]
    targets = generator.choice([-1, 1], (n_rows, 3))
    if loss.name == "cross_entropy":
        targets = generator.integers(3, size=(n_rows, 1))
    data = DataSet(np.hstack(columns).astype(dtype), targets.astype(dtype))
    theta = 0.5 * generator.normal(size=architecture.n_parameters)
    return (architecture, loss, np.dtype(dtype)), data, theta


@pytest.mark.parametrize("name", PARTS)
def test_gradients_match_finite_differences(name):
    network, data, theta = case(name)
    for backend in (Reference(*network), engine.Engine(*network, 1)):
        problem = Problem(backend, data)
        assert_close(problem.value_and_gradient(theta)[1], differences(problem.value, theta), 1e-7)


@pytest.mark.parametrize("n_direct", [0, 19])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize("target", TARGETS)
def test_the_engine_trains_as_the_reference_does(target, dtype, tolerance, n_direct, monkeypatch):
    monkeypatch.setenv("TIGHTKNIT_TARGET", target)
    monkeypatch.setattr(engine.Engine, "threads_for", lambda self, *_: self.max_threads)
    network, data, theta = case("all", dtype, 900, n_direct)
    factors = step_factors(network[0])
    solver = MiniBatch(AdamW(), 1e-3, 450, weight_decay=0.3, dropout=0.2, factors=factors)

    def trained(backend):
        problem = Problem(backend, data)
        run = solver.start(problem, theta)
        for _ in range(3):
            run.step(problem, 0.0)
        return np.append(run.theta, backend.predictor(run.theta, "outputs")(data.features))

    exact = trained(Reference(*network))
    for n_threads in (1, 2):
        assert_close(trained(engine.Engine(*network, n_threads)), exact, tolerance)


def test_smoothing_is_the_loss_against_softened_labels():
    (architecture, loss, dtype), data, theta = case("smoothed logistic")
    reference = Reference(architecture, loss, dtype)
    z = reference.predictor(theta, "outputs")(data.features)
    softened = np.where(data.targets > 0, 0.9, 0.1)
    expected = -np.sum(softened * np.log(z) + (1 - softened) * np.log(1 - z))
    assert reference.loss_sum(theta, data) == pytest.approx(expected, rel=1e-12)
