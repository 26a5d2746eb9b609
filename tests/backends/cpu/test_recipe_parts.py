"""Curves, category embeddings, input scales, mixes and label smoothing."""

import numpy as np
import pytest
from cases import EVERY_TARGET, PARTS, assert_close, differences, recipe_case

from tightknit.backends.cpu import engine
from tightknit.backends.cpu.team import Program
from tightknit.backends.reference.backend import Reference
from tightknit.core.architecture import Architecture
from tightknit.core.data import DataSet
from tightknit.core.losses import Squared
from tightknit.core.problem import Problem
from tightknit.core.updates import AdamW
from tightknit.model.recipe import Recipe
from tightknit.solvers.minibatch import MiniBatch
from tightknit.training.members.methods import step_factors


@pytest.mark.parametrize("name", PARTS)
def test_gradients_match_finite_differences(name):
    network, data, theta = recipe_case(name)
    for backend in (Reference(*network), engine.Engine(*network, 1)):
        problem = Problem(backend, data)
        assert_close(problem.value_and_gradient(theta)[1], differences(problem.value, theta), 1e-7)


@pytest.mark.parametrize("n_direct", [0, 19])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize("target", EVERY_TARGET)
def test_the_engine_trains_as_the_reference_does(target, dtype, tolerance, n_direct, monkeypatch):
    monkeypatch.setenv("TIGHTKNIT_TARGET", target)
    monkeypatch.setattr(engine.Engine, "threads_for", lambda self, *_: self.max_threads)
    network, data, theta = recipe_case("all", dtype, 900, n_direct)
    factors = step_factors(network[0], Recipe())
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
    (architecture, loss, dtype), data, theta = recipe_case("smoothed logistic")
    reference = Reference(architecture, loss, dtype)
    z = reference.predictor(theta, "outputs")(data.features)
    softened = np.where(data.targets > 0, 0.9, 0.1)
    expected = -np.sum(softened * np.log(z) + (1 - softened) * np.log(1 - z))
    assert reference.loss_sum(theta, data) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("batch_size", [7, 100, 450])
@pytest.mark.parametrize("target", EVERY_TARGET)
def test_the_zeros_of_one_hot_inputs_are_skipped(target, batch_size, scaled, monkeypatch):
    monkeypatch.setenv("TIGHTKNIT_TARGET", target)
    monkeypatch.setattr(engine.Engine, "threads_for", lambda self, *_: self.max_threads)
    generator = np.random.default_rng(0)
    X = generator.normal(size=(450, 150)) * (generator.random((450, 150)) < 0.2)
    data = DataSet(X, generator.normal(size=(450, 2)))
    architecture = Architecture((150, 125, 2), ("tanh",), scaled=scaled)
    network, theta = (architecture, Squared(), X.dtype), architecture.random_theta(generator)
    if scaled:  # A scale of zero hides nothing from its own gradient.
        architecture.views(theta)["scale", 0][:] = np.arange(150) % 3
    methods, add = set(), Program.add

    def noting(program, kernel, *arguments, **options):
        methods.add((kernel.__name__, options.get("method")))
        add(program, kernel, *arguments, **options)

    def trained(backend):
        run = MiniBatch(AdamW(), 1e-3, batch_size).start(problem := Problem(backend, data), theta)
        run.step(problem, 0.0)
        return np.append(run.theta, problem.value_and_gradient(theta)[1])

    monkeypatch.setattr(Program, "add", noting)
    for n_threads in (1, 3):
        assert_close(
            trained(engine.Engine(*network, n_threads)), trained(Reference(*network)), 1e-10
        )
    assert {("forward_product", "skipping"), ("weight_gradient", "skipping")} <= methods
