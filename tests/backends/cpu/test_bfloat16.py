"""Products in bfloat16. Where the CPU lacks the instruction, an exact stand-in takes its place."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from cases import assert_close, problem, smooth_table

from tightknit import Classifier, Regressor, load
from tightknit.core.updates import Sgd
from tightknit.estimators import estimator as fitting
from tightknit.kernels import bfloat16, targets
from tightknit.solvers.minibatch import MiniBatch
from tightknit.training.members import methods as member


def pretend_to_be(cpu, monkeypatch):
    """The kernels still know the real CPU."""
    monkeypatch.setattr(bfloat16, "has_bfloat16", targets.has_bfloat16)
    triple, _, *features = targets.cpu_features()
    monkeypatch.setattr(targets, "cpu_features", lambda: (triple, cpu, *features))
    monkeypatch.setattr(targets, "has_bfloat16", lambda _: True)


def rounded(x):
    bits = np.ascontiguousarray(x, np.float32).view(np.uint32)
    return ((bits + 0x8000) & 0xFFFF0000).view(np.float32).astype(np.float64)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["avx512", "avx2"])
@pytest.mark.parametrize(
    ("widths", "n_rows"), [((3, 5, 2), 1), ((301, 83, 17), 45), ((200, 33, 270), 403)]
)
def test_a_step_is_the_exact_one_on_rounded_factors(target, widths, n_rows, monkeypatch):
    monkeypatch.setenv("TIGHTKNIT_TARGET", target)
    f, theta = problem(widths, "relu", n_rows=n_rows, dtype=np.float32, n_jobs=2)
    own, theta = f._problem, theta.astype(np.float32)
    run = MiniBatch(Sgd(momentum=0.5), 1.0, n_rows, bfloat16=True).start(own, theta)
    run.step(own, 0.0)

    W1, b1, W2, b2 = own.backend.architecture.views(theta).values()
    X = rounded(own.data.features)
    z = np.maximum(X @ rounded(W1) + b1, 0)
    top = 2 * (rounded(z) @ rounded(W2) + b2 - own.data.targets)
    below = rounded(top) @ rounded(W2).T * (z > 0)
    parts = X.T @ rounded(below), below.sum(0), rounded(z).T @ rounded(top), top.sum(0)
    expected = np.concatenate([part.ravel() for part in parts]) / n_rows
    # A sum that differs in its last digit may round the other way, so some entries differ more.
    errors = np.abs(run.stepper.read(1) - expected)
    rounding = np.abs(own.value_and_gradient(theta)[1] - expected)
    assert errors.mean() < 0.05 * rounding.mean()
    assert_close(run.stepper.read(1), expected, 1e-3)


def test_it_is_as_accurate_and_its_model_runs_anywhere(monkeypatch, tmp_path):
    (X, y), new = smooth_table(600), smooth_table(600, seed=1)
    options = {"preset": "fast", "n_members": 1, "random_state": 0}
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "check_bfloat16", lambda _: None)
        patch.setattr(member, "bfloat16_pays", lambda *_: True)
        Regressor(precision="bfloat16", **options).fit(X, y).save(tmp_path / "model")
        with pytest.raises(ValueError, match=r"solver='lbfgs'.*bfloat16"):
            Regressor(precision="bfloat16", solver="lbfgs").fit(X, y)
    ours, usual = load(tmp_path / "model").score(*new), Regressor(**options).fit(X, y).score(*new)
    assert ours != usual and ours == pytest.approx(usual, abs=0.003)


def test_it_is_refused_without_the_instructions(monkeypatch):
    monkeypatch.setattr(targets, "cpu_features", lambda: ("+avx2", "+avx512f"))
    with pytest.raises(ValueError, match="needs a CPU with the AVX512-BF16"):
        Regressor(precision="bfloat16").fit(*smooth_table())


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for x86")
def test_a_cpu_that_has_the_instruction_gets_it(tmp_path):
    code = """
import numpy as np
from tightknit.kernels import compiler, products, targets
arguments = products.weight_gradient, targets.current_target(), np.dtype(np.float32)
print(compiler.compile_kernel(*arguments, method="bfloat16").library.get_asm_str())
"""
    cpu = {"NUMBA_CPU_NAME": "znver4", "NUMBA_CPU_FEATURES": "+avx512f,+avx512bf16"}
    environment = os.environ | cpu | {"NUMBA_CACHE_DIR": str(tmp_path), "TIGHTKNIT_TARGET": ""}
    assembly = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert "vdpbf16ps" in assembly and "vfmadd" not in assembly


@pytest.mark.parametrize(
    ("cpu", "width", "rounds"),
    [("znver4", 64, True), ("znver4", 32, False), ("sapphirerapids", 64, False)],
)
def test_it_is_used_only_where_it_is_quicker(cpu, width, rounds, monkeypatch):
    pretend_to_be(cpu, monkeypatch)
    settings = {
        "hidden": (width,),
        "batch_size": 32,
        "epochs": 1,
        "n_members": 1,
        "random_state": 0,
    }
    X, y = smooth_table()
    asked, usual = (
        Regressor(precision=p, **settings).fit(X, y).predict(X) for p in ("bfloat16", "float32")
    )
    assert (asked != usual).any() == rounds


@pytest.mark.parametrize(
    ("cpu", "model", "precision"),
    [
        ("znver4", Classifier(), "bfloat16"),
        ("znver4", Classifier(precision="float32"), "float32"),
        ("znver4", Classifier(preset="plain"), "float32"),
        ("znver4", Classifier(solver="lbfgs"), "float32"),
        ("znver4", Regressor(), "float32"),
        ("sapphirerapids", Classifier(), "float32"),
    ],
)
def test_presets_choose_it_for_classes_where_it_is_quicker(cpu, model, precision, monkeypatch):
    pretend_to_be(cpu, monkeypatch)
    X, y = smooth_table()
    model.set_params(epochs=2, n_members=1).fit(X, (y > np.median(y)) * 1)
    assert model.settings_["precision"] == precision
