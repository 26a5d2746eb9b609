"""Models go through the real MLflow and come back, in local folders and SQLite stores."""

import json
import os
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from lifetimes import lifetimes
from series import forecaster, sales
from sklearn.pipeline import make_pipeline

import tightknit
from tightknit import Autoencoder, Classifier, Regressor, SurvivalRegressor
from tightknit.mlflow import load_model, log_model, save_model

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # MLflow reads it as it is imported.
import mlflow
from mlflow.pyfunc import scoring_server

QUICK = {"preset": "fast", "epochs": 3, "n_members": 1, "random_state": 0}
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    mlflow.set_tracking_uri(None)


@pytest.fixture(scope="module")
def table():
    """A table whose types and gaps MLflow's inferred signatures would refuse."""
    random, n_rows = np.random.default_rng(0), 200
    days = pd.to_timedelta(random.integers(300, size=n_rows), "D")
    table = pd.DataFrame(
        {
            "id": [f"customer {i}" for i in range(n_rows)],
            "amount": random.normal(size=n_rows).astype(np.float32),
            "visits": pd.array(random.integers(9, size=n_rows), "Int64"),
            "plan": pd.Categorical(random.choice(["007", "7", "A1"], n_rows)),
            "region": pd.Categorical(random.integers(4, size=n_rows)),
            "is_new": pd.array(random.random(n_rows) < 0.5, "boolean"),
            "joined": pd.Timestamp("2024-01-01", tz="Europe/Paris") + days,
        }
    )
    return table.mask((random.random(table.shape) < 0.1) & (table.columns != "id"))


@pytest.fixture(scope="module")
def classifier(table):
    y = np.where(table.amount > 0, "yes", "no")
    return Classifier(kinds={"id": "ignore"}, **QUICK).fit(table, y)


def as_pyfunc(model, **options):
    save_model(model, "saved", **options)
    return mlflow.pyfunc.load_model("saved")


def requirements(folder):
    return (folder / "saved" / "requirements.txt").read_text().splitlines()


@pytest.mark.slow
def test_a_logged_model_is_its_model_file_and_no_pickle(classifier, table, tmp_path):
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path.as_posix()}/mlflow.db")
    mlflow.set_experiment("churn")
    with mlflow.start_run() as run:
        logged = log_model(classifier, registered_model_name="churn", metadata={"team": "sales"})
    assert set(logged.flavors) == {"python_function", "tightknit"}
    assert logged.metadata == {"team": "sales"}
    stored = {file.name for file in tmp_path.glob("mlruns/**/*") if file.is_file()}
    environment = {"conda.yaml", "python_env.yaml", "requirements.txt"}
    assert stored == {"MLmodel", "model.safetensors", *environment}

    expected = classifier.predict_proba(table)
    for uri in logged.model_uri, "models:/churn/1", f"runs:/{run.info.run_id}/model":
        assert isinstance(loaded := load_model(uri), Classifier)
        assert (loaded.predict_proba(table) == expected).all()
    generic = mlflow.pyfunc.load_model("models:/churn/1")
    assert (generic.predict(table) == classifier.predict(table)).all()
    assert (generic.predict(table, params={"method": "predict_proba"}) == expected).all()
    assert isinstance(generic.get_raw_model(), Classifier)


def test_the_signature_takes_what_the_model_does(classifier, table):
    generic, params = as_pyfunc(classifier), {"method": "predict_proba"}
    assert generic.metadata.get_input_schema().input_names() == list(table)
    gaps = table.head(1).mask(np.ones((1, table.shape[1]), bool))
    whole = table.dropna().astype({"visits": int, "is_new": bool, "plan": str})
    for rows in gaps, whole, table.iloc[::-1, ::-1], table.drop(columns="id"):
        assert (generic.predict(rows, params) == classifier.predict_proba(rows)).all()
    with pytest.raises(mlflow.MlflowException, match=r"missing inputs \['plan'\]"):
        generic.predict(table.drop(columns="plan"))


@pytest.mark.parametrize("method", ["save", "fit", "predict_survival"])
def test_a_client_can_call_only_the_models_ways_to_predict(classifier, table, method):
    with pytest.raises(ValueError, match="method must be one of predict, predict_proba"):
        as_pyfunc(classifier).predict(table, {"method": method})


def test_an_input_example_is_a_request_that_mlflows_server_answers(classifier, table, tmp_path):
    params = {"method": "predict_proba"}
    generic = as_pyfunc(classifier, input_example=(table.head(20), params))
    request = (tmp_path / "saved" / "serving_input_example.json").read_text()
    schema = generic.metadata.get_input_schema()
    answer = scoring_server.invocations(request, "application/json", generic, schema)
    expected = classifier.predict_proba(table.head(20))
    np.testing.assert_allclose(json.loads(answer.response)["predictions"], expected, atol=1e-6)


def test_a_regressor_of_unnamed_columns():
    X = np.random.default_rng(0).normal(size=(100, 3))
    model = Regressor(**QUICK).fit(X, X[:, :2])
    assert (as_pyfunc(model).predict(X) == model.predict(X)).all()


def test_a_survival_regressor():
    X, y = lifetimes(200)
    generic = as_pyfunc(model := SurvivalRegressor(**QUICK).fit(X, y))
    assert (generic.predict(X) == model.predict(X)).all()
    chances = generic.predict(X, {"method": "predict_survival", "times": [30, 90.5]})
    assert (chances == model.predict_survival(X, [30, 90.5])).all()


def test_a_forecaster_reads_its_future_from_rows_with_no_target():
    rows = sales(3, 60).assign(price=np.random.default_rng(0).random(180))
    is_past = rows.groupby("shop").cumcount(ascending=False) >= 7
    model = forecaster(known=["price"]).fit(rows[is_past], "units")
    forecast = as_pyfunc(model).predict(rows.assign(units=rows.units.where(is_past)))
    expected = model.predict(rows[is_past], rows[~is_past].drop(columns="units"))
    pd.testing.assert_frame_equal(forecast, expected)


def test_an_autoencoder(table):
    generic = as_pyfunc(model := Autoencoder(preset="fast", random_state=0).fit(table))
    for method in "predict", "score_samples", "transform":
        assert (generic.predict(table, {"method": method}) == getattr(model, method)(table)).all()
    assert generic.predict(table, {"method": "impute"}).amount.notna().all()


def installed_from(monkeypatch, origin):
    real, record = metadata.distribution, origin and json.dumps(origin)
    ours = SimpleNamespace(read_text=lambda _: record, version=tightknit.__version__)
    monkeypatch.setattr(metadata, "distribution", lambda n: ours if n == "tightknit" else real(n))


GIT = {"url": "https://example.invalid/t.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}


@pytest.mark.parametrize(
    ("origin", "url"),
    [
        (GIT, "git+https://example.invalid/t.git@abc"),
        (GIT | {"subdirectory": "lib"}, "git+https://example.invalid/t.git@abc#subdirectory=lib"),
        ({"url": "file:///clone", "dir_info": {"editable": True}}, "file:///clone"),
    ],
)
def test_tightknit_is_required_by_its_url(classifier, tmp_path, monkeypatch, origin, url):
    installed_from(monkeypatch, origin)
    save_model(classifier, "saved", extra_pip_requirements=["rich"])
    lines = requirements(tmp_path)
    assert [line.replace(" ", "") for line in lines if "tightknit" in line] == [f"tightknit@{url}"]
    assert {f"numpy=={np.__version__}", "rich"} <= set(lines)


def test_tightknit_is_never_required_by_its_name_alone(classifier, tmp_path, monkeypatch):
    installed_from(monkeypatch, None)
    with pytest.warns(UserWarning, match="requirements leave tightknit out"):
        save_model(classifier, "saved")
    assert not [line for line in requirements(tmp_path) if "tightknit" in line]


def test_the_users_own_choices_are_kept(classifier, tmp_path):
    generic = as_pyfunc(classifier, signature=False, pip_requirements=["pandas"])
    assert generic.metadata.signature is None
    assert requirements(tmp_path) == [f"mlflow=={mlflow.__version__}", "pandas"]


def test_what_is_not_our_fitted_model_is_refused(classifier, tmp_path):
    with pytest.raises(TypeError, match="got Pipeline"):
        save_model(make_pipeline(classifier), "saved")
    with pytest.raises(ValueError, match="not fitted"):
        save_model(Classifier(), "saved")
    assert not (tmp_path / "saved").exists()
    mlflow.pyfunc.save_model("other", loader_module="other", pip_requirements=[])
    with pytest.raises(ValueError, match="was not stored by tightknit"):
        load_model("other")
