"""One small example of each thing that users store, and the questions to ask it.

As a script, this writes them to a new folder, with their answers. Do that once for each new format:

    python tests/promises/stored.py tests/promises/format_N
"""

import json
import operator
import pickle
import sys
import warnings
from contextlib import chdir, suppress
from itertools import accumulate
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import sparse

from tightknit import (
    Autoencoder,
    Classifier,
    Files,
    Forecaster,
    Network,
    Objective,
    Regressor,
    SurvivalRegressor,
    approximate,
    load,
    minimize,
)
from tightknit.cli import main
from tightknit.sklearn import MLPClassifier, MLPRegressor
from tightknit.training.members.progress import Silence

# From closed forms, since a generator's stream may change with NumPy.
ROW = np.arange(400)
NUMBERS = np.sin(np.outer(ROW, [1.0, 2.3, 0.7]) + 1).round(3)
TABLE = pd.DataFrame(
    {
        "x": np.where(ROW % 11 == 3, np.nan, NUMBERS[:, 0]),
        "far": np.where(ROW == 5, 1e4, NUMBERS[:, 1]),
        "colour": np.array(["red", "grün", None, "007"])[ROW % 4],
        "town": [f"t{i % 23}" for i in ROW],
        "shop": [f"s{i % 100}" for i in ROW],
        "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(ROW * 55, "h"),
        "flag": ROW % 3 == 0,
    }
)
# From a file, since a checkpoint knows its rows to the bit, and systems round their sines apart.
AMOUNT = np.load(Path(__file__).with_name("amounts.npy"))
LABEL = np.array(["low", "mid", "high"])[np.digitize(AMOUNT, [10.5, 13])]
SPARSE = sparse.csr_array(np.where(NUMBERS > 0, NUMBERS, 0))
NEW = TABLE.head(8).assign(town=["unseen", *TABLE.town[1:8]])
POLICIES = NEW[:3].assign(far=2.0)
NOTES = pd.DataFrame({"note": [f"kind{i % 7} of thing{i % 11}, größe {i % 13}" for i in ROW]})
DAYS = pd.DataFrame(
    {"x": NUMBERS[:, 0], "day": TABLE.when.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")}
)
SALES = pd.DataFrame(
    {
        "shop": np.array(["a", "b"])[ROW % 2],
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(ROW // 2, "D"),
        "offer": ROW % 9 == 0,
        "units": AMOUNT + 3 * (ROW // 2 % 7 == 0),
    }
)
STORES = pd.DataFrame({"store": ROW % 25, "x": NUMBERS[:, 0]})
PLAIN = ["x", "far", "colour", "town", "flag"]
SMALL = {"hidden": (5, 4), "epochs": 15, "n_members": 2, "random_state": 0, "n_jobs": 1}
# Ambiguous unless the model remembers how its training file was written.
LATER_FILE = "x;day\n1,250;01/02/2021\nnil;03/04/2021\n"


def resumable():
    return Regressor(**SMALL, precision="float64", checkpoint="run.checkpoint")


def unpickled(name):
    return pickle.loads(Path(name).read_bytes())


def later_file(model):
    Path("later.csv").write_text(LATER_FILE)
    return model.predict(Files("later.csv"))


def in_pieces(model):
    return model.partial_fit(NUMBERS, AMOUNT).predict(NUMBERS[:8])


def objective(f, result, network, files):
    forward = network.forward(result.theta, NUMBERS[:2]).ravel()
    return [f.value(result.theta), result.value, *forward, files.max_memory == "1GB"]


QUESTIONS = {
    "classes.safetensors": lambda name: load(name).predict_proba(NEW),
    "quantiles.safetensors": lambda name: load(name).predict(NEW),
    "counts.safetensors": lambda name: load(name).predict(NEW),
    "labels.safetensors": lambda name: load(name).decision_function(SPARSE[:8]),
    "from_file.safetensors": lambda name: later_file(load(name)),
    "in_pieces.safetensors": lambda name: in_pieces(load(name)),
    "curve.safetensors": lambda name: load(name)(NUMBERS[:8, 0]),
    "run.checkpoint": lambda name: resumable().fit(TABLE, AMOUNT).predict(NEW),
    "classes.pickle": lambda name: unpickled(name).predict_proba(NEW),
    "unfitted.pickle": lambda name: unpickled(name).quantiles,
    "curve.pickle": lambda name: unpickled(name)(NUMBERS[:8, 0]),
    "mathematics.pickle": lambda name: objective(*unpickled(name)),
    "mlp_classifier.pickle": lambda name: unpickled(name).predict_proba(NUMBERS[:8]),
    "mlp_regressor.pickle": lambda name: in_pieces(unpickled(name)),
}


def with_bars(model, rows):
    return [*np.ravel(model.predict(rows, return_std=True)), *model.jacobian(rows).ravel()]


def with_reasons(model):
    return [
        *model.predict(POLICIES),
        *model.explain(POLICIES).values.ravel(),
        *model.feature_importances_,
    ]


SINCE_FORMAT_2 = {
    "text.safetensors": lambda name: load(name).predict(NOTES[:8]),
    "later.safetensors": lambda name: with_bars(load(name), DAYS[-8:]),
    "pricing.safetensors": lambda name: with_reasons(load(name)),
    "flagging.safetensors": lambda name: [load(name).threshold_, *load(name).predict(NEW)],
    "formulas.safetensors": lambda name: in_pieces(load(name)),
    "smooth.safetensors": lambda name: with_bars(load(name), NUMBERS[100:104]),
    "distilled.safetensors": lambda name: load(name).predict(POLICIES),
    "sparse.safetensors": lambda name: load(name).predict(SPARSE[:8]),
    "surface.safetensors": lambda name: load(name)(NUMBERS[:8, [0, 1, 2, 0]]),
}


def forecast(model):
    return model.predict(SALES[:-10], SALES[-10:].drop(columns="units")).select_dtypes("float")


def curves(model):
    return [*model.predict(NEW), *model.predict_survival(NEW, [10, 12]).ravel()]


def oddness(model):
    filled = model.impute(NEW[PLAIN].assign(far=np.nan))
    return [*model.score_samples(NEW[PLAIN]), *model.transform(NEW[PLAIN]).ravel(), *filled.far]


def decided(model):
    scores = [model.threshold_, model.scores_["cost"], model.scores_["hits"]]
    return [*scores, *model.predict(NEW), *model.transform(NEW).ravel()]


def hits(y, predicted, sample_weight):
    return np.average(y == predicted, weights=sample_weight)


SINCE_FORMAT_3 = {
    "forecaster.safetensors": lambda name: forecast(load(name)),
    "survival.safetensors": lambda name: curves(load(name)),
    "autoencoder.safetensors": lambda name: oddness(load(name)),
    "costs.safetensors": lambda name: decided(load(name)),
    "codes.safetensors": lambda name: load(name).predict(STORES[:8]),
    "forecaster.pickle": lambda name: forecast(unpickled(name)),
    "survival.pickle": lambda name: curves(unpickled(name)),
    "autoencoder.pickle": lambda name: oddness(unpickled(name)),
}
# The questions that each format's folder answers, from format 1 on.
BY_FORMAT = list(accumulate([QUESTIONS, SINCE_FORMAT_2, SINCE_FORMAT_3], operator.or_))


def write_other_tasks():
    small = {"preset": "fast", "random_state": 0, "n_jobs": 1}
    series = {"time_column": "day", "series_column": "shop", "known": ["offer"]}
    outcomes = pd.DataFrame({"time": AMOUNT.round(1), "event": ROW % 4 > 0})
    deciding = {"costs": {"false_positive": 1, "false_negative": 3}, "positive": False}
    models = {
        "forecaster": Forecaster(5, **series, **small, quantiles=(0.1, 0.9)).fit(SALES, "units"),
        "survival": SurvivalRegressor(**SMALL).fit(TABLE, outcomes),
        "autoencoder": Autoencoder(**small).fit(TABLE[PLAIN]),
        "costs": Classifier(**SMALL, **deciding, metric=hits, n_components=2).fit(
            TABLE, AMOUNT > 11
        ),
        "codes": Regressor(**SMALL, activation="gelu").fit(STORES, np.sin(STORES.store**2)),
    }
    for name, model in models.items():
        model.save(f"{name}.safetensors")
        if f"{name}.pickle" in SINCE_FORMAT_3:
            Path(f"{name}.pickle").write_bytes(pickle.dumps(model))


def write_newer_models():
    pricing = Regressor(**SMALL, power=1.3, exposure="far", monotone={"x": 1})
    pricing.fit(TABLE.assign(far=1 + ROW % 3), AMOUNT)
    formulas = {"activation": lambda xp, s: s + xp.sin(s), "loss": lambda xp, z, y: (z - y) ** 2}
    several = np.c_[NUMBERS[:40, 0] ** 2, np.exp(NUMBERS[:40, 1])] + 0.01 * np.cos(
        ROW[:40, None] ** 2
    )
    models = {
        "text": Regressor(**SMALL, kinds={"note": "text"}).fit(NOTES, ROW % 7),
        "later": Regressor(**SMALL, time_column="day").fit(
            DAYS, NUMBERS[:, 0] + 9 * (DAYS.day.dt.day == 1)
        ),
        "pricing": pricing,
        "flagging": Classifier(**SMALL, metric="f1").fit(TABLE, AMOUNT > 14),
        "formulas": Regressor(**SMALL, **formulas, precision="float64").fit(NUMBERS, AMOUNT),
        "smooth": Regressor(preset="smooth", n_members=1, random_state=0).fit(
            NUMBERS[:40], several
        ),
        "distilled": pricing.distill(TABLE.assign(far=1), hidden=3),
        "sparse": Regressor(**SMALL, preset="plain").fit(SPARSE, AMOUNT),
        "surface": approximate(lambda X: X.sum(axis=1) ** 2, [(-1, 1)] * 4, tolerance=0.1),
    }
    for name, model in models.items():
        model.save(f"{name}.safetensors")


def write_models():
    classes = Classifier(**SMALL, class_weight={"low": 2.0}).fit(TABLE, LABEL)
    curve = approximate(lambda X: np.sin(X[:, 0]), [(-1, 1)], tolerance=1e-2)
    models = {
        "classes": classes,
        "quantiles": Regressor(**SMALL, quantiles=(0.9, 0.1)).fit(TABLE, AMOUNT),
        "counts": Regressor(**SMALL, preset="plain", loss="poisson").fit(TABLE, AMOUNT.round()),
        "labels": Classifier(**SMALL, loss="hinge").fit(SPARSE, NUMBERS[:, :2] > 0.5),
        "in_pieces": Regressor(**SMALL, precision="float64").partial_fit(NUMBERS, AMOUNT),
        "curve": curve,
    }
    for name, model in models.items():
        model.save(f"{name}.safetensors")
    network = Network([3, 4, 1], "tanh")
    f = Objective(network, NUMBERS[:20], AMOUNT[:20], "huber", 2.0, delta=0.5)
    pickles = {
        "classes": classes,
        "unfitted": Regressor(quantiles=(0.25, 0.75)),
        "curve": curve,
        "mathematics": (
            f,
            minimize(f, network.init(0), max_iter=2),
            network,
            Files("a", max_memory="1GB"),
        ),
        "mlp_classifier": MLPClassifier(4, max_iter=5, random_state=0).fit(NUMBERS, LABEL),
        "mlp_regressor": MLPRegressor(hidden_layer_sizes=4, random_state=0).partial_fit(
            NUMBERS, AMOUNT
        ),
    }
    for name, thing in pickles.items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(thing))


def write_from_file():
    frame = pd.DataFrame({"id": ROW, "x": TABLE.x + 2, "day": TABLE.when, "y": AMOUNT.round(2)})
    frame.to_csv("t.csv", sep=";", decimal=",", na_rep="nil", date_format="%d/%m/%Y", index=False)
    command = "train t.csv --target y --missing nil --hidden 4 --epochs 15 --n-members 1 -q"
    with suppress(SystemExit):
        main([*command.split(), "-o", "from_file.safetensors"])


def write_checkpoint():
    def interrupt(self, member, epoch):
        if (member, epoch.number) == (1, 6):
            raise KeyboardInterrupt

    with patch.object(Silence, "advance", interrupt), suppress(KeyboardInterrupt):
        resumable().fit(TABLE, AMOUNT)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    (folder := Path(sys.argv[1])).mkdir()
    with chdir(folder):
        write_models()
        write_newer_models()
        write_other_tasks()
        write_from_file()
        write_checkpoint()
        unfinished = Path("run.checkpoint").read_bytes()
        answers = {name: np.asarray(ask(name)).tolist() for name, ask in BY_FORMAT[-1].items()}
        Path("run.checkpoint").write_bytes(unfinished)
        Path("answers.json").write_text(json.dumps(answers) + "\n")
        for scrap in Path().glob("*.csv"):
            scrap.unlink()
