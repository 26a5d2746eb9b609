"""Python says and scores what the command line does, each in its own terms."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from cases import smooth_table, without_intervals
from sklearn import metrics

from tightknit import Autoencoder, Classifier, DataWarning, Files, Forecaster, Regressor, load
from tightknit.cli.flags import SETTINGS

QUICK = {"hidden": (16,), "epochs": 15, "n_members": 2, "n_jobs": 1, "random_state": 0}
FLAGS = "--hidden", "16", "--epochs", "15", "--n-members", "2", "--threads", "1"
MODEL = "model.safetensors"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "target"), [(Classifier, "grade"), (Regressor, "amount")])
def test_both_doors_give_one_model_and_the_same_scores(run, frame, kind, target):
    run("train", "data.csv", "--target", target, *FLAGS)
    ours, theirs = kind(**QUICK).fit(Files("data.csv"), target, assess=True), load(MODEL)
    assert (ours.scores_, ours.baseline_scores_) == (theirs.scores_, theirs.baseline_scores_)
    described = [model.describe() for model in (ours, theirs)]
    for facts in described:
        del facts["trained_at"], facts["overview"]["trained"]
    assert described[0] == described[1]
    for flags, weights in [((), None), (("--weight", "high"), frame.high)]:
        printed = json.loads(run("evaluate", MODEL, "data.csv", "--json", *flags).out)
        assert list(printed) == list(ours.scores_)
        assert ours.evaluate(frame, frame[target], weights) == pytest.approx(printed)
    batches = ours.predict_batches(Files("data.csv"), keep="code")
    written = pd.read_csv(io.StringIO(run("predict", MODEL, "data.csv", "--keep", "code").out))
    pd.testing.assert_frame_equal(pa.concat_tables(batches).to_pandas(), written)


def test_weighted_scores_of_amounts_are_scikit_learns():
    (X, y), weights = smooth_table(), np.random.default_rng(1).uniform(0.1, 3, 300)
    given = {"sample_weight": weights}
    model = Regressor(quantiles=(0.2,), **QUICK).fit(X, y)
    predicted = model.predict(X)
    assert without_intervals(model.evaluate(X, y, weights)) == pytest.approx(
        {
            "rows": 300,
            "rmse": metrics.root_mean_squared_error(y, predicted, **given),
            "mae": metrics.mean_absolute_error(y, predicted, **given),
            "r2": metrics.r2_score(y, predicted, **given),
            "quantile_loss": metrics.mean_pinball_loss(y, predicted, alpha=0.2, **given),
        }
    )


def test_held_out_scores_are_of_the_validation_rows_and_go_when_they_no_longer_hold():
    (X, y), (X_val, y_val) = smooth_table(), smooth_table(seed=1)
    model = Regressor(**QUICK).fit(X, y, X_val=X_val, y_val=y_val)
    assert model.scores_ == pytest.approx(model.evaluate(X_val, y_val), 1e-5)
    assert model.baseline_scores_["constant"]["r2"] < 0.01
    assert model.partial_fit(X, y).scores_ is None
    assert Regressor(validation_fraction=0, **QUICK).fit(X, y).scores_ is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_scores_are_right_in_any_units(unit):
    X, y = smooth_table()
    usual, other = (Regressor(**QUICK).fit(X, y * size).scores_ for size in (1, unit))
    assert (other["r2"], other["rmse"] / unit) == pytest.approx((usual["r2"], usual["rmse"]), 1e-3)


def test_a_leak_is_named_at_the_users_own_line():
    X, y = smooth_table()
    table = pd.DataFrame(X).add_prefix("x").assign(price=y)
    for features, name in [(table, "'price'"), (table.to_numpy(), "4")]:
        with pytest.warns(DataWarning, match=f"Column {name} alone all but gives") as caught:
            Regressor(**QUICK).fit(features, table.price)
        assert [warning.filename for warning in caught] == [__file__]


def test_new_labels_and_classes_are_counted(frame):
    model = Classifier(**QUICK).fit(frame[["x", "other", "code"]], frame.grade)
    with pytest.warns(DataWarning, match="'code': 120 rows with .* unseen .*: 'B2'"):
        model.predict(frame.assign(code="B2"))
    with pytest.warns(DataWarning, match="no class '9', so it is wrong on 120 rows"):
        assert model.evaluate(frame, np.full(120, 9))["accuracy"] == 0


@pytest.mark.parametrize(
    ("text", "settings", "in_python", "as_flags"),
    [
        ("d,y\n01/02/2024,1\n", {}, "date_order='dmy' or", "--date-order dmy or"),
        ("x,y\n1,1\n2,2\n3,3\n{--y},4\n", {}, "kinds={'x': 'category'}", "--categorical 'x'"),
        ("x,y\n1,1\n2,2\n", {"batch_size": 0}, "batch_size must", "--batch-size must"),
        ("x,y\n1,1\n2,-2\n", {"loss": "poisson"}, "loss='poisson' needs", "--loss poisson needs"),
    ],
)
def test_each_door_words_a_mistake_in_its_own_terms(run, text, settings, in_python, as_flags):
    Path("data.csv").write_text(text)
    with pytest.raises(ValueError, match=in_python):
        Regressor(**settings).fit(Files("data.csv"), "y")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    assert as_flags in run("train", "data.csv", "--target", "y", *flags, status=2).err


def test_every_setting_is_a_keyword_and_a_flag(run):
    estimators = Classifier(), Regressor(), Forecaster(1, time_column=0), Autoencoder()
    assert set(SETTINGS) == {name for each in estimators for name in each.get_params()}
    text = run("train", "--help").out
    absent = [name for name in SETTINGS if f"--{name.replace('_', '-')}" not in text]
    # Their flags have other names, and the command `impute` stands for the last.
    assert absent == ["monotone", "kinds", "warm_start", "verbose", "as_imputer"]


@pytest.mark.slow
def test_a_report_needs_rows_or_an_assessed_fit(tmp_path):
    model = Regressor(**QUICK).fit(*smooth_table(), assess=True)
    model.report(tmp_path / "r.html")
    assert "120 rows held out in training" in (tmp_path / "r.html").read_text("utf-8")
    with pytest.raises(ValueError, match="assess=True"):
        model.fit(*smooth_table()).report(tmp_path / "r.html")


def test_a_lone_quantile_can_be_trained_further():
    X = np.random.default_rng(0).normal(size=(40, 2))
    model = Regressor(quantiles=0.3, **QUICK).partial_fit(X, X[:, 0]).partial_fit(X, X[:, 0])
    assert model.settings_["quantiles"] == (0.3,)


def test_score_judges_a_subclasss_own_predictions():
    class Contrary(Classifier):
        def predict(self, X):
            return 1 - super().predict(X[:, :2])

    X = np.random.default_rng(0).normal(size=(90, 3))
    y = (X[:, 0] > 0).astype(int)
    model = Contrary(**QUICK).fit(X[:, :2], y)
    assert model.score(X, y) == np.mean(model.predict(X) == y)


def test_files_are_scored_with_an_array_of_weights(frame):
    model = Regressor(**QUICK).fit(frame[["x", "other"]], frame.amount)
    weights = np.arange(120.0)
    expected = model.score(frame, frame.amount, weights)
    assert model.score(Files("data.csv"), "amount", weights) == pytest.approx(expected)
    with pytest.raises(ValueError, match="119 values for 120 rows"):
        model.score(Files("data.csv"), "amount", weights[1:])


def test_an_errors_arguments_are_plain_text():
    with pytest.raises(ValueError, match=r"^header must be a line") as caught:
        Files("a", header=0)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert copy.args == caught.value.args == (str(copy),) and "\0" not in str(copy)
