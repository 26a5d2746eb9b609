"""An autoencoder is trained, stored and run like any model, and refuses what it cannot do."""

import io
import json
import pickle
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from orders import autoencoder, fitted, orders, with_gaps
from sklearn.utils.estimator_checks import parametrize_with_checks

from tightknit import Files, Regressor, load
from tightknit.tasks.autoencoding.members import Draws

pytestmark = pytest.mark.filterwarnings("ignore")

NEW = with_gaps(orders(100, seed=1))
MODEL = "model.safetensors"


@pytest.mark.slow
@parametrize_with_checks([autoencoder()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_a_stored_model_gives_the_same_answers(tmp_path):
    fitted().save(tmp_path / MODEL)
    for model in load(tmp_path / MODEL), pickle.loads(pickle.dumps(fitted())):
        assert np.array_equal(model.decision_function(NEW), fitted().decision_function(NEW))
        assert np.array_equal(model.transform(NEW), fitted().transform(NEW))
        assert model.impute(NEW).equals(fitted().impute(NEW))
        assert model.describe() == fitted().describe()


def test_a_model_keeps_no_rows():
    table = orders(3000)
    table.loc[:4, "item"] = [f"secret {i}" for i in range(5)]
    table.loc[:4, "total"] = 98765.4321 + np.arange(5)
    stored = pickle.dumps(autoencoder().fit(table, assess=True))
    assert b"secret" not in stored and not any(
        x.tobytes() in stored for x in table.total[:5].values
    )
    assert len(stored) < 1.5 * len(pickle.dumps(autoencoder().fit(table[:1000])))


def test_a_seed_gives_the_same_bits_on_several_threads():
    one, two = (autoencoder(n_jobs=2).fit(NEW).score_samples(NEW) for _ in range(2))
    assert np.array_equal(one, two)


@pytest.mark.slow
@pytest.mark.parametrize("n_epochs", [5, 35])
def test_a_checkpoint_resumes_to_the_same_bits(n_epochs, tmp_path):
    expected, walk, calls = autoencoder().fit(NEW).score_samples(NEW), Draws.walk, []

    def interrupted(self, generator):
        calls.append(None)
        if len(calls) == n_epochs + 1:
            raise KeyboardInterrupt
        return walk(self, generator)

    model = autoencoder(checkpoint=tmp_path / "run")
    with mock.patch.object(Draws, "walk", interrupted):
        with pytest.raises(KeyboardInterrupt):
            model.fit(NEW)
        assert np.array_equal(model.fit(NEW).score_samples(NEW), expected)
    assert len(calls) == len(model.history_) + 1
    with pytest.raises(ValueError, match="from a run that differs"):
        model.set_params(contamination=0.2).fit(NEW)


def test_a_time_limit_leaves_a_member_for_each_duty():
    walk = Draws.walk
    with mock.patch.object(Draws, "walk", lambda *given: time.sleep(0.03) or walk(*given)):
        model = autoencoder(preset="best", time_limit=0.3).fit(orders())
    assert model.stop_reason_ == "time_limit" and model.scores_["rmse"] < 1
    copy = pickle.loads(pickle.dumps(model))
    assert copy.impute(NEW).notna().all(axis=None) and np.isfinite(copy.score_samples(NEW)).all()


@pytest.mark.slow
def test_the_command_line_does_what_python_does(run):
    orders().assign(id=range(1000)).to_csv("old.csv", index=False)
    NEW.assign(id=range(100), total=[9999, *NEW.total[1:]]).to_csv("new.csv", index=False)
    flags = "--preset", "fast", "--n-components", 2, "--test", "new.csv", "--report", "r.html"
    trained = run("train", "old.csv", "--contamination", 0, *flags)
    ours = autoencoder(n_components=2, contamination=0).fit(Files("old.csv"))
    assert load(MODEL).scores_ == ours.scores_ and "outliers" in trained.out
    assert ">line 2<" in Path("r.html").read_text("utf-8")
    printed = run("evaluate", MODEL, "new.csv", "--json", "--report", "e.html").out
    assert json.loads(printed) == pytest.approx(ours.evaluate(Files("new.csv")))
    written = run("predict", MODEL, "new.csv", "--keep", "id", "--explain", 1, "--flagged-only").out
    table = pd.read_csv(io.StringIO(written))
    assert list(table)[:5] == ["id", "outlier", "score", "component_1", "component_2"]
    assert table.score.tolist() == pytest.approx(ours.score_samples(Files("new.csv")), abs=1e-4)
    assert table.outlier.equals(table.reason_1.notna())
    assert (table.reason_1[0], float(table.reason_1_value[0])) == ("total", 9999)
    assert (
        "autoencoder" in run("inspect", MODEL).out and "total" in run("check", MODEL, "new.csv").out
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train t.csv --task autoencoder --target total", "--target does not apply"),
        ("train t.csv --task autoencoder --validation t.csv", "--validation does not apply"),
        ("train t.csv --task autoencoder --hidden 8", "--hidden does not apply"),
        ("train t.csv --task autoencoder --weight units", "--weight does not apply"),
        ("train t.csv --start-from a.safetensors", "--start-from does not apply"),
        ("train t.csv --contamination 5", "share from 0 to 0.5"),
        ("predict a.safetensors t.csv --proba", "--proba does not apply"),
        ("predict a.safetensors t.csv --flagged-only", "needs --explain"),
        ("evaluate a.safetensors t.csv --against r.safetensors", "--against does not apply"),
        ("evaluate r.safetensors t.csv --against a.safetensors", "cannot be compared"),
        ("distill a.safetensors t.csv", "cannot be distilled"),
        ("export a.safetensors", "cannot be exported"),
        ("impute r.safetensors t.csv", "cannot fill gaps"),
    ],
)
def test_what_does_not_apply_is_refused(run, command, message):
    (table := orders(50)).to_csv("t.csv", index=False)
    fitted().save("a.safetensors")
    Regressor(hidden=(), epochs=1, n_members=1).fit(table[["price"]], table.total).save(
        "r.safetensors"
    )
    assert message in run(*command.split(), status=2).err


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.eye(5), "needs 10 rows"),
        (np.full((20, 2), np.nan), "too few values"),
        (np.zeros((20, 4001)), "4,000"),
    ],
)
def test_a_table_that_cannot_be_learned_is_refused(X, message):
    with pytest.raises(ValueError, match=message):
        autoencoder().fit(X)


def test_the_report_keeps_users_text_as_text(tmp_path):
    table = orders(300).rename(columns={"shelf": "<b>$\\shelf$"})
    table.iloc[7, 1] = "<script>"
    autoencoder().fit(table, assess=True).report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "<script>" not in page and "<b>$" not in page and "&lt;script&gt;" in page
    assert page.count("<img") == 2
