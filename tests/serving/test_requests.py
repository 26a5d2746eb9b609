"""The server answers as the model does, and refuses bad requests with their cause."""

import gzip
import io
import json
import logging
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifetimes import lifetimes
from orders import fitted, orders
from prometheus_client.parser import text_string_to_metric_families
from series import forecaster, sales
from starlette.testclient import TestClient

from tightknit import Classifier, Regressor, SurvivalRegressor, asgi_app

pytestmark = pytest.mark.filterwarnings("ignore")

QUICK = {"hidden": (16,), "epochs": 15, "n_members": 2, "n_jobs": 1, "random_state": 0}
PENGUINS = pd.read_csv(Path(__file__).parents[2] / "examples" / "penguins.csv")
X = PENGUINS.drop(columns="species")
ROWS = json.loads(X.to_json(orient="records"))
CSV = {"Content-Type": "text/csv"}
TOKEN = "0123456789abcdef"


@pytest.fixture(scope="module")
def model():
    return Classifier(**QUICK).fit(X, PENGUINS.species)


@pytest.fixture
def serve(tmp_path):
    def serve(model, **settings):
        model.save(tmp_path / "model")
        application = asgi_app(tmp_path / "model", **settings)
        return TestClient(application, "http://localhost", client=("127.0.0.1", 5000))

    return serve


def predictions(response):
    assert response.status_code == 200, response.text
    return pd.DataFrame(response.json()["predictions"])


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {
        (s.name.removeprefix("tightknit_"), *list(s.labels.values())[:1]): s.value for s in samples
    }


def test_json_and_csv_give_the_models_own_answers(serve, model):
    client = serve(model)
    found = predictions(client.post("/predict?proba=true", json=ROWS))
    assert found.species.tolist() == model.predict(X).tolist()
    assert found.iloc[:, 1:].to_numpy() == pytest.approx(model.predict_proba(X), abs=1e-6)
    one = client.post("/predict?proba", json=ROWS[0]).json()
    assert one == {
        "predictions": [pytest.approx(found.iloc[0].to_dict(), abs=1e-6)],
        "warnings": [],
    }
    saved = X.to_csv(sep=";", decimal=",", index=False).encode("utf-8-sig")
    answer = client.post("/predict?proba=1", content=saved, headers=CSV | {"Accept": "text/csv"})
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(answer.text)), found, atol=1e-6)
    assert client.post("/predict", json=[]).json()["predictions"] == []


def test_a_csv_may_state_its_encoding(serve, model):
    body = X[:1].assign(island="Île").to_csv(index=False).encode("cp1252")
    headers = {"Content-Type": 'text/csv; charset="windows-1252"'}
    assert (
        "'Île'"
        in serve(model).post("/predict", content=body, headers=headers).json()["warnings"][0]
    )


def test_the_order_of_keys_never_matters_for_a_model_of_an_array(serve):
    numbers = np.random.default_rng(0).normal(size=(100, 3))
    client = serve(model := Regressor(hidden=()).fit(numbers, numbers @ [1, 10, 100]))
    for rows in [[1, 0, 0]], {"x2": 0, "x1": 0, "x0": 1}, {"id": 7, "x0": 1, "x1": 0, "x2": 0}:
        found = predictions(client.post("/predict", json=rows)).y.tolist()
        assert found == pytest.approx(model.predict([[1, 0, 0]]))
    assert "'x2'" in client.post("/predict", json={"id": 7, "x0": 1, "x1": 0}).json()["error"]


def test_intervals_and_reasons(serve):
    known = PENGUINS.dropna()
    model = Regressor(**QUICK).fit(rest := known.drop(columns="body_mass_g"), known.body_mass_g)
    rows = rest[:5].to_dict("records")
    found = predictions(serve(model).post("/predict?interval=0.95&explain=2", json=rows))
    means, deviations = model.predict(rest[:5], return_std=True)
    assert found.body_mass_g_high.tolist() == pytest.approx(means + 1.959964 * deviations)
    assert found.body_mass_g_low.tolist() == pytest.approx(means - 1.959964 * deviations)
    effects = model.explain(rest[:5]).values
    assert found.reason_1.tolist() == rest.columns[np.abs(effects).argmax(axis=1)].tolist()


@pytest.mark.slow
def test_every_task_can_be_served(serve):
    table, y = lifetimes()
    model, rows = SurvivalRegressor(**QUICK).fit(table, y), table[:3].to_dict("records")
    found = predictions(serve(model).post("/predict?at=100,1e9", json=rows))
    assert found.survival_100.tolist() == pytest.approx(
        model.predict_survival(table[:3], 100)[:, 0]
    )
    assert found.iloc[:, -1].isna().all()
    table = orders(5, seed=1)
    answer = serve(fitted()).post("/predict?explain=1", content=table.to_csv(), headers=CSV)
    assert predictions(answer).score.tolist() == pytest.approx(fitted().score_samples(table))
    model = forecaster().fit(history := sales(3), "units")
    rows = json.loads(history.to_json(orient="records", date_format="iso"))
    found = predictions(serve(model).post("/predict", json=rows))
    assert found.units.tolist() == pytest.approx(model.predict(history).units.tolist(), rel=1e-4)
    operation = serve(model).get("/openapi.json").json()["paths"]["/predict"]["post"]
    answer = operation["responses"]["200"]["content"]["application/json"]["schema"]
    assert answer["properties"]["predictions"]["items"]["required"] == list(found)


def without(row, name):
    return {key: value for key, value in row.items() if key != name}


BAD_REQUESTS = {
    "a word": (
        "",
        {"json": [ROWS[0], ROWS[1] | {"year": "last"}]},
        422,
        "Row 1 of column 'year' holds 'last'",
    ),
    "a word in CSV": (
        "",
        {"content": X[:3].assign(year=[2007, "last", 2008]).to_csv(index=False), "headers": CSV},
        422,
        "The body, line 3",
    ),
    "advice that a request cannot follow": (
        "",
        {"json": ROWS[0] | {"year": "last"}},
        422,
        "A request cannot give settings",
    ),
    "a list in a cell": ("", {"json": ROWS[0] | {"year": [1, 2]}}, 422, "year"),
    "infinity": (
        "",
        {
            "content": json.dumps(ROWS[0] | {"year": float("inf")}),
            "headers": {"Content-Type": "application/json"},
        },
        422,
        "year",
    ),
    "an absent column": (
        "",
        {"json": without(ROWS[0], "island")},
        422,
        "lacks the column 'island'",
    ),
    "a key twice": (
        "",
        {"content": '{"year": 1, "year": 2}', "headers": {"Content-Type": "application/json"}},
        400,
        "'year' twice",
    ),
    "a header alone": ("", {"content": ",".join(X), "headers": CSV}, 422, "--data-binary"),
    "an unknown charset": (
        "",
        {"content": X.to_csv(), "headers": {"Content-Type": "text/csv; charset=none"}},
        422,
        "none",
    ),
    "no rows": ("", {"json": "text"}, 400, "a list of rows"),
    "broken JSON": (
        "",
        {"content": "{", "headers": {"Content-Type": "application/json"}},
        400,
        "not JSON",
    ),
    "deep JSON": (
        "",
        {"content": "[" * 50_000, "headers": {"Content-Type": "application/json"}},
        400,
        "not JSON",
    ),
    "a form": ("", {"data": {"year": 2007}}, 415, "Content-Type"),
    "gzip": (
        "",
        {"content": gzip.compress(X.to_csv().encode()), "headers": CSV},
        415,
        "not compressed",
    ),
    "an unknown option": ("?std=true", {"json": ROWS[0]}, 400, "It has 'proba', 'explain'"),
    "a wrong option": ("?explain=many", {"json": ROWS[0]}, 400, "as in explain=1"),
    "too many bytes": ("", {"json": ROWS * 10}, 413, "300,000 bytes"),
    "too many in pieces": (
        "",
        {"content": [b" " * 200_000] * 2, "headers": CSV},
        413,
        "300,000 bytes",
    ),
    "too many reasons": ("?explain=1", {"json": ROWS * 3}, 413, "1,000 rows"),
}


def test_a_bad_request_is_refused_with_its_cause_and_counted(serve, model, caplog, capfd):
    client = serve(model, max_bytes=300_000)
    caplog.set_level(logging.DEBUG, "tightknit.serve")
    for name, (query, request, status, message) in BAD_REQUESTS.items():
        response = client.post(f"/predict{query}", **request)
        assert response.status_code == status and message in response.json()["error"], name
        assert client.post("/predict", json=ROWS[0]).status_code == 200
    counts = metrics(client)
    assert counts["requests_total", "200"] == counts["request_seconds_count",] == len(BAD_REQUESTS)
    assert counts["requests_total", "413"] == 3
    assert "last" not in caplog.text + "".join(capfd.readouterr())


@pytest.mark.filterwarnings("error::tightknit.DataWarning")
def test_warnings_go_to_the_client_alone(serve, model):
    client = serve(model)
    [warning] = client.post("/predict", json=ROWS[0] | {"island": "Skye"}).json()["warnings"]
    assert "'Skye'" in warning
    misspelled = without(ROWS[0], "sex") | {"gender": "male"}
    [warning] = client.post("/predict", json=misspelled).json()["warnings"]
    assert "lack 'sex'" in warning and "'gender'" in warning
    answer = client.post("/predict", json=misspelled, headers={"Accept": "text/csv"})
    assert json.loads(answer.headers["Tightknit-Warnings"]) == [warning]


def test_a_fault_of_the_server_logs_no_cell(serve, model, caplog, monkeypatch):
    client = serve(model)
    monkeypatch.setattr("tightknit.serving.bodies.json_answer", lambda columns, _: {}[str(columns)])
    assert client.post("/predict", json=ROWS[0]).status_code == 500
    assert "KeyError" in caplog.text and model.predict(X[:1])[0] not in caplog.text


def test_a_token_guards_all_but_health(serve, model):
    client = serve(model, token=TOKEN)
    for headers, status in (
        ({}, 401),
        ({"Authorization": "Bearer x"}, 401),
        ({"Authorization": f"Bearer {TOKEN}"}, 200),
    ):
        assert client.post("/predict", json=ROWS[0], headers=headers).status_code == status
        for page in "/metrics", "/openapi.json":
            assert client.get(page, headers=headers).status_code == status
    assert client.get("/health").json()["status"] == "ok"
    with pytest.raises(ValueError, match="16 ASCII"):
        serve(model, token="short")


def test_with_no_token_only_this_machine_is_answered(serve, model):
    client = serve(model)
    for host, status in {"[::1]:80": 200, "127.0.0.1": 200, "example.org": 403}.items():
        assert client.post("/predict", json=ROWS[0], headers={"Host": host}).status_code == status
    distant = TestClient(client.app, "http://localhost", client=("192.0.2.1", 5000))
    assert distant.post("/predict", json=ROWS[0]).status_code == 403


@pytest.mark.slow
def test_drift_is_that_of_the_latest_rows(serve, model, monkeypatch):
    monkeypatch.setattr("tightknit.serving.recent_rows.WINDOW", 344)
    client = serve(model)
    assert metrics(client)["drift_rows",] == 0
    client.post("/predict", json=[row | {"island": "Dream"} for row in ROWS])
    found, expected = metrics(client), model.check(X.assign(island="Dream"))
    assert found["changed", "island"] == 1 and found["changed", "year"] == 0
    for name, facts in expected.items():
        assert found["drift", name] == pytest.approx(facts["drift"])
    for row in ROWS:
        client.post("/predict", json=row)
    assert metrics(client)["changed", "island"] == 0 and metrics(client)["drift_rows",] == 344


def test_another_currency_is_a_change(serve):
    prices = pd.DataFrame({"price": [f"${i % 40}.5" for i in range(200)]})
    client = serve(Regressor(**QUICK).fit(prices, np.arange(200) % 40))
    for sign, is_changed in ("$", 0), ("€", 1):
        client.post("/predict", json=[{"price": sign + text[1:]} for text in prices.price])
        assert metrics(client)["changed", "price"] == is_changed


def test_no_line_of_a_csv_is_skipped(serve):
    table = PENGUINS[["bill_length_mm", "bill_depth_mm", "body_mass_g"]]
    client = serve(model := Classifier(**QUICK).fit(table, PENGUINS.species))
    header, *rows = table[:3].to_csv(index=False).splitlines()

    def post(*lines):
        return client.post("/predict?proba=true", content="\n".join([header, *lines]), headers=CSV)

    for at, odd in product(range(4), ["mm,mm,grams", "Total,,", header]):
        assert post(*rows[:at], odd, *rows[at:]).status_code == 422
    expected = model.predict_proba(table.reindex([-1, 0, -1, 1, -1]))[:, 0]  # -1 gives gaps.
    found = predictions(post(",,", rows[0], ",,", rows[1], ",,"))
    assert found.p_Adelie.tolist() == pytest.approx(expected, rel=1e-5)


def test_the_schema_has_the_models_columns_and_options(serve, model):
    schema = serve(model).get("/openapi.json").json()
    row, operation = schema["components"]["schemas"]["Row"], schema["paths"]["/predict"]["post"]
    assert list(row["properties"]) == list(X) and row["required"] == ["island", "year"]
    assert set(row["properties"]["island"]["examples"]) == set(X.island)
    assert [parameter["name"] for parameter in operation["parameters"]] == ["proba", "explain"]
    answer = operation["responses"]["200"]["content"]["application/json"]["schema"]
    outputs = answer["properties"]["predictions"]["items"]
    assert outputs["required"] == ["species"] and "p_Gentoo" in outputs["properties"]


def test_a_columns_name_stays_text_in_the_metrics(serve):
    name = 'a"} 1\\\ntightknit_rows_total 9'
    table = pd.DataFrame({name: np.arange(60.0) % 7, "b": np.arange(60.0) % 5})
    model = Regressor(**QUICK).fit(table, table.b)
    (client := serve(model)).post("/predict", json=table.to_dict("records"))
    assert metrics(client)["rows_total",] == 60 and (
        "drift",
        next(iter(model.columns_)),
    ) in metrics(client)
