"""Records what many small fits predict, so that a restructuring can be shown to change no bit.

The bits depend on the CPU, so record them from the release on the machine that compares them:

    PYTHONPATH=RELEASE/src python tests/promises/safety_net.py record FOLDER
    python tests/promises/safety_net.py compare FOLDER [WORD]

`record` also stores each model and some unfinished checkpoints, which `compare` opens and resumes.
"""

import pickle
import shutil
import sys
import traceback
import warnings
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import tightknit.runtime.budget
from tightknit import Classifier, Files, Regressor, load

N = 900
random = np.random.default_rng(0)
X = pd.DataFrame({"x": random.normal(size=N).round(3), "years": random.uniform(1, 2, N).round(3)})
X["gaps"] = np.where(random.random(N) < 0.1, np.nan, random.normal(size=N).round(2))
X["day"] = pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(400, size=N), "D")
X["colour"] = random.choice(["red", "blue", "green"], N)
X["shop"] = random.choice([f"s{i}" for i in range(40)], N)
X["town"] = random.choice([f"t{i}" for i in range(25)], N)
WORDS = random.choice([f"word{i}" for i in range(30)], (N, 5))
TEXT = X[["x", "colour"]].assign(note=list(map(" ".join, WORDS)))
SIGNAL = 2 + np.tanh(X.x) + (X.colour == "red") + X.shop.str[1:].astype(int) % 3 / 2
AMOUNT = (SIGNAL * X.years * np.exp(random.normal(0, 0.2, N))).round(3).rename("y")
COUNT = pd.Series(random.poisson(SIGNAL * X.years / 8), name="y")
TWO, THREE = AMOUNT > 5.5, pd.Series(np.array(["lo", "mid", "hi"])[np.digitize(AMOUNT, [3, 5])])
LABELS = pd.DataFrame({"a": TWO, "b": X.x > 0})
PAIR = pd.DataFrame({"y": AMOUNT, "z": X.x**2})
A = random.normal(size=(N, 4))
CURVES = np.c_[np.sin(A[:, 0]) + A[:, 1], np.exp(A[:, 2] / 2), A[:, 3] ** 2]
S = sparse.csr_array(np.c_[A, random.normal(size=(N, 300)) * (random.random((N, 300)) < 0.02)])
WIDE = np.c_[A, random.normal(size=(N, 110))]
W, GROUPS = random.integers(3, size=N), random.integers(60, size=N)
QUICK = {"epochs": 15, "random_state": 0, "n_jobs": 1}
OLD, NEW = slice(500), slice(300, None)


def C(**settings):
    return Classifier(**QUICK | settings)


def R(**settings):
    return Regressor(**QUICK | settings)


def streamed(model, y, table=X, **more):
    table.assign(y=y).to_csv("rows.csv", index=False)
    tightknit.runtime.budget.SAMPLE_ROWS, usual = 400, tightknit.runtime.budget.SAMPLE_ROWS
    try:
        return model.fit(Files("rows.csv", max_memory="8GB"), "y", **more)
    finally:
        tightknit.runtime.budget.SAMPLE_ROWS = usual


def from_files(model, y, **more):
    X.assign(y=y, w=W)[:700].to_csv("a.csv", index=False)
    X.assign(y=y, w=W)[700:].to_csv("b.csv", index=False)
    return model.fit(Files("a.csv", weight="w"), "y", X_val=Files("b.csv"), **more)


def warm(model, y, table=X, first=OLD, then=NEW):
    return model.set_params(warm_start=True).fit(table[first], y[first]).fit(table[then], y[then])


def in_pieces(model, y, table=X):
    for first in range(0, N, 300):
        model.partial_fit(table[first : first + 300], y[first : first + 300])
    return model


CASES = {}
for preset in ("plain", "fast", "default", "best"):
    for name, y in {"two": TWO, "three": THREE, "labels": LABELS}.items():
        CASES[f"{preset} {name}"] = lambda y=y, p=preset: C(preset=p).fit(X, y, assess=True)
    CASES[f"{preset} amount"] = lambda p=preset: R(preset=p).fit(X, AMOUNT, assess=True)
    CASES[f"{preset} untouched"] = lambda p=preset: R(preset=p, epochs=None).fit(
        A[:200], A[:200, 0]
    )
for loss in ("cross_entropy", "logistic", "hinge", "squared_hinge", "perceptron", "squared"):
    for name, y in {"two": TWO, "three": THREE}.items():
        CASES[f"{loss} {name}"] = lambda y=y, loss=loss: C(loss=loss, n_members=2).fit(X, y)
for loss in ("absolute", "huber", "quantile", "poisson", "gamma", "tweedie"):
    CASES[loss] = lambda loss=loss: R(loss=loss, n_members=2).fit(X, AMOUNT, assess=True)
for solver in ("sgd", "adam", "adagrad", "gd", "lbfgs", "newton", "lm"):
    CASES[solver] = lambda s=solver: R(solver=s, n_members=2, epochs=5, hidden=6).fit(A, A[:, 0])
CASES |= {
    "quantiles": lambda: R(quantiles=(0.9, 0.1, 0.5)).fit(X, PAIR, assess=True),
    "delta": lambda: R(delta=0.5, n_members=2).fit(X, PAIR),
    "rare counts": lambda: R(loss="poisson", exposure="years").fit(X, COUNT, assess=True),
    "pricing": lambda: R(power=1.3, exposure="years", monotone={"x": 1}).fit(X, COUNT, W),
    "monotone two": lambda: C(monotone={"x": 1, "years": -1}, n_members=2).fit(X, TWO),
    "monotone softmax": lambda: C(monotone={"x": 1}, output="softmax", n_members=2).fit(X, TWO),
    "own formulas": lambda: R(activation="s + sin(s)", loss="log1p((z - y) ** 2)").fit(X, AMOUNT),
    "output": lambda: R(output="exp", n_members=2).fit(X, AMOUNT),
    "linear": lambda: R(hidden=(), n_members=2).fit(X, AMOUNT),
    "no bias": lambda: C(bias=False, n_members=2).fit(X, THREE),
    "C": lambda: C(C=1.0, n_members=6).fit(X, THREE, W),
    "float64": lambda: R(precision="float64", n_members=2).fit(X, AMOUNT),
    "f1": lambda: C(metric="f1").fit(X, TWO, assess=True),
    "auc": lambda: C(metric="auc", threshold=0.3, n_members=2).fit(X, TWO, assess=True),
    "accuracy": lambda: C(metric="accuracy", n_members=2).fit(X, THREE),
    "mae": lambda: R(metric="mae", n_members=2).fit(X, AMOUNT),
    "balanced": lambda: C(class_weight="balanced", n_members=2).fit(X, THREE, W),
    "groups": lambda: C().fit(X, THREE, groups=GROUPS),
    "few groups": lambda: R(n_members=5).fit(X, AMOUNT, groups=GROUPS % 3),
    "copies": lambda: C(n_members=2).fit(pd.concat([X, X[:200]]), pd.concat([TWO, TWO[:200]])),
    "counts": lambda: C(n_members=2).fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0], [9] * 4),
    "wild": lambda: R(n_members=2).fit(X, AMOUNT.mask(X.index == 3, 1e30)),
    "X_val": lambda: C(metric="f1").fit(X[OLD], TWO[OLD], X_val=X[500:], y_val=TWO[500:]),
    "everything": lambda: R(validation_fraction=0, epochs=None, preset="fast").fit(X, AMOUNT),
    "unwatched": lambda: C(validation_fraction=0, n_members=2).fit(X, THREE),
    "time": lambda: R(time_column="day").fit(X, AMOUNT, assess=True),
    "time quantiles": lambda: R(time_column="day", quantiles=(0.1, 0.9)).fit(X, AMOUNT),
    "time two": lambda: C(time_column="day", metric="f1", n_members=1).fit(X, TWO),
    "text": lambda: R(kinds={"note": "text"}, n_members=2).fit(TEXT, AMOUNT),
    "sparse": lambda: C(n_members=2).fit(S, A[:, 0] > 0),
    "narrow sparse": lambda: R(n_members=2).fit(S[:, :20], A[:, 0]),
    "wide": lambda: C(n_members=2).fit(WIDE, np.digitize(A[:, 0] ** 2, [0.3, 1])),
    "many classes": lambda: C(n_members=2).fit(X, GROUPS),
    "two threads": lambda: R(n_members=3, n_jobs=2).fit(X, AMOUNT),
    "evidence": lambda: R(solver="lm", n_members=2, hidden=5).fit(A[:80], CURVES[:80, 0]),
    "smooth": lambda: R(preset="smooth", n_members=4).fit(A[:60], CURVES[:60, 0]),
    "smooth targets": lambda: R(preset="smooth", n_members=2).fit(A[:60], CURVES[:60]),
    "smooth shared": lambda: R(preset="smooth", n_members=2, hidden=6).fit(A[:60], CURVES[:60]),
    "smooth X_val": lambda: R(preset="smooth", n_members=2).fit(
        A[:60], CURVES[:60], X_val=A[60:90], y_val=CURVES[60:90]
    ),
    "files": lambda: from_files(C(n_members=2), THREE),
    "stream": lambda: streamed(R(n_members=2), AMOUNT),
    "stream groups": lambda: streamed(C(class_weight="balanced"), THREE, groups="town"),
    "stream time": lambda: streamed(R(time_column="day", exposure="years"), AMOUNT),
    "warm": lambda: warm(R(), AMOUNT),
    "warm classes": lambda: warm(
        C(n_members=2), THREE.mask((THREE == "hi") & (X.index < 500), "lo")
    ),
    "warm time": lambda: warm(R(time_column="day", monotone={"x": 1}), AMOUNT),
    "warm text": lambda: warm(C(kinds={"note": "text"}, n_members=2), TWO, TEXT),
    "warm sparse": lambda: warm(R(n_members=2), A[:, 0], S),
    "warm again": lambda: warm(R(epochs=None, preset="fast"), AMOUNT, then=OLD),
    "pieces": lambda: in_pieces(R(n_jobs=2), AMOUNT),
    "pieces classes": lambda: in_pieces(C(class_weight={"lo": 2.0}), THREE),
    "pieces after fit": lambda: in_pieces(C().fit(X, THREE), THREE),
    "pieces pricing": lambda: in_pieces(R(loss="poisson", exposure="years").fit(X, COUNT), COUNT),
    "pieces lbfgs": lambda: in_pieces(R(solver="lbfgs", n_members=1), A[:, 0], A),
    "distilled": lambda: R(n_members=2, monotone={"x": 1}).fit(X, AMOUNT).distill(X, 4),
    "distilled two": lambda: C(n_members=2, metric="f1").fit(X, TWO).distill(X),
    "distilled sparse": lambda: C(n_members=2).fit(S, THREE).distill(S, 4),
}
RESUMED = {
    "default": lambda **fit: R(checkpoint="run").fit(X, AMOUNT, **fit),
    "f1": lambda **fit: C(checkpoint="run", metric="f1", n_members=2).fit(X, TWO, W, **fit),
    "time": lambda **fit: R(checkpoint="run", time_column="day", delta=1.0).fit(X, AMOUNT, **fit),
    "stream": lambda **fit: streamed(R(checkpoint="run", n_members=2), AMOUNT, **fit),
    "files": lambda **fit: from_files(C(checkpoint="run", n_members=2), THREE, **fit),
    "everything": lambda **fit: R(checkpoint="run", validation_fraction=0, epochs=None).fit(
        A[:99], A[:99, 0], **fit
    ),
    "smooth": lambda **fit: R(checkpoint="run", preset="smooth", n_members=2).fit(
        A[:60], CURVES[:60, 0], **fit
    ),
}


def answers(model):
    n = model.n_features_in_
    names = list(getattr(model, "feature_names_in_", ()))
    rows = (TEXT if "note" in names else X)[:40] if names else S[:40, :n] if n > 4 else A[:40, :n]
    found = {"predict": model.predict(rows), "one": model.predict(rows[:1])}
    for method in ("predict_proba", "decision_function", "transform"):
        found |= {method: getattr(model, method)(rows)} if hasattr(model, method) else {}
    found |= {"explain": model.explain(rows[:1]).values} if n < 20 else {}
    with suppress(ValueError):
        found["jacobian"] = model.jacobian(rows[:3])
    with suppress(ValueError, TypeError):
        found["std"] = model.predict(rows, return_std=True)[1]
    found |= {"history": [list(entry.values())[:4] for entry in model.history_]}
    found |= {"settings": list(model.settings_.items()), "columns": list(model.columns_.items())}
    found |= {"describe": {k: v for k, v in model.describe()["overview"].items() if k != "trained"}}
    found |= {
        "distillation": {k: v for k, v in (model.distillation_ or {}).items() if "by" not in k}
    }
    for name in ["scores", "baseline_scores", "feature_importances", "stop_reason", "threshold"]:
        found[name] = getattr(model, f"{name}_", None)
    return found


def interrupt(entry):
    if (entry["member"], entry["epoch"]) == (1, 3):
        raise KeyboardInterrupt


def fitted(name):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = CASES[name]()
    more = {"held_out": model.held_out_predictions_, "said": [str(w.message) for w in said]}
    return model, answers(model) | more


def differing(ours, theirs):
    def text(value):
        return repr(value.tolist() if isinstance(value, np.ndarray) else value)

    found = [name for name in ours if name in theirs and text(ours[name]) != text(theirs[name])]
    for name in found if "-v" in sys.argv else ():
        print(f"  {name}\n    {text(theirs[name])[:700]}\n    {text(ours[name])[:700]}")
    return found


def record():
    for name in CASES:
        model, found = fitted(name)
        model.save(f"{name}.model")
        Path(f"{name}.answers").write_bytes(pickle.dumps(found))
    for name, fit in RESUMED.items():
        with suppress(KeyboardInterrupt):
            fit(callback=interrupt)
        shutil.copy("run", f"{name}.run")
        Path(f"{name}.resumed").write_bytes(pickle.dumps(answers(fit())))
        Path("run").unlink()


def compare(word):
    def fit_and_load(name):
        theirs = pickle.loads(Path(f"{name}.answers").read_bytes())
        stored = differing(answers(load(f"{name}.model").set_params(n_jobs=1)), theirs)
        return differing(fitted(name)[1], theirs) + [f"stored {each}" for each in stored]

    def resume(name):
        shutil.copy(f"{name}.run", "run")
        theirs = pickle.loads(Path(f"{name}.resumed").read_bytes())
        return differing(answers(RESUMED[name]()), theirs)

    checks = [(name, fit_and_load) for name in CASES] + [(name, resume) for name in RESUMED]
    for name, check in checks:
        try:
            found = check(name) if word in f"{name} {check.__name__}" else []
        except Exception:
            found = [traceback.format_exc(-3)]
        if found:
            print(name, check.__name__, *found, flush=True)
    print(len(checks), "cases")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    Path(sys.argv[2]).mkdir(exist_ok=True)
    with chdir(sys.argv[2]):
        record() if sys.argv[1] == "record" else compare("".join(sys.argv[3:4]))
