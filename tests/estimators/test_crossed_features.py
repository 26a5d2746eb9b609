"""Any mix of features works, from fitting to export, or is refused in words that name a setting."""

import itertools
import random
import warnings
from contextlib import nullcontext
from typing import NamedTuple

import crossing
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from cases import assert_close
from compiled import Compiled, needs_compiler
from scipy.sparse import csr_array

from tightknit import Classifier, Files, Regressor, load
from tightknit.model.settings import PRESETS
from tightknit.solvers.catalogue import OPTIONS
from tightknit.training.conflicts import ConflictError

TASKS = [
    *(("binary", loss) for loss in ("logistic", "hinge")),
    *(("classes", loss) for loss in ("cross_entropy", "squared_hinge", "squared")),
    *(
        ("numbers", loss)
        for loss in ("squared", "absolute", "huber", "quantile", "poisson", "gamma", "tweedie")
    ),
]
N_ROWS, SAMPLE_ROWS = 90, 40


class Mix(NamedTuple):
    solver: str
    task: tuple[str, str]
    preset: str
    form: str
    weighted: bool
    checkpoint: bool


FORMS = "dense", "sparse", "frame", "files", "stream"
CHOICES = (
    list(OPTIONS),
    TASKS,
    [name for name in PRESETS if name != "smooth"],
    FORMS,
    (False, True),
    (False, True),
)


def pairwise_sample(seed=0):
    """Mixes in which every two choices meet."""
    generator, met = random.Random(seed), set()

    def pairs(mix):
        return set(itertools.combinations(enumerate(mix), 2))

    n_pairs = sum(len(a) * len(b) for a, b in itertools.combinations(CHOICES, 2))
    while len(met) < n_pairs:
        draws = [Mix(*map(generator.choice, CHOICES)) for _ in range(40)]
        best = max(draws, key=lambda mix: len(pairs(mix) - met))
        if pairs(best) - met:
            met |= pairs(best)
            yield best


def examples(mix, folder):
    """The arguments of `fit`, the rows to predict, and those rows as ONNX takes them."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(N_ROWS, 3)).round(3) * (generator.random((N_ROWS, 3)) < 0.7)
    grades = np.digitize(X[:, 0], [-0.3, 0.3])
    y = {"binary": grades // 2, "classes": grades, "numbers": np.exp(X[:, 0] / 2)}[mix.task[0]]
    weights = generator.integers(3, size=N_ROWS) if mix.weighted else None
    if mix.form in ("dense", "sparse"):
        rows = X if mix.form == "dense" else csr_array(X)
        return (rows, y, weights), rows, {"X": X}
    columns = {"a": X[:, 0], "b": np.where(X[:, 1] > 1, np.nan, X[:, 1])}
    columns["c"] = generator.choice(list("pqrstuvwxyz"), N_ROWS)
    table = pd.DataFrame(columns).astype({"c": "category"})
    feed = {name: column[:, None] for name, column in columns.items()}
    if mix.form == "frame":
        return (table, y, weights), table, feed
    path, extra = folder / "rows.csv", {"w": weights} if mix.weighted else {}
    table.assign(y=y, **extra).to_csv(path, index=False)
    budget = "8GB" if mix.form == "stream" else None
    return (Files(path, weight="w" if extra else None, max_memory=budget), "y"), Files(path), feed


def refusal(mix, folder):
    """Return the conflicts or, once all that the model does has been checked, None."""
    arguments, rows, feed = examples(mix, folder)
    kind = Regressor if mix.task[0] == "numbers" else Classifier
    settings = {"solver": mix.solver, "loss": mix.task[1], "preset": mix.preset, "n_jobs": 1}
    settings |= {"hidden": (8,), "epochs": 2, "random_state": 0}
    settings |= {"checkpoint": folder / "run" if mix.checkpoint else None}
    settings |= {} if mix.preset == "plain" else {"n_members": 2}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*constant")
        try:
            model = kind(**settings).fit(*arguments)
        except ConflictError as error:
            return [(each.feature, each.other) for each in error.conflicts]
        method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
        expected = getattr(model, method)(rows)
        assert len(expected) == N_ROWS and np.isfinite(expected).all()
        if mix.checkpoint:
            assert (getattr(kind(**settings).fit(*arguments), method)(rows) == expected).all()
    model.save(folder / "model")
    assert (getattr(load(folder / "model"), method)(rows) == expected).all()
    model.to_onnx(folder / "onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    exported = onnxruntime.InferenceSession(folder / "onnx", options).run(None, feed)[-1]
    assert_close(exported.reshape(expected.shape), expected, 1e-4)
    return None


@pytest.mark.slow
@pytest.mark.parametrize("mix", list(pairwise_sample()), ids=lambda mix: "-".join(map(str, mix)))
def test_a_mix_works_or_is_refused(mix, tmp_path, monkeypatch, fits):
    monkeypatch.setattr("tightknit.runtime.budget.SAMPLE_ROWS", SAMPLE_ROWS)
    if conflicts := refusal(mix, tmp_path):
        assert conflicts == [("solver", "loss")] and mix.solver in ("newton", "lm")
    else:
        assert bool(fits[0].training.unsampled) == (mix.form == "stream")


def streamed(feature, folder, monkeypatch):
    monkeypatch.setattr("tightknit.runtime.budget.SAMPLE_ROWS", 700)
    X, y = crossing.rows(feature)
    X.join(y).to_csv(folder / "rows.csv", index=False)
    model = crossing.estimator(feature).fit(Files(folder / "rows.csv", max_memory="8GB"), list(y))
    assert model._model.summary.n_rows < len(X) == model.describe()["n_rows"]
    crossing.check(model, feature)


def resumed(feature, folder, monkeypatch):
    def interrupt(entry):
        if (entry["member"], entry["epoch"]) == (1, 2):
            raise KeyboardInterrupt

    rows, path = crossing.rows(feature), folder / "run"
    with pytest.raises(KeyboardInterrupt):
        crossing.estimator(feature, checkpoint=path).fit(*rows, callback=interrupt)
    models = (crossing.estimator(feature, checkpoint=each).fit(*rows) for each in (path, None))
    assert np.array_equal(*(crossing.check(model, feature) for model in models))


def reloaded(feature, folder):
    """The model from a file, with new rows and the predictions on them from before it was saved."""
    (model := crossing.estimator(feature).fit(*crossing.rows(feature))).save(folder / "model")
    return load(folder / "model"), crossing.rows(feature, 1, 300)[0], crossing.check(model, feature)


def in_onnx(feature, folder, monkeypatch):
    model, X, expected = reloaded(feature, folder)
    model.to_onnx(folder / "m.onnx")
    X = X.assign(day=(X.day - pd.Timestamp(0)).dt.total_seconds())
    feed = {name: X[[name]].to_numpy(object if name == "colour" else float) for name in X}
    assert_close(onnxruntime.InferenceSession(folder / "m.onnx").run(None, feed)[0], expected, 1e-4)


def in_c(feature, folder, monkeypatch):
    model, X, expected = reloaded(feature, folder)
    model.to_c(folder / "m.c")
    assert_close(Compiled(folder / "m.c").predict(X), expected, 1e-4)


def distilled_and_explained(feature, folder, monkeypatch):
    monkeypatch.setattr("tightknit.training.plan.distilling._ROWS_SEEN", 1)
    model, X, expected = reloaded(feature, folder)
    crossing.check(model.distill(crossing.rows(feature)[0]), feature)
    reasons = model.explain(X[:3])
    assert_close(
        (reasons.values.sum(axis=1) + reasons.base_values).ravel(), expected[:3].ravel(), 1e-4
    )
    assert (model.predict(X, return_std=True)[1] > 0).all() and np.isfinite(model.jacobian(X)).all()


WAYS = {"stream": streamed, "checkpoint": resumed, "onnx": in_onnx, "c": in_c}
WAYS["small"] = distilled_and_explained


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
@pytest.mark.parametrize(
    "way", [pytest.param(w, marks=[needs_compiler] * (w == "c")) for w in WAYS]
)
@pytest.mark.parametrize("feature", crossing.FEATURES)
def test_a_newer_feature_works_or_is_refused(feature, way, tmp_path, monkeypatch):
    """Ranks and the GPU are crossed with them in their own tests."""
    refusal = crossing.REFUSED.get((feature, way))
    with pytest.raises(ValueError, match=refusal) if refusal else nullcontext():
        WAYS[way](feature, tmp_path, monkeypatch)
