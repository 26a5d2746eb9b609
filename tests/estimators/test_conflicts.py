"""Every pair of features works, or is refused as docs/conflicts.md says, with advice that works."""

import itertools
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from tightknit import Classifier, Files, Regressor
from tightknit.training.conflicts import ConflictError
from tightknit.training.fit import Fit

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

N_ROWS, SAMPLE_ROWS = 160, 80
NUMBERS, CLASSES = ("number", "targets"), ("binary", "classes", "labels")
# A key is a setting, an argument of fit, the task, the form of X, or how training is called.
FEATURES = {
    "two classes": {"task": "binary"},
    "three classes": {"task": "classes"},
    "hinge": {"task": "binary", "loss": "hinge"},
    "several labels": {"task": "labels"},
    "several targets": {"task": "targets"},
    "softmax": {"task": CLASSES, "loss": "cross_entropy"},
    "threshold": {"task": CLASSES, "threshold": 0.3},
    "costs": {"task": CLASSES, "costs": {"false_positive": 1, "false_negative": 3}},
    "costs with class weights": {
        "task": "binary",
        "costs": {"false_positive": 1, "false_negative": 3},
        "class_weight": {1: 2},
    },
    "own metric": {
        "metric": lambda y, predicted, sample_weight: np.mean(np.abs(y.T - predicted.T))
    },
    "class weights": {"task": CLASSES, "class_weight": "balanced"},
    "log loss": {"task": CLASSES, "metric": "log_loss"},
    "quantiles": {"task": NUMBERS, "quantiles": (0.2, 0.8)},
    "huber": {"task": NUMBERS, "delta": 1.0},
    "tweedie": {"task": NUMBERS, "power": 1.3},
    "poisson": {"task": NUMBERS, "loss": "poisson"},
    "exposure": {"task": NUMBERS, "exposure": 1},
    "rmse": {"task": NUMBERS, "metric": "rmse"},
    "mae": {"task": NUMBERS, "metric": "mae"},
    "silu output": {"task": NUMBERS, "loss": "squared", "output": "silu"},
    "smooth": {"preset": "smooth"},
    "plain": {"preset": "plain"},
    "sgd": {"solver": "sgd"},
    "gd": {"solver": "gd"},
    "lbfgs": {"solver": "lbfgs"},
    "newton": {"solver": "newton"},
    "lm": {"solver": "lm"},
    "steps": {"batch_size": 32, "learning_rate": 0.01, "schedule": "cosine"},
    "dropout": {"dropout": 0.1, "weight_decay": 0.1},
    "penalty": {"C": 1.0},
    "bfloat16": {"precision": "bfloat16"},
    "shape": {"hidden": (6,), "bias": False},
    "formula": {"activation": "tanh(s) / 4"},
    "monotone": {"monotone": {1: 1}},
    "time": {"time_column": 1},
    "no held-out rows": {"validation_fraction": 0.0},
    "held-out rows": {"validation_fraction": 0.3},
    "validation set": {"X_val": True},
    "groups": {"groups": True},
    "weights": {"sample_weight": True},
    "checkpoint": {"checkpoint": True},
    "sparse": {"form": "sparse"},
    "frame": {"form": "frame"},
    "stream": {"form": "stream"},
    "warm start": {"warm_start": True},
    "warm start from plain": {"warm_start": True, "earlier": {"preset": "plain"}},
    "warm start when smooth": {"task": NUMBERS, "warm_start": True, "preset": "smooth"},
    "warm start when sparse": {"warm_start": True, "form": "sparse", "preset": "plain"},
    "warm start with quantiles": {
        "task": NUMBERS,
        "warm_start": True,
        "earlier": {"quantiles": (0.4, 0.6)},
    },
    "n_components": {"n_components": 2},
    "partial_fit": {"partial_fit": "first"},
    "partial_fit after fit": {"partial_fit": "later"},
}


def listed_conflicts():
    page = (Path(__file__).parents[2] / "docs" / "conflicts.md").read_text()
    rows = [line.replace("`", "").split(" | ") for line in page.splitlines() if line[:3] == "| `"]
    sides = [(row[0][2:].split(", "), row[1].split(", ")) for row in rows]
    return {pair for first, second in sides for pair in itertools.product(first, second)}


LISTED = listed_conflicts()


def combined(first, second):
    """Return the two features as one case, or None if they give one key two values."""
    a, b = FEATURES[first], FEATURES[second]
    tasks = [np.ravel(each.get("task", NUMBERS + CLASSES)) for each in (a, b)]
    shared = [str(task) for task in tasks[0] if task in tasks[1]]
    case = a | b | {"task": next(iter(shared), None)}
    # partial_fit has no such arguments.
    is_absent = "partial_fit" in case and case.keys() & {"X_val", "groups", "warm_start"}
    clashes = any(a[key] != b[key] for key in a.keys() & b.keys() - {"task"})
    return None if clashes or is_absent or not shared else case


def arguments(case, folder, seed):
    """Return X, y and the other arguments of fit. Column 1 is positive, so it can take any role."""
    generator = np.random.default_rng(seed)
    X = np.column_stack([generator.normal(size=N_ROWS), generator.uniform(1, 2, N_ROWS)])
    signal = X[:, 0] + generator.normal(size=N_ROWS)
    y = {
        "number": np.exp(signal / 3),
        "targets": np.column_stack([np.exp(signal / 3), X[:, 1] ** 2]),
        "binary": 1 * (signal > 0),
        "classes": np.digitize(signal, [-0.5, 0.5]),
        "labels": 1 * np.column_stack([signal > 0, signal > 0.7]),
    }[case["task"]]
    more = {"groups": np.arange(N_ROWS) // 4, "sample_weight": generator.uniform(1, 2, N_ROWS)}
    more = {name: values for name, values in more.items() if name in case}
    if case.get("form", "dense") in ("dense", "sparse"):
        return csr_array(X) if "form" in case else X, y, more
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": generator.choice([*"pqrs"], N_ROWS)})
    frame["d"] = generator.choice([f"kind {i}" for i in range(20)], N_ROWS)
    if case["form"] == "frame":
        return frame, y, more
    targets = pd.DataFrame(y).add_prefix("y")
    frame.join(targets).assign(**more).to_csv(path := folder / f"{seed}.csv", index=False)
    return Files(path, max_memory="8GB"), list(targets), {name: name for name in more}


def trained(case, folder):
    """Return a function that does the case's last call of training, and then predicts."""
    kind = Regressor if case["task"] in NUMBERS else Classifier
    model = kind(epochs=2, n_members=2, n_jobs=1, random_state=0)
    settings = {name: case[name] for name in case.keys() & model.get_params()}
    if case.get("form") in ("frame", "stream"):
        named = {"exposure": "b", "time_column": "b", "monotone": {"b": 1}}
        settings |= {name: named[name] for name in named.keys() & settings}
    if "checkpoint" in settings:
        (path := folder / "run").unlink(missing_ok=True)
        settings["checkpoint"] = path
    if case.get("earlier"):
        X, y, more = arguments(case, folder, seed=1)
        hidden = (8,) if case.get("solver") == "lm" else None  # within its limit on parameters
        model.set_params(hidden=hidden, **case["earlier"]).fit(X, y, **more)
        model.set_params(**{name: kind().get_params()[name] for name in case["earlier"]})
    X, y, more = arguments(case, folder, seed=0)
    if "X_val" in case:
        more["X_val"], more["y_val"], _ = arguments(case, folder, seed=2)
    model.set_params(**settings)
    method = model.partial_fit if "partial_fit" in case else model.fit
    return lambda: method(X, y, **more).predict(X)


def cases_of(first):
    for second in list(FEATURES)[list(FEATURES).index(first) :]:
        if case := combined(first, second):
            if "warm_start" in case or case.get("partial_fit") == "later":
                case = {"earlier": {"preset": case.get("preset", "default")}} | case
            yield second, case


@pytest.fixture(autouse=True)
def streams_that_stream(monkeypatch):
    monkeypatch.setattr("tightknit.runtime.budget.SAMPLE_ROWS", SAMPLE_ROWS)
    # Every pair is checked, and bfloat16 is then emulated where the CPU lacks it.
    monkeypatch.setattr("tightknit.estimators.estimator.check_bfloat16", lambda device: None)


@pytest.mark.parametrize("first", FEATURES)
def test_a_pair_works_or_its_advice_does(first, tmp_path, fits, subtests):
    for second, case in cases_of(first):
        with subtests.test(second):
            try:
                predict = trained(case, tmp_path)
                fits.clear()
                predicted = predict()
            except ConflictError as error:
                assert {(each.feature, each.other) for each in error.conflicts} <= LISTED
                left_out = {name for each in error.conflicts for name in each.left_out}
                predict = trained({k: v for k, v in case.items() if k not in left_out}, tmp_path)
                fits.clear()
                predicted = predict()
            assert len(predicted) == N_ROWS and np.isfinite(predicted).all()
            if case.get("form") == "stream":
                assert fits[0].training.unsampled and len(fits[0].plan.rows) < N_ROWS


def test_every_listed_conflict_can_happen(tmp_path, monkeypatch):
    found = set()
    for _, case in itertools.chain.from_iterable(map(cases_of, FEATURES)):
        predict = trained(case, tmp_path)
        with monkeypatch.context() as patch, suppress(StopIteration):
            patch.setattr(Fit, "run", lambda fit: next(iter(())))
            try:
                predict()
            except ConflictError as error:
                found |= {(each.feature, each.other) for each in error.conflicts}
    assert found == LISTED


def test_one_error_names_every_conflict():
    X, y, _ = arguments({"task": "number"}, None, seed=0)
    with pytest.raises(ValueError) as caught:
        Regressor(solver="newton", loss="absolute", dropout=0.1).fit(X, y)
    assert str(caught.value).splitlines() == [
        "solver='newton' takes no dropout. Leave out dropout.",
        "solver='newton' needs curvature, and loss='absolute' has none. Leave out solver.",
    ]
