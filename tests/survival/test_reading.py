"""Durations and events as people write them, in Python and at the command line."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lifetimes import QUICK, lifetimes
from numpy.testing import assert_allclose

from tightknit import DataWarning, Files, SurvivalRegressor, load

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X, Y = lifetimes(300)
X, Y = X.round(3), Y.assign(days=Y.days.round())
TRAIN = "train", "rows.csv", "--target", "days", "--event", "died", "--n-members", 2, "-o", "m"


@pytest.fixture(scope="module")
def model():
    return SurvivalRegressor(**QUICK).fit(X, Y)


def changed(name, value):
    y = Y.astype({"died": int}).astype({name: object})
    y.loc[7, name] = value
    return y.infer_objects()


FORMS = {
    "array": Y.to_numpy(float),
    "list": Y.to_numpy().tolist(),
    "records": Y.to_records(index=False),
    "records, event first": Y[["died", "days"]].to_records(index=False),
    "polars": pl.from_pandas(Y),
    "nullable": Y.convert_dtypes(),
    "yes and no": Y.assign(died=np.where(Y.died, "Yes", "no")),
    "true and false": Y.assign(died=np.where(Y.died, "TRUE", "false")),
    "categorical": Y.assign(died=pd.Categorical(np.where(Y.died, "yes", "no"))),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_y_gives_one_model(model, form):
    other = SurvivalRegressor(**QUICK).fit(X, FORMS[form])
    assert (other.predict(X) == model.predict(X)).all()
    assert other.score(X, Y) == model.score(X, FORMS[form]) == model.score(X, Y[["died", "days"]])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["nullable", "yes and no", "true and false"])
def test_files_give_the_same_model(model, form, tmp_path):
    X.join(FORMS[form]).to_csv(tmp_path / "rows.csv", index=False)
    files = Files(tmp_path / "rows.csv")
    other = SurvivalRegressor(**QUICK).fit(files, ["days", "died"])
    assert_allclose(other.predict(X), model.predict(X), atol=1e-5)
    assert model.score(files, ["days", "died"]) == model.score(X, Y)
    for table, y in (files, ["days", "died"]), (X, FORMS[form]):
        assert SurvivalRegressor(**QUICK).fit(table, y, X_val=files).scores_["concordance"] > 0.6


MISTAKES = [
    ("days", -3, "'days' has -3.*cannot be negative"),
    ("days", np.nan, "'days' has .*needs a duration"),
    ("died", 2, "'died' has 2.*must be 1"),
    ("died", "maybe", "'died' (has maybe.*must be 1|holds 'maybe')"),
    ("died", np.nan, "'died' has .*cannot be missing"),
]


@pytest.mark.parametrize(("name", "value", "said"), MISTAKES)
def test_a_bad_cell_is_named(model, name, value, said, tmp_path):
    X.join(y := changed(name, value)).to_csv(tmp_path / "rows.csv", index=False)
    in_file = Files(tmp_path / "rows.csv"), ["days", "died"]
    for method in SurvivalRegressor().fit, model.evaluate, model.score:
        for arguments, place in ((X, y), "row 7"), (in_file, "line 9"):
            with pytest.raises(ValueError, match=said) as caught:
                method(*arguments)
            assert place in str(caught.value)


@pytest.mark.parametrize(
    ("y", "said"),
    [
        (Y.assign(died=0), "no events.*'died'"),
        (Y.assign(days=0), "Every duration"),
        (Y[["died", "days"]], "swapped"),
        (Y.days, "must be two columns"),
        ((Y.days, Y.died), "column_stack"),
        (Y.assign(more=1), "must be two columns"),
        (changed("days", np.inf), "row 7.*finite"),
        (changed("days", "long"), "row 7.*must be a number"),
        (Y.assign(days=pd.to_timedelta(Y.days, "D")), "spans of time"),
        (pl.from_pandas(Y.assign(days=pd.to_timedelta(Y.days, "D"))), "spans of time"),
    ],
)
def test_a_bad_y_is_refused(y, said):
    with pytest.raises(ValueError, match=said):
        SurvivalRegressor().fit(X, y)


def test_rows_with_no_events_are_not_scored(model):
    for method in model.evaluate, model.score:
        with pytest.raises(ValueError, match=r"no events.*'died'.*300 rows"):
            method(X, Y.assign(died=0))


@pytest.mark.parametrize("times", [-1, np.nan, "soon", [[1, 2]], None])
def test_bad_times_are_refused(model, times):
    with pytest.raises(ValueError, match="times must be numbers"):
        model.predict_survival(X, times)


def test_whole_months_give_steps_and_zero_is_a_duration():
    y = Y.assign(days=Y.days // 60)
    curves = SurvivalRegressor(**QUICK).fit(X, y).predict_survival(X, [0, 0.9, 1])
    assert (curves[:, 0] == curves[:, 1]).all() and (curves[:, 2] < curves[:, 1]).all()
    assert curves[:, 0].mean() == pytest.approx(1 - (y.died & (y.days == 0)).mean(), abs=0.03)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
@pytest.mark.parametrize(
    "y",
    [
        Y.assign(died=True),
        Y.assign(died=np.arange(300) == 5),
        Y.assign(days=12),
        Y.assign(days=12, died=True),
        Y.assign(days=np.where(Y.died, 0, Y.days)),
        Y.assign(days=Y.days * 1e-12),
        Y.assign(days=Y.days**8),
        Y[:6],
    ],
)
def test_odd_outcomes_give_sound_curves(y, tmp_path):
    model = SurvivalRegressor(**QUICK).fit(X[: len(y)], y, assess=True)
    curves = model.predict_survival(X, np.sort(y.days.astype(float)))
    assert np.isfinite(curves).all() and (np.diff(curves) <= 0).all()
    model.save(tmp_path / "model")
    assert np.isfinite(load(tmp_path / "model").predict(X)).all()


def test_a_column_that_gives_the_event_away_is_reported():
    with pytest.warns(DataWarning, match="'cause' alone all but gives 'died' away"):
        SurvivalRegressor(**QUICK).fit(X.assign(cause=np.where(Y.died, "heart", "none given")), Y)


@pytest.mark.slow
def test_the_command_line(run):
    X.join(FORMS["yes and no"]).to_csv("rows.csv", index=False)
    said = run(*TRAIN, "--increasing", "age", "--test", "rows.csv", "--report", "report.html")
    assert "target (survival)" in said.err and "kaplan meier" in said.err
    said = run("predict", "m", "rows.csv", "--at", "30,182.5,9000", "--median", "--explain", 1)
    found, model = pd.read_csv(io.StringIO(said.out)), load("m")
    curves = ["survival_30", "survival_182.5", "survival_9000"]
    assert list(found) == ["risk", *curves, "median", "reason_1", "reason_1_effect"]
    assert_allclose(found[curves[:2]], model.predict_survival(X, [30, 182.5]), atol=1e-5)
    assert_allclose(found.risk, model.predict(X), atol=1e-5)
    assert found.survival_9000.isna().all() and "9000 is unknown" in said.err
    scores = json.loads(run("evaluate", "m", "rows.csv", "--json").out)
    assert scores["concordance"] == pytest.approx(model.score(X, Y))
    assert "follow-up" in run("inspect", "m").out
    run(*TRAIN, "--start-from", "m")


@pytest.mark.slow
def test_flags_that_do_not_apply_are_refused(run):
    X.join(Y).to_csv("rows.csv", index=False)
    run(*TRAIN)
    run("train", "rows.csv", "--target", "days", "--preset", "fast", "-o", "r")
    for command, said in (
        ((*TRAIN, "--task", "regression"), "--event does not apply to regression"),
        ((*TRAIN, "--target", "age"), "give one --target"),
        ((*TRAIN, "--quantiles", "0.5"), "--quantiles does not apply to survival"),
        ((*TRAIN, "--start-from", "r"), "not for survival"),
        (("train", "rows.csv", "--target", "days", "--task", "survival"), "--event"),
        (("predict", "r", "rows.csv", "--at", "0"), "--at does not apply to regression"),
        (("predict", "m", "rows.csv", "--at", "soon"), "--at takes numbers"),
        (("predict", "m", "rows.csv", "--proba"), "--at"),
        (("predict", "m", "rows.csv", "--std"), "is for regression"),
    ):
        assert said in run(*command, status=2).err
