"""What a fitted survival model predicts, and how it combines with the other features."""

import base64
import json
import pickle
import re

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from compiled import Compiled, needs_compiler
from lifetimes import QUICK, lifetimes, true_survival
from numpy.testing import assert_allclose
from scipy import sparse
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from tightknit import DataWarning, Files, Regressor, SurvivalRegressor, load

pytestmark = pytest.mark.filterwarnings("error")

(X, Y), (X_NEW, Y_NEW), TIMES = lifetimes(), lifetimes(seed=1), [20, 50, 100, 200]


@pytest.fixture(scope="module")
def model():
    return SurvivalRegressor(n_jobs=1, random_state=0).fit(*lifetimes(3000), assess=True)


def error_of(model, X=X_NEW):
    return np.abs(model.predict_survival(X, TIMES) - true_survival(X_NEW, TIMES)).mean()


@pytest.mark.slow
def test_curves_are_right_and_cross(model):
    assert error_of(model) < 0.03
    pair = pd.DataFrame({"age": 0.0, "noise": 0.0, "arm": ["surgery", "drugs"]})
    early, late = model.predict_survival(pair, [30, 200]).T
    assert early[0] < early[1] - 0.15 and late[0] > late[1] + 0.08


def test_curves_never_rise_and_halve_at_the_median(model):
    curves = model.predict_survival(X_NEW, np.linspace(0, model.follow_up_, 1000))
    assert (np.diff(curves) <= 0).all() and (curves[:, 0] == 1).all() and curves.min() >= 0
    medians = model.predict_median(rows := X_NEW[X_NEW.age > 0][:20])
    assert_allclose(np.diag(model.predict_survival(rows, medians)), 0.5)
    assert model.predict_survival(X_NEW[:0], TIMES).shape == (0, 4)
    assert model.predict_median(X_NEW[:0]).shape == (0,)


def test_what_lies_past_the_follow_up_is_unknown(model):
    with pytest.warns(DataWarning, match="Survival at 500 is unknown"):
        curves = model.predict_survival(X_NEW, [500, 100])
    assert np.isnan(curves[:, 0]).all() and np.isfinite(curves[:, 1]).all()
    short = Y.assign(days=Y.days.clip(upper=60), died=Y.died & (Y.days <= 60))
    model = SurvivalRegressor(**QUICK).fit(X, short)
    with pytest.warns(DataWarning, match="median time is unknown for .* follow-up, 60"):
        medians = model.predict_median(X_NEW)
    assert (np.isnan(medians) == (model.predict_survival(X_NEW, 60)[:, 0] > 0.5)).all()
    assert model.follow_up_ == 60
    assert np.isfinite(model.evaluate(X_NEW, Y_NEW)["integrated_brier"])


def test_no_time_past_the_longest_duration_is_guessed_in_silence(model):
    longest = lifetimes(3000)[1].days.max()
    assert 0.95 * longest < model.follow_up_ < longest
    with pytest.warns(DataWarning, match="may be a guess"):
        assert np.isfinite(model.predict_survival(X_NEW, [longest, longest + 1e-9])).all()


def test_held_out_scores_are_those_of_fresh_rows(model):
    fresh, scores = model.evaluate(*lifetimes(20_000, 2)), model.scores_
    for name in "concordance", "integrated_brier":
        assert scores[f"{name}_low"] < fresh[name] < scores[f"{name}_high"]
    assert list(model.baseline_scores_) == ["linear", "kaplan_meier"]
    assert model.held_out_predictions_.shape == (3000,)


def test_noise_does_not_seem_to_be_learned():
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.normal(size=(600, 20))).add_prefix("x")
    noise["code"] = [f"c{code}" for code in random.integers(150, size=600)]
    with pytest.warns(DataWarning, match="constant prediction"):
        scores = SurvivalRegressor(n_jobs=1, random_state=0).fit(noise, Y).scores_
    assert scores["concordance_low"] < 0.5 and scores["concordance"] < 0.54


def test_reasons_and_derivatives(model):
    rows = X_NEW[:5]
    reasons, risks = model.explain(rows), model.predict(rows)
    assert_allclose(reasons.values.sum(axis=1) + reasons.base_values, risks, atol=1e-4)
    assert reasons.output_names == ["risk"] and model.feature_importances_.argmin() == 1
    ends = [model.predict(rows.assign(age=rows.age + step)) for step in (-1e-3, 1e-3)]
    assert_allclose(model.jacobian(rows)[:, 0, 0], (ends[1] - ends[0]) / 2e-3, rtol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_a_direction_holds_at_every_time(sign):
    model = SurvivalRegressor(monotone={"noise": sign, "age": 1}, n_jobs=1, random_state=0)
    model.fit(X, Y)
    for name, direction in ("noise", sign), ("age", 1):
        tables = [X_NEW.assign(**{name: X_NEW[name] * 0.01 + x}) for x in np.linspace(-2, 2, 9)]
        curves = model.predict_survival(pd.concat(tables), TIMES).reshape(9, -1)
        assert (direction * np.diff(curves, axis=0) <= 1e-6).all()


def test_weights_choose_the_rows_that_count():
    both = pd.concat([X, lifetimes(seed=3)[0]]), pd.concat([Y, Y.assign(days=Y.days / 3)])
    weighted = SurvivalRegressor(**QUICK).fit(*both, np.repeat([1, 1e-3], 600))
    assert error_of(weighted) < 0.06 < 0.12 < error_of(SurvivalRegressor(**QUICK).fit(*both))


def test_groups_are_held_out_whole(fits):
    groups = np.arange(600) % 40
    SurvivalRegressor(**QUICK).fit(X, Y, groups=groups)
    assert all(not np.isin(groups[fold], groups[~fold]).any() for fold in fits[0].encoded.folds)


@pytest.mark.slow
def test_recent_rows_short_follow_up_is_not_taken_for_drift():
    random = np.random.default_rng(0)
    waited = random.uniform(1, 200, 600).round()
    ends = random.exponential(100 * np.exp(-X.age))
    table = X.assign(joined=pd.Timestamp("2025-01-01") - pd.to_timedelta(waited, "D"))
    y = np.column_stack([np.minimum(ends, waited), ends <= waited])
    for time_column in None, "joined":
        model = SurvivalRegressor(time_column=time_column, **QUICK).fit(table, y, assess=True)
        assert model.scores_["concordance"] > 0.65
    ends = ends * np.where(waited < 100, 0.2, 1)
    with pytest.warns(DataWarning, match="drifts with column 'joined'"):
        SurvivalRegressor(**QUICK).fit(table, np.c_[np.minimum(ends, waited), ends <= waited])


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "plain"},
        {"preset": "best", "epochs": 15, "n_members": 15},
        {"hidden": ()},
        {"solver": "lbfgs", "C": 0.1, "hidden": 8},
        {"solver": "newton", "C": 0.1, "hidden": 8},
        {"validation_fraction": 0},
        {"metric": "concordance"},
        {"metric": "integrated_brier"},
        {"precision": "float64", "time_limit": 600},
        {"preset": "default", "hidden": (16, 16), "dropout": 0.1},
    ],
    ids=str,
)
def test_settings_work(settings):
    assert error_of(SurvivalRegressor(**QUICK | settings).fit(X, Y)) < 0.07


@pytest.mark.parametrize(
    "settings", [{"loss": "poisson"}, {"output": "exp"}, {"preset": "smooth"}, {"solver": "lm"}]
)
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(ValueError, match=f"Leave out {min(settings)}"):
        SurvivalRegressor(**settings).fit(X, Y)


@pytest.mark.slow
def test_other_ways_to_train(tmp_path, monkeypatch):
    validated = SurvivalRegressor(**QUICK).fit(X, Y, X_val=X_NEW, y_val=Y_NEW)
    assert error_of(validated) < 0.06 and validated.scores_["rows"] == 600
    assert error_of(validated.distill(X[:200], hidden=16)) < 0.06
    with pytest.warns(DataWarning, match="keeps the model's follow-up"):
        more, y = lifetimes(seed=5)
        y.loc[0, "days"] = 900
        assert error_of(validated.set_params(warm_start=True).fit(more, y)) < 0.06
    numbers = [sparse.csr_array(pd.get_dummies(table).to_numpy(float)) for table in (X, X_NEW)]
    assert error_of(SurvivalRegressor(**QUICK).fit(numbers[0], Y), numbers[1]) < 0.06

    monkeypatch.setattr("tightknit.runtime.budget.SAMPLE_ROWS", 300)
    X.join(Y).to_csv(tmp_path / "rows.csv", index=False)
    files = Files(tmp_path / "rows.csv", max_memory="8GB")
    first, again = (
        SurvivalRegressor(checkpoint=tmp_path / "run", **QUICK).fit(files, ["days", "died"])
        for _ in range(2)
    )
    assert error_of(first) < 0.07 and (first.predict(X_NEW) == again.predict(X_NEW)).all()


def test_it_is_saved_and_pickled(model, tmp_path):
    model.save(tmp_path / "model")
    for twin in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert isinstance(twin, SurvivalRegressor) and twin.scores_ == model.scores_
        assert (twin.predict_survival(X_NEW, TIMES) == model.predict_survival(X_NEW, TIMES)).all()


def test_onnx(model, tmp_path):
    model.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    risks, curves = session.run(None, {name: X_NEW[[name]].to_numpy() for name in X_NEW})
    times = json.loads(session.get_modelmeta().custom_metadata_map["times"])
    assert_allclose(risks, model.predict(X_NEW), atol=1e-4)
    with pytest.warns(DataWarning, match="may be a guess"):  # at the last knot
        assert_allclose(curves, model.predict_survival(X_NEW, times), atol=1e-4)


@needs_compiler
def test_c(model, tmp_path):
    model.to_c(tmp_path / "m.c")
    first, *names = (compiled := Compiled(tmp_path / "m.c")).texts("outputs")
    times = [float(name.removeprefix("survival_")) for name in names]
    found = compiled.predict(X_NEW)
    assert first == "risk" and times[-1] >= model.follow_up_
    assert_allclose(found[:, 0], model.predict(X_NEW), atol=1e-4)
    with pytest.warns(DataWarning, match="may be a guess"):  # at the last knot
        assert_allclose(found[:, 1:], model.predict_survival(X_NEW, times), atol=1e-4)


def test_rivals():
    numbers, new = (pd.get_dummies(t, drop_first=True, dtype=float) for t in (X, X_NEW))
    model = SurvivalRegressor(**QUICK).fit(numbers, Y)
    cox = CoxPHSurvivalAnalysis().fit(numbers, Surv.from_dataframe("died", "days", Y))
    found = model.evaluate(new, Y_NEW, against=cox)["against"]
    theirs = cox.score(new, Surv.from_dataframe("died", "days", Y_NEW))
    assert found["concordance"]["other"] == pytest.approx(theirs)
    assert -0.02 < found["integrated_brier"]["difference"] < 0
    same = model.evaluate(new, Y_NEW, against=model)["against"]
    assert same["integrated_brier"]["difference"] == pytest.approx(0, abs=1e-9)
    with pytest.raises(ValueError, match="must predict survival curves"):
        model.evaluate(new, Y_NEW, against=Regressor(**QUICK).fit(numbers, Y.days))


@pytest.mark.slow
def test_the_report(model, tmp_path):
    for rows in (), (X_NEW[:12], Y_NEW[:12]):
        model.report(tmp_path / "report.html", *rows)
        page = (tmp_path / "report.html").read_text("utf-8")
        assert "kaplan meier" in page and not re.search(r"\bnan\b", re.sub(r'src=".*?"', "", page))
        drawn = re.search(r'base64,([^"]*)" alt="Predicted and observed, by group of risk', page)
        assert b"observed" in base64.b64decode(drawn[1])
