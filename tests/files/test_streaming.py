"""Files that are read a piece at a time. Pieces, blocks and the sample are made tiny here."""

import io
import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from cases import weights_of, without_intervals
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import tightknit
from tightknit import Classifier, Files, Regressor
from tightknit.files.formats.columnar import read_parquet
from tightknit.files.reading import Reading
from tightknit.runtime import budget
from tightknit.training.members.run import MemberRun

MODEL, LIMIT = "model.safetensors", ("--max-memory", "1GB")
QUICK = {"preset": "fast", "hidden": 32, "epochs": 6, "random_state": 0}
FLAGS = "--preset", "fast", "--hidden", "32", "--epochs", "6"


@pytest.fixture(autouse=True)
def tiny_pieces(monkeypatch, run):
    monkeypatch.setattr(budget, "SAMPLE_ROWS", 400)
    monkeypatch.setattr(budget.Budget, "piece", 20_000)
    monkeypatch.setattr(budget.Budget, "block", 15_000)


def table_of(n_rows, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, n_rows)).round(3)
    town = random.choice(["Bern", "Lyon", "Oslo"], n_rows)
    amount = (x * z + (town == "Oslo")).round(3)
    grade = np.array(["a", "b", "c"])[np.digitize(amount, [0, 0.8])]
    return pd.DataFrame({"x": x, "z": z, "town": town, "amount": amount, "grade": grade})


def save(table, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (table.to_csv if ".csv" in name else table.to_parquet)(name, index=False)
    return name


@pytest.fixture
def problems(monkeypatch):
    """Those that members are given."""
    made, make = [], MemberRun._problem
    monkeypatch.setattr(MemberRun, "_problem", lambda *a: made.append(make(*a)) or made[-1])
    return made


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_a_file_sorted_by_its_target_trains_as_well_as_rows_in_memory(name):
    table, test = table_of(6000).drop(columns="amount"), table_of(2000, 1)
    files = Files(save(table.sort_values("grade"), name), max_memory="1GB")
    streamed = Classifier(**QUICK).fit(files, "grade")
    whole = Classifier(**QUICK).fit(table.drop(columns="grade"), table.grade)
    assert streamed.score(test, test.grade) > max(0.9, whole.score(test, test.grade) - 0.02)
    assert_allclose(streamed.predict_proba(Files(save(test, name))), streamed.predict_proba(test))


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["adamw", "sgd", "gd", "lbfgs", "newton", "lm"])
def test_every_solver_learns_from_every_row_once(solver, problems):
    table = table_of(2000).assign(w=np.arange(2000) % 3)
    files = Files(save(table, "data.parquet"), max_memory="1GB", drop="grade", weight="w")
    settings = QUICK | {"hidden": 12, "epochs": 40, "n_members": 1, "validation_fraction": 0}
    model = Regressor(solver=solver, **settings).fit(files, "amount")
    assert model.score(table, table.amount) > 0.5
    parts = list(problems[0].data.parts())
    seen = np.vstack([model._fitted.task.predict(part.targets)[:, None] for part in parts])[:, 0]
    weights = np.hstack([part.weights for part in parts])
    assert len(parts) > 2
    assert_allclose(np.sort(seen), np.sort(table.amount[table.w > 0]), atol=1e-5)
    assert np.average(seen, weights=weights) == pytest.approx(
        np.average(table.amount, weights=table.w), 1e-4
    )


def test_rare_classes_are_kept_and_balanced(problems):
    table = table_of(5000).drop(columns="amount")
    table.loc[[1234, 4000], "grade"] = "rare", "scarce"
    files = Files(save(table, "data.csv"), max_memory="1GB")
    model = Classifier(class_weight="balanced", validation_fraction=0, **QUICK).fit(files, "grade")
    assert list(model.classes_) == ["a", "b", "c", "rare", "scarce"]
    parts = problems[0].data.parts()
    totals = sum(np.bincount(part.targets[:, 0].astype(int), part.weights, 5) for part in parts)
    assert_allclose(totals, totals[0], rtol=1e-5)


def test_a_table_that_fits_in_the_sample_gives_the_same_model(run):
    train = "train", save(table_of(350), "data.csv"), "--target", "amount", *FLAGS
    run(*train), run(*train, *LIMIT, "-o", "streamed")
    assert_array_equal(*(weights_of(tightknit.load(name)) for name in (MODEL, "streamed")))


def test_a_wide_parquet_file_is_put_together_row_for_row():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 100))).add_prefix("x")
    model = Regressor(**QUICK).fit(table := table.assign(town=table_of(500).town), table.x99)
    files = Files(save(table, "wide.parquet"), max_memory="1GB")
    assert_allclose(model.predict(files), model.predict(table), atol=1e-5)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_parquet_types_mean_what_they_do_in_a_data_frame(unit):
    hours = pd.to_timedelta([*range(59), None], "h").as_unit(unit)
    table = pd.DataFrame(
        {
            "wait": hours,
            "when": (pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + hours).as_unit(unit),
            "bytes": ["Zürich".encode(), b"it's", b"\xff", None] * 15,
        }
    )
    model = Regressor(**QUICK).fit(table, np.arange(60) % 4 + np.arange(60) / 10)
    files = Files(save(table, "data.parquet"))
    assert_allclose(model.predict(files), model.predict(table), atol=1e-5)


@pytest.mark.parametrize("unit", ["Y", "Q", "M", "W", "D"])
def test_a_period_in_a_parquet_file_is_spelled_as_pandas_does(unit):
    periods = pd.period_range("1969-12-29", periods=6, freq=unit) - 2
    path = Path(save(pd.DataFrame({"when": [*periods, pd.NaT]}), "data.parquet"))
    [sheet] = read_parquet(path, Reading("data.parquet", Files(path)))
    assert sheet.columns["when"].to_pylist() == [*map(str, periods), None]


def test_an_interval_in_a_parquet_file_is_seconds():
    query = "SELECT to_hours(3 * i) AS wait FROM range(60) AS hours(i)"
    duckdb.connect().sql(query).write_parquet("data.parquet")
    table = pd.DataFrame({"wait": 3 * 3600 * np.arange(60)})
    model = Regressor(**QUICK).fit(table, np.arange(60))
    assert_allclose(model.predict(Files("data.parquet")), model.predict(table), atol=1e-5)


@pytest.mark.slow
def test_the_whole_file_decides_what_its_columns_are(run):
    table = table_of(3000).assign(late=np.nan, place=np.arange(3000), count=np.arange(3000) % 5)
    table.loc[1500:, "late"] = table.z
    table.loc[[7, 2900], "amount"] = np.nan
    table.loc[2000, "amount"] = 1e30
    flags = "--target", "amount", "--drop", "grade", *LIMIT, *FLAGS, "--epochs", "20"
    said = run("train", save(table, "data.csv"), *flags, "--report", "r.html").err
    assert "3,000 rows" in said and "left out (row numbers): 'place'" in said
    assert "2 rows with no target, the first on line 9" in said and "1e+30 in row 2002" in said
    model, test = tightknit.load(MODEL), table[:1000].dropna(subset="amount")
    assert model.columns_["late"] == "number" and model.score(test, test.amount) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("limit", [(), LIMIT])
def test_a_folder_is_one_table(run, limit):
    table = table_of(1200).sort_values("town")
    for i, (town, own) in enumerate(table.groupby("town")):
        own = own.drop(columns="town")
        save(own[:100], f"data/town={town}/part-2.parquet")
        save(own[100:].iloc[:, :: 1 - 2 * (i % 2)], f"data/town={town}/part-10.parquet")
    save(table[:0], "data/empty.parquet"), Path("data/_SUCCESS").touch(), Path("data/a.txt").touch()
    said = run("train", "data", "--target", "grade", *limit, *FLAGS).err
    assert "1,200 rows" in said and "categories: 'town'" in said and "skipped 'a.txt'" in said
    predicted = pd.read_csv(io.StringIO(run("predict", MODEL, "data", *limit).out))
    assert_array_equal(predicted.grade, tightknit.load(MODEL).predict(table))


def test_predictions_and_scores_do_not_depend_on_the_pieces(run):
    table = table_of(2000).assign(key=pd.array([*range(1999), None], "Int64"))
    flags = "--target", "amount", "--drop", "key", *LIMIT, *FLAGS
    table.loc[1000:, "amount"] += 50
    names = save(table[:900], "a.parquet"), save(table[900:], "b.parquet")
    trained = run("train", *names, *flags, "--test", names[1], "--validation", names[0])
    assert trained.out == run("evaluate", MODEL, names[1]).out
    table.loc[[5, 1500], "town"] = "Rome", "Riga"
    names = save(table[:900], "a.parquet"), save(table[900:], "b.parquet")
    expected = tightknit.load(MODEL).predict(table)
    said = run("predict", MODEL, *names, "--keep", "key", "-o", "out.parquet").err
    assert said.count("Warning") == 1 and "2 rows" in said and "'Riga', 'Rome'" in said
    written = pd.read_parquet("out.parquet")
    assert_allclose(written.amount, expected, rtol=1e-5)
    assert_array_equal(written.key, table.key.astype(float))
    scores = json.loads(run("evaluate", MODEL, *names, "--json").out)
    assert without_intervals(scores) == pytest.approx(
        {
            "rows": 2000,
            "rmse": metrics.root_mean_squared_error(table.amount, expected),
            "mae": metrics.mean_absolute_error(table.amount, expected),
            "r2": metrics.r2_score(table.amount, expected),
        },
        1e-5,
    )


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", range(1000, 1400, 37))
def test_titles_and_totals_are_skipped_wherever_the_pieces_end(n_rows):
    table = table_of(n_rows)[["town", "x", "amount"]]
    model = Regressor(**QUICK | {"epochs": 1}).fit(table[["town", "x"]], table.amount)
    text = table.to_csv(index=False, sep=";", decimal=",", lineterminator=";\r\n")
    sums = table[["x", "amount"]].sum()
    Path("data.csv").write_text(
        f"Sales\n\n{text}Total;{sums.x:.0f};{sums.amount:.0f};\n", newline=""
    )
    with pytest.warns(UserWarning, match="skipped"):
        assert_allclose(model.predict(Files("data.csv")), model.predict(table), rtol=1e-5)


def test_a_late_sign_of_another_date_order_is_never_passed_over(run):
    table = table_of(2000).assign(day=["25/01/2024", "02/03/2024"] * 1000)
    run("train", save(table, "data.csv"), "--target", "amount", *LIMIT, *FLAGS)
    save(table.assign(day=["02/03/2024"] * 1999 + ["01/25/2024"]), "new.csv")
    assert "Give --date-order" in run("predict", MODEL, "new.csv", "-o", "out.csv", status=2).err
    assert not Path("out.csv").exists()
    run("predict", MODEL, "new.csv", "--date-order", "mdy")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.csv stray.csv --target amount", "line 1502"),
        ("a.csv less.csv --target amount", "a.csv has the column 'z', which less.csv lacks"),
        ("a.csv a.parquet --target amount", "must be written alike"),
        ("negative.csv --target amount --loss poisson", "line 1502: y has -1"),
        ("a.csv --target amount --hidden 9000,9000", "need a --max-memory of about"),
        ("a.jsonl --target amount", "can only be read whole"),
        ("- --target amount", "read twice"),
        ("a.csv --target amount --max-memory lots", "such as 800MB"),
    ],
)
def test_mistakes_are_named(run, arguments, message):
    table, is_odd = table_of(2000), np.arange(2000) == 1500
    save(table, "a.csv"), save(table, "a.parquet"), save(table.drop(columns="z"), "less.csv")
    save(table.assign(x=table.x.astype(object).mask(is_odd, "oops")), "stray.csv")
    save(table.assign(amount=table.amount.abs().mask(is_odd, -1)), "negative.csv")
    table.to_json("a.jsonl", orient="records", lines=True)
    assert message in run("train", *LIMIT, *arguments.split(), status=2).err


@pytest.mark.parametrize(("kind", "target"), [(Classifier, "grade"), (Regressor, "amount")])
def test_files_validate_and_score_as_tables_do(kind, target):
    table, other = table_of(300).assign(id=np.arange(300) + 7), table_of(1500, 1)
    files, watched = Files(save(table, "data.csv")), Files(save(other, "other.csv"))
    with pytest.warns(UserWarning, match=r"'id' is left out \(identifiers\)"):
        model = kind(**QUICK).fit(files, target, X_val=watched)
    X, X_val = (own[model.feature_names_in_] for own in (table, other))
    twin = kind(**QUICK).fit(X, table[target], X_val=X_val, y_val=other[target])
    assert model.score(watched, target) == pytest.approx(twin.score(other, other[target]))


def test_mistakes_in_python():
    files = Files(save(table_of(50), "data.csv"))
    with pytest.raises(ValueError, match="y is the name of the column"):
        Classifier().fit(files, np.arange(50))
    with pytest.raises(ValueError, match="weight="):
        Classifier().fit(files, "grade", np.ones(50))
    with pytest.raises(TypeError, match="Files reads a path"):
        Classifier().fit("data.csv", "grade")
    with pytest.warns(UserWarning, match="the least that it can"):
        Files("data.csv", max_memory="64MB")


@pytest.mark.parametrize(
    ("size", "limit"), [("2GB", 2e9), ("1.5 g", 1.5e9), ("1GiB", 2**30), (7e8, 7e8)]
)
def test_sizes(size, limit):
    assert budget.Budget.checked(size).limit == limit
