"""Filling gaps: the right values, in the table's own form, with no other cell changed."""

import datetime as dt
import io
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from orders import autoencoder, fitted, orders, with_gaps
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from tightknit import DataWarning, Files

pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")

WHOLE = orders(300, seed=1)
HOLED = with_gaps(WHOLE)


def test_gaps_get_the_values_that_the_other_cells_imply():
    filled = fitted().impute(HOLED)
    assert filled.dtypes.equals(HOLED.dtypes) and filled.notna().all(axis=None)
    assert filled.mask(HOLED.isna()).equals(HOLED)
    errors = {name: (filled[name] != WHOLE[name])[HOLED[name].isna()] for name in WHOLE}
    assert max(errors[name].mean() for name in ("item", "shelf", "bulk")) < 0.1
    for name, most in {"price": 4, "total": 30, "shipped": pd.Timedelta(days=12)}.items():
        assert (filled[name] - WHOLE[name])[HOLED[name].isna()].abs().median() < most
    assert (filled.shipped == filled.shipped.dt.normalize()).all()


def test_a_gaussians_gaps_get_their_conditional_means_and_scores_say_how_well():
    random = np.random.default_rng(0)
    covariance = 0.8 + 0.2 * np.eye(4)
    X = random.multivariate_normal(np.zeros(4), covariance, 4000)
    model, holed = autoencoder().fit(X[:3000]), X[3000:].copy()
    holed[:, 0] = np.nan
    exact = holed[:, 1:] @ np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
    assert np.std(model.impute(holed)[:, 0] - exact) < 0.1
    variances = [1, 0.36, 1 - 1.28 / 1.8, 1 - 1.92 / 2.6]  # given 0 to 3 of the other cells
    best = np.sqrt(np.dot([0.008, 0.096, 0.384, 0.512], variances))
    assert model.scores_["rmse"] == pytest.approx(best, abs=0.05)
    assert model.evaluate(X[3000:])["rmse"] == pytest.approx(best, abs=0.05)
    assert model.baseline_scores_["constant"]["rmse"] == pytest.approx(1, abs=0.1)


FORMS = {
    "polars": (pl.from_pandas, lambda table: table.to_pandas()),
    "arrow": (pa.Table.from_pandas, lambda table: table.to_pandas()),
    "categorical": (lambda t: t.astype({"item": "category"}), pd.DataFrame),
    "arrow types": (lambda t: t.convert_dtypes(dtype_backend="pyarrow"), pd.DataFrame),
    "reordered": (lambda t: t[t.columns[::-1]].assign(extra=1).set_axis([7] * 300), pd.DataFrame),
    "rows": (lambda t: pa.Table.from_pandas(t).to_pylist(), pd.DataFrame),
    "columns": (lambda t: pa.Table.from_pandas(t).to_pydict(), pd.DataFrame),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_comes_back_in_that_form(form):
    make, as_frame = FORMS[form]
    given, expected = make(HOLED), fitted().impute(HOLED)
    filled = fitted().impute(given)
    assert type(filled) is type(given) and as_frame(given).isna().any(axis=None)
    assert str(getattr(filled, "schema", None)) == str(getattr(given, "schema", None))
    if isinstance(given, pd.DataFrame):
        assert filled.dtypes.equals(given.dtypes) and filled.index.equals(given.index)
    found = as_frame(filled)[HOLED.columns].reset_index(drop=True).astype(HOLED.dtypes)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


@pytest.mark.filterwarnings("error")
def test_new_gaps_are_no_cause_for_warning_but_a_new_unit_is():
    model = autoencoder().fit(orders())
    model.impute(HOLED)
    with pytest.warns(DataWarning, match="Has its unit changed"):
        model.impute(HOLED.assign(price=HOLED.price * 100))


def test_one_row_may_lack_any_cell():
    row = WHOLE.iloc[0].to_dict()
    for name, value in row.items():
        filled = fitted().impute(row | {name: None})
        assert filled | {name: value} == row and filled[name] is not None
    assert fitted().impute(row | {"shelf": None})["shelf"] == row["shelf"]
    assert fitted().impute(WHOLE[:0]).equals(WHOLE[:0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, object])
def test_an_array_keeps_its_type_and_its_bits(dtype):
    X = with_gaps(WHOLE)[["price", "units", "total"]].to_numpy(float, na_value=np.nan).astype(dtype)
    filled, is_gap = autoencoder().fit(X).impute(X), pd.isna(X)
    assert filled.dtype == dtype and is_gap.any() and not pd.isna(filled).any()
    assert np.array_equal(filled[~is_gap], X[~is_gap]) and not (filled[:, 1] % 1).any()


def test_a_files_gaps_are_written_as_its_other_cells_are(run):
    table = orders(600)
    spelled = {
        "id": [f"{i:05}" for i in range(600)],
        "price": table.price.map("{:.2f} €".format).str.replace(".", ","),
        "bulk": table.bulk.map({True: "Y", False: "N"}),
        "ordered": table.ordered.dt.strftime("%d/%m/%Y"),
        "share": (table.units * 10).astype(str) + "%",
    }
    table = table.drop(columns="shipped").assign(**spelled).astype(str)
    is_gap = (np.random.default_rng(0).random(table.shape) < 0.05) & (table.columns != "id")
    table.mask(is_gap, "NA").to_csv("orders.csv", sep=";", index=False)
    run("train", "orders.csv", "--task", "autoencoder", "--preset", "fast")
    text = run("impute", "model.safetensors", "orders.csv").out
    filled = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    assert filled.mask(is_gap).equals(table.mask(is_gap))
    patterns = {"price": r"\d+(,\d+)? €", "bulk": "[YN]", "ordered": r"\d\d/\d\d/2024"}
    for name, pattern in (patterns | {"share": r"\d+(,\d+)?%", "units": r"\d"}).items():
        assert filled[name].str.fullmatch(pattern).all(), name
    assert (filled.shelf == table.shelf).mean() > 0.99
    Path("filled.csv").write_text(text, "utf-8")
    assert run("impute", "model.safetensors", "filled.csv").out == text


def test_a_parquet_file_keeps_its_types(run):
    HOLED.to_parquet("in.parquet")
    fitted().save("m.safetensors")
    run("impute", "m.safetensors", "in.parquet", "-o", "out.parquet")
    assert pl.read_parquet("out.parquet").equals(fitted().impute(pl.read_parquet("in.parquet")))
    assert pl.read_parquet_schema("out.parquet") == pl.read_parquet_schema("in.parquet")
    assert fitted().impute(Files("in.parquet")).num_rows == 300
    assert (
        "also an input"
        in run("impute", "m.safetensors", "in.parquet", "-o", "in.parquet", status=2).err
    )


def test_it_is_an_imputer_in_a_pipeline():
    X = with_gaps(table := orders(800), 0.1)[["price", "units", "total"]]
    y = table.total + 5 * table.units
    pipeline = make_pipeline(autoencoder(as_imputer=True), LinearRegression()).fit(X, y)
    by_means = LinearRegression().fit(means := X.astype(float).fillna(X.mean()), y)
    assert 1 - pipeline.score(X, y) < (1 - by_means.score(means, y)) / 2
    assert pipeline[:1].get_feature_names_out().tolist() == list(X)
    assert pipeline[0].set_output(transform="pandas").transform(X).columns.equals(X.columns)


def test_an_imputers_columns_come_in_the_order_of_their_names():
    X = HOLED[["price", "units", "total"]]
    model = autoencoder(as_imputer=True).set_output(transform="pandas").fit(X)
    assert model.transform(HOLED[HOLED.columns[::-1]]).equals(model.transform(X))


def test_several_files_are_aligned_by_name_or_refused(run):
    fitted().save("m")
    HOLED.to_csv("a.csv", index=False)
    HOLED[HOLED.columns[::-1]].to_csv("b.csv", index=False)
    header, *rows = run("impute", "m", "a.csv", "b.csv").out.splitlines()
    assert header.split(",") == list(HOLED) and rows[:300] == rows[300:]
    HOLED.assign(note="x").to_csv("c.csv", index=False)
    assert "differ in the columns 'note'" in run("impute", "m", "a.csv", "c.csv", status=2).err
    HOLED.to_parquet("d.parquet")
    assert "one at a time" in run("impute", "m", "a.csv", "d.parquet", status=2).err


def test_columns_of_any_type_are_copied_exactly(run):
    noon = dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC)
    others = {
        "id": [2**60 + 1, None],
        "sum": [Decimal("12345678901234567.89"), None],
        "at": pa.array([noon, None], pa.timestamp("ms", "Europe/Paris")),
        "took": [dt.timedelta(days=1), None],
        "bytes": [b"\xff", None],
        "nested": [{"a": 1}, None],
        "change": ["-$23.02", "-4.6%"],
    }
    table = pa.table(pa.Table.from_pandas(HOLED[:2]).to_pydict() | others)
    pq.write_table(table, "in.parquet")
    fitted().save("m")
    run("impute", "m", "in.parquet", "-o", "out.parquet")
    assert (
        pq.read_table("out.parquet")
        .select(others)
        .equals(pq.read_table("in.parquet").select(others))
    )
    text = run("impute", "m", "in.parquet").out
    assert f",{2**60 + 1},12345678901234567.89,2024-01-01 13:00:00.000+0100," in text
    assert ",-$23.02\n" in text and ",-4.6%\n" in text
    pl.from_arrow(table.select([*HOLED, "id"])).write_ndjson("in.jsonl")
    assert f",{2**60 + 1}\n" in run("impute", "m", "in.jsonl").out


X_VALUES = np.random.default_rng(0).uniform(1, 9, 300)
SPELLINGS = {
    "percent": (lambda x: f"{10 * x:.1f}%", r"[\d.]+%"),
    "area": (lambda x: f"{10 * x:.1f} m2", r"[\d.]+ m2"),
    "clock": (lambda x: f"{int(x):02}:{int(x % 1 * 60):02}", r"0\d:\d\d"),
    "duration": (lambda x: f"{int(x)}h {int(x % 1 * 60)}m", r"\dh \d+m \d+s"),
    "long date": (
        lambda x: f"{dt.date(2024, 1, 1) + dt.timedelta(int(30 * x)):%B %d, %Y}",
        r"\w+ \d+, 2024",
    ),
    "time": (lambda x: dt.time(int(x), int(x % 1 * 60)), None),
    "timedelta": (lambda x: dt.timedelta(milliseconds=round(50 * x)), None),
    "decimal": (lambda x: Decimal(f"{x / 10:.2f}"), None),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_fill_is_read_back_as_the_value_that_was_meant(name):
    spell, pattern = SPELLINGS[name]
    table = pl.DataFrame({"x": X_VALUES, "cell": list(map(spell, X_VALUES))})
    model = autoencoder().fit(table)
    holed = table.with_columns(cell=pl.when(pl.int_range(300) >= 20).then("cell"))
    for rows in holed, holed[:20]:  # The second has no cell to be like.
        filled = model.impute(rows)[:20]
        assert filled.schema == table.schema and not filled["cell"].has_nulls()
        found, truth = (model._table(each).numbers[:, 1] for each in (filled, table[:20]))
        assert np.abs(found - truth).mean() < 0.15 * truth.std()
    assert not pattern or model.impute(holed)["cell"][:20].str.contains(f"^{pattern}$").all()


def test_a_cell_that_cannot_be_read_is_kept():
    table = pd.DataFrame({"x": X_VALUES, "cell": ["<0.5", *map(str, X_VALUES[1:])]})
    model = autoencoder(kinds={"cell": "number"}).fit(table)
    filled = model.impute(pd.DataFrame({"x": 5.0, "cell": [">1000", None, "4.9"]})).cell
    assert filled[0] == ">1000" and float(filled[1]) == pytest.approx(5, abs=0.5)


def test_a_fill_keeps_its_columns_sign_and_must_fit_its_type():
    x = np.random.default_rng(0).uniform(0, 10, 200)
    model = autoencoder().fit(pl.DataFrame({"x": x, "y": 100 * x}))
    assert model.impute({"x": -50.0, "y": None})["y"] >= 0
    narrow = pl.DataFrame({"x": [7.0, 1.0], "y": pl.Series([None, 100], dtype=pl.UInt8)})
    with pytest.raises(ValueError, match="uint8, which cannot hold"):
        model.impute(narrow)
