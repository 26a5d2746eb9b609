"""Whatever a fold's targets are, the members that hold it out get the same weights, to the bit."""

import numpy as np
import pandas as pd
import pytest
from isolation import assert_isolated, held_out_rows, trained

from tightknit import Classifier, Files, Regressor
from tightknit.encoding.dates.holidays import Holidays
from tightknit.encoding.numbers import Numbers
from tightknit.encoding.target_encoding.categories import TargetEncoding
from tightknit.encoding.target_encoding.combinations import Combinations
from tightknit.encoding.text.bag_of_words import TextScores
from tightknit.encoding.text.sentences import Sentences

pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")

QUICK = {"preset": "fast", "epochs": 2, "n_members": 3, "random_state": 0, "n_jobs": 1}
N_ROWS = 1500


def category(random, n_labels=40):
    codes = random.integers(n_labels, size=N_ROWS)
    return {f"of {n_labels}": [f"v{code}" for code in codes]}, random.normal(size=n_labels)[codes]


def integer_codes(random):
    codes = random.integers((80, 30), size=(N_ROWS, 2)).T
    effects = 2 * random.normal(size=80)[codes[0]] + random.normal(size=30)[codes[1]] / 2
    return {"store": codes[0], "aisle": codes[1]}, effects


def categories(random):
    columns, effects = zip(*(category(random, n) for n in (3, 20, 30, 400)), strict=True)
    table = {k: v for column in columns for k, v in column.items()}
    pairs = pd.DataFrame(table).groupby(["of 20", "of 30"]).ngroup()
    return table, sum(effects) + 3 * random.normal(size=600)[pairs]


def text(random, n_texts=N_ROWS):
    words = np.array(["".join(word) for word in random.choice(list("abcdefghijk"), (200, 5))])
    drawn = random.integers(200, size=(n_texts, 5))[random.permutation(N_ROWS) % n_texts]
    return {"note": list(map(" ".join, words[drawn]))}, (drawn < 40).sum(axis=1)


def dates(random):
    days = pd.Timestamp("2015-01-01") + pd.to_timedelta(random.integers(1500, size=N_ROWS), "D")
    return {"when": days}, 4.0 * days.day.isin([1, 15, 25])


def wide(random):
    X = random.normal(size=(120, N_ROWS))
    return {f"w{i}": column for i, column in enumerate(X)}, 2 * np.cos(2 * X[-3:]).sum(axis=0)


def mixed(random):
    columns, effects = zip(*(kind(random) for kind in (categories, text, dates)), strict=True)
    return {k: v for column in columns for k, v in column.items()}, sum(effects)


KINDS = {
    "category": (category, TargetEncoding),
    "categories": (categories, Combinations),
    "integer codes": (integer_codes, TargetEncoding),
    "text": (text, TextScores),
    "repeated text": (lambda random: text(random, 400), TextScores),
    "dates": (dates, Holidays),
    "wide": (wide, Numbers),
}


def table_of(kind, n_classes):
    random = np.random.default_rng(0)
    columns, effects = kind(random)
    X = pd.DataFrame({"x": (random.permutation(N_ROWS) + 0.5) / 512} | columns)
    y = X.x.to_numpy() + effects + random.normal(size=N_ROWS)
    ranks = np.argsort(np.argsort(y))
    # Sums of eighths are exact, so the order of the rows cannot change their mean.
    return X, ranks * n_classes // N_ROWS if n_classes else np.round(8 * y) / 8


def check(X, y, train, groups=None):
    """Replace the first fold's targets at random, and return the fit before that."""
    before, changed = trained(train, y), y.copy()
    rows = held_out_rows(before, X)
    rows = rows if groups is None else np.isin(groups, groups[rows])
    changed[rows] = np.random.default_rng(1).choice(np.unique(y)[1:], rows.sum())
    assert_isolated(before, trained(train, changed, before))
    return before


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [0, 2, 3, 40])
@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_column(name, n_classes):
    X, y = table_of(KINDS[name][0], n_classes)
    fit = check(X, y, lambda y: (Classifier if n_classes else Regressor)(**QUICK).fit(X, y))
    assert n_classes > 3 or fit.model.encoder.block(KINDS[name][1])


@pytest.mark.slow
def test_a_pretrained_text_model():
    X, y = table_of(lambda random: text(random, 400), 2)
    model = Classifier(**QUICK, text_model="Xenova/all-MiniLM-L6-v2")
    assert check(X, y, lambda y: model.fit(X, y)).model.encoder.block(Sentences)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [0, 2])
def test_shuffling_a_fold_needs_nothing_kept_but_the_folds_and_the_length(n_classes):
    X, y = table_of(mixed, n_classes)
    model = (Classifier if n_classes else Regressor)(**QUICK)
    before, changed = trained(lambda y: model.fit(X, y), y), y.copy()
    rows = held_out_rows(before, X)
    changed[rows] = np.random.default_rng(1).permutation(y[rows])
    assert_isolated(before, trained(lambda y: model.fit(X, y), changed, before, keeps_units=False))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "default", "n_members": None},
        {"preset": "plain"},
        {"time_column": "when"},
        {"monotone": {"x": 1}},
        {"quantiles": (0.1, 0.9)},
        {"solver": "lbfgs"},
    ],
    ids=str,
)
def test_every_way_of_training(settings):
    X, y = table_of(mixed, 0)
    weights = np.random.default_rng(0).uniform(0.5, 2, N_ROWS)
    check(X, y, lambda y: Regressor(**QUICK | settings).fit(X, y, weights))


def test_the_gaussian_process_that_starts_a_smooth_model():
    X, y = (each[:200] for each in table_of(lambda random: category(random, 3), 0))
    model = Regressor(**QUICK | {"preset": "smooth", "n_members": 1, "hidden": 4})
    with pytest.MonkeyPatch.context() as patch:  # It then trains on all the rows.
        patch.setattr("tightknit.training.members.run.MemberRun.refit", lambda *_: None)
        check(X, y, lambda y: model.fit(X, y, groups=np.arange(200) // 4))


@pytest.mark.slow
@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("kind", [categories, integer_codes, mixed, wide])
def test_streams(run, monkeypatch, kind, has_groups):
    monkeypatch.setattr("tightknit.runtime.budget.SAMPLE_ROWS", 900)
    X, y = table_of(kind, 0)
    groups = np.arange(N_ROWS) % 500 if has_groups else None

    def train(y):
        X.assign(y=y, **{"g": groups} if has_groups else {}).to_csv("t.csv", index=False)
        Regressor(**QUICK).fit(
            Files("t.csv", max_memory="1GB"), "y", groups="g" * has_groups or None
        )

    assert check(X, y, train, groups).training.unsampled
