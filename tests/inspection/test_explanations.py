"""Shapley values, against their definition and against known functions."""

import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from cases import PENGUINS, assert_close
from scipy.special import logit, softmax
from sklearn.feature_selection import SelectFromModel

import tightknit
from tightknit import Classifier, Regressor
from tightknit.inspection import shapley
from tightknit.runtime import progress

QUICK = {"preset": "fast", "n_members": 2, "epochs": 15, "random_state": 0}
pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")


def by_definition(predict, row, background):
    columns, worth = list(row.index), {}
    for size in range(len(columns) + 1):
        for some in itertools.combinations(columns, size):
            worth[frozenset(some)] = predict(background.assign(**row[list(some)])).mean(axis=0)
    return [
        sum(
            (worth[some | {column}] - value) / math.comb(len(columns) - 1, len(some))
            for some, value in worth.items()
            if column not in some
        )
        / len(columns)
        for column in columns
    ]


@pytest.fixture(scope="module")
def mixed():
    """Its two columns of many labels get inputs together, and the gaps get flags."""
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": np.where(random.random(900) < 0.2, np.nan, random.normal(size=900))})
    X["shop"], X["item"] = (random.choice([f"{c}{i}" for i in range(20)], 900) for c in "ab")
    X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=900), "D")
    X["years"] = random.uniform(0.5, 2, 900)
    signal = X.x.fillna(1) * (X.shop < "a15") + (X["item"] < "b15") * (X.day.dt.day_of_week < 3)
    return X, signal.to_numpy()


CASES = {
    "amounts": (Regressor(), lambda s: s, Regressor.predict),
    "quantiles": (Regressor(quantiles=(0.1, 0.9)), np.exp, Regressor.predict),
    "exposure": (Regressor(loss="poisson", exposure="years"), np.exp, Regressor.predict),
    "two classes": (Classifier(), lambda s: s > 0.5, lambda m, X: logit(m.predict_proba(X)[:, 1])),
    "margins": (Classifier(loss="hinge"), lambda s: s > 0.5, Classifier.decision_function),
    "labels": (Classifier(), lambda s: np.c_[s > 0, s > 1], lambda m, X: logit(m.predict_proba(X))),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_small_models_get_exact_values(case, mixed):
    (model, target, predict), (X, signal) = CASES[case], mixed
    model.set_params(**QUICK).fit(X, target(signal))
    found = model.explain(X[:2], background=X[10:18])
    expected = by_definition(lambda rows: predict(model, rows), X.iloc[1], X[10:18])
    assert_close(found.values[1], np.array(expected), 1e-4)
    assert_close(found.base_values[0], predict(model, X[10:18]).mean(axis=0), 1e-4)
    assert found.feature_names == list(X) and found.data[1, 1] == X.shop[1]
    typical = model.explain(X[:20])
    assert_close(typical.values.sum(axis=1) + typical.base_values, predict(model, X[:20]), 1e-4)


def test_sampled_values_are_close_to_exact_ones_and_add_up(mixed, monkeypatch):
    X, signal = mixed
    model = Regressor(**QUICK).fit(X, signal)
    exact = model.explain(X[:10], background=X[50:100])
    monkeypatch.setattr(shapley, "_EXACT_IF_GIVEN", 0)
    sampled = model.explain(X[:10], background=X[50:100])
    assert (sampled.values != exact.values).any()
    assert_close(sampled.values, exact.values, 0.03)
    assert_close(sampled.values.sum(axis=1), exact.values.sum(axis=1), 1e-5)
    assert_close(model.explain(X[3:4], background=X[50:100]).values, sampled.values[3:4], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_members_own_permutations_add_up_to_the_ensembles_values(case, mixed, monkeypatch):
    (model, target, predict), (X, signal) = CASES[case], mixed
    model.set_params(**QUICK | {"n_members": 3}).fit(X, target(signal))
    exact = model.explain(X[:5], background=X[50:100])
    monkeypatch.setattr(shapley, "_EXACT_IF_GIVEN", 0)
    sampled = model.explain(X[:5], background=X[50:100])
    assert model._model.task.explains_linearly == (case not in ("quantiles", "exposure"))
    assert_close(sampled.values, exact.values, 0.05)
    assert_close(sampled.values.sum(axis=1) + sampled.base_values, predict(model, X[:5]), 1e-4)


@pytest.mark.slow
def test_an_additive_function_gives_its_terms():
    X = np.random.default_rng(0).uniform(-2, 2, (4000, 12))
    terms = np.zeros_like(X)
    terms[:, :3] = np.c_[2 * X[:, 0], X[:, 1] ** 2, np.sin(2 * X[:, 2])]
    model = Regressor(preset="fast", random_state=0).fit(X, terms.sum(axis=1))
    errors = model.explain(X[:50]).values - (terms[:50] - terms.mean(axis=0))
    assert np.sqrt(np.mean(errors**2, axis=0)).max() < 0.08
    assert np.argsort(-model.feature_importances_)[:3].tolist() == [0, 1, 2]


def test_many_classes_add_up_to_their_probabilities_and_survive_saving(tmp_path):
    table = pd.read_csv(PENGUINS).assign(id=np.arange(344))
    species = table.pop("species")
    model = Classifier(**QUICK).fit(table, species)
    found = model.explain(table[:5])
    assert found.values.shape == (5, 8, 3) and not found.values[:, -1].any()
    totals = found.values.sum(axis=1) + found.base_values
    assert_close(softmax(totals, axis=1), model.predict_proba(table[:5]), 1e-4)
    model.save(tmp_path / "model")
    for other in (tightknit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (other.explain(table[:5]).values == found.values).all()
        assert (other.feature_importances_ == model.feature_importances_).all()
    assert model.explain(table[:0]).values.shape == (0, 8, 3)
    with pytest.raises(ValueError, match="background has no rows"):
        model.explain(table[:1], background=table[:0])


def test_text_is_one_column_and_counts_though_it_never_repeats():
    random = np.random.default_rng(0)
    words = random.choice([f"word{i}" for i in range(40)], (600, 6))
    X = pd.DataFrame({"x": random.normal(size=600), "note": list(map(" ".join, words))})
    y = 3.0 * np.isin(words, ["word1", "word2", "word3"]).sum(axis=1) + 0.3 * X.x
    model = Regressor(**QUICK).fit(X, y)
    found = model.explain(X[:30])
    assert_close(found.values.sum(axis=1) + found.base_values, model.predict(X[:30]), 1e-4)
    assert found.values[:, 1].std() > 3 * found.values[:, 0].std()
    assert model.feature_importances_[1] > 0.7


def test_sparse_rows_are_explained_by_their_entries():
    X = scipy.sparse.random_array((1500, 400), density=0.03, format="csr", random_state=0)
    model = Regressor(**QUICK).fit(X, y := X[:, :5].sum(axis=1))
    found = model.explain(rows := X[np.argsort(-y)[:6]])
    assert_close(found.values.sum(axis=1) + found.base_values, model.predict(rows), 1e-4)
    assert not found.values[rows.toarray() == 0].any()
    assert set(np.argsort(-model.feature_importances_)[:5]) == set(range(5))


def test_importances_select_columns_of_a_frame():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 5)), columns=list("abcde"))
    X.insert(0, "id", np.arange(1000))
    selector = SelectFromModel(Classifier(preset="fast", random_state=0)).fit(X, X.b * X.e > 0)
    assert selector.get_feature_names_out().tolist() == ["b", "e"]
    assert selector.estimator_.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.slow
def test_shap_draws_them(mixed):
    import matplotlib.pyplot as plt
    import shap

    plt.switch_backend("Agg")
    X, signal = mixed
    found = Regressor(**QUICK).fit(X, signal).explain(X[:40]).to_shap()
    assert isinstance(found, shap.Explanation)
    for plot, part in [("waterfall", 0), ("beeswarm", ...), ("bar", ...), ("scatter", "shop")]:
        plt.figure()
        shown = found if part is ... else found[:, part] if part else found[part]
        getattr(shap.plots, plot)(shown, show=False)
        assert plt.gcf().axes
    plt.close("all")


@pytest.mark.slow
def test_shap_draws_missing_labels_and_dates(mixed):
    import matplotlib.pyplot as plt
    import shap

    plt.switch_backend("Agg")
    X, signal = mixed
    model, X = Regressor(**QUICK).fit(X, signal), X[:12].copy()
    X.loc[0, ["x", "shop", "day"]] = None
    found = model.explain(X).to_shap()
    for plot, shown, options in [
        ("force", found[0], {"matplotlib": True, "contribution_threshold": 0}),
        ("bar", found[0], {}),
        ("waterfall", found[0], {}),
        ("scatter", found[:, "shop"], {"color": found[:, "day"]}),
        ("heatmap", found, {}),
    ]:
        getattr(shap.plots, plot)(shown, show=False, **options)
        plt.gcf().canvas.draw()
        words = " ".join(text.get_text() for text in plt.gcf().findobj(plt.Text))
        assert "None" not in words and ("missing" in words or plot in ("scatter", "heatmap"))
        plt.close("all")
    assert "missing" in shap.plots.force(found).html()


@pytest.mark.slow
def test_the_command_writes_reasons_and_shows_progress(run, frame, monkeypatch):
    run("train", "data.csv", "--target", "amount", "--preset", "fast", "--drop", "word")
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    said = run("predict", "model.safetensors", "data.csv", "--explain", 2, "-o", "out.csv")
    written, found = pd.read_csv("out.csv"), tightknit.load("model.safetensors").explain(frame)
    assert list(written) == ["amount", "reason_1", "reason_1_effect", "reason_2", "reason_2_effect"]
    strongest = np.abs(found.values).argmax(axis=1)
    assert written.reason_1.tolist() == [found.feature_names[i] for i in strongest]
    assert_close(written.reason_1_effect, found.values[np.arange(120), strongest], 1e-5)
    assert "explained 1 of 120 rows" in said.err
    assert (
        "--explain must"
        in run("predict", "model.safetensors", "data.csv", "--explain", 0, status=2).err
    )


@pytest.mark.slow
@pytest.mark.parametrize("threshold", [0.5, 0.999999])
def test_the_command_can_explain_only_the_flagged_rows(run, mixed, threshold):
    X, signal = mixed
    model = Classifier(**QUICK, positive="fraud").fit(X, np.where(signal > 0.8, "fraud", "honest"))
    model.save("model.safetensors")
    X[:40].to_csv("new.csv", index=False)
    command = "predict", "model.safetensors", "new.csv", "--threshold", threshold
    run(*command, "--explain", 2, "-o", "all.csv")
    run(*command, "--explain", 2, "--flagged-only", "-o", "some.csv")
    run(*command, "--explain", 2, "--flagged-only", "-o", "some.parquet")
    every, some = (
        pd.read_csv(name, dtype=str, na_filter=False) for name in ("all.csv", "some.csv")
    )
    is_flagged = every.y == "fraud"
    assert is_flagged.any() == (threshold == 0.5) and some.y.equals(every.y)
    assert some[is_flagged].equals(every[is_flagged])
    assert (some[~is_flagged].iloc[:, 1:] == "").all(axis=None)
    assert pd.read_parquet("some.parquet").reason_2_effect.notna().tolist() == is_flagged.tolist()
    assert "needs --explain" in run(*command, "--flagged-only", status=2).err
    Regressor(**QUICK).fit(X, signal).save("model.safetensors")
    assert "two classes" in run(*command[:3], "--explain", 1, "--flagged-only", status=2).err
