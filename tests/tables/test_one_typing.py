"""A column is typed alike wherever it comes from, and whatever fit accepts the rest accept."""

import io
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cases import LINEAR
from numpy.testing import assert_allclose, assert_array_equal

from tightknit import Classifier, DataWarning, Files, Regressor, load

pytestmark = pytest.mark.filterwarnings(
    "error::tightknit.DataWarning",
    "ignore:.*(alone all but|constant prediction|different categories)",
)

RANDOM = np.random.default_rng(0)
N = 240
X, NOISE = RANDOM.normal(size=(2, N)).round(2)
STEP = RANDOM.integers(1, 400, N)
DAYS = pd.Timestamp("2023-01-01") + pd.to_timedelta(STEP, "D")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(table, y, **settings):
    return Regressor(**LINEAR | settings).fit(table, y)


def reloaded(model):
    model.save(file := io.BytesIO())
    return load(io.BytesIO(file.getvalue()))


def as_file(write):
    def make(columns):
        write(pd.DataFrame(columns).assign(y=X + STEP / 100), "table")
        return Files("table")

    return make


SOURCES = {
    "pandas": pd.DataFrame,
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "columns": dict,
    "records": lambda columns: pd.DataFrame(columns).to_dict("records"),
    "structured": lambda columns: np.rec.fromarrays(list(columns.values()), names=list(columns)),
    "csv": as_file(lambda frame, name: frame.to_csv(name, index=False)),
    "parquet": as_file(pd.DataFrame.to_parquet),
    "json": as_file(lambda frame, name: frame.to_json(name, orient="records")),
}
SPELLED = {
    "iso": ("date", DAYS.strftime("%Y-%m-%d")),
    "day first": ("date", DAYS.strftime("%d/%m/%Y")),
    "compact": ("date", DAYS.strftime("%Y%m%dT%H%M%S")),
    "dashed": ("date", DAYS.strftime("%Y-%m-%d-%H:%M:%S")),
    "digits": ("number", [f" {n}" for n in STEP]),
    "money": ("number", [f"${n * 1000:,}.00" for n in STEP]),
    "unit": ("number", [f"{n} bhp" for n in STEP]),
    "quoted": ("number", [f"'{n}'" for n in STEP]),
}


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("spelling", SPELLED)
def test_text_is_what_it_spells(source, spelling):
    kind, texts = SPELLED[spelling]
    columns, y = {"v": list(texts), "x": X.tolist()}, X + STEP / 100
    table = SOURCES[source](columns)
    model = reloaded(fitted(table, "y" if isinstance(table, Files) else y))
    assert model.columns_ == {"v": kind, "x": "number"}
    assert model.score(table, y) > 0.999
    assert_array_equal(model.predict(pd.DataFrame(columns)), model.predict(table))


def test_blank_cells_leave_numbers_numbers():
    table = pd.DataFrame({"v": np.where(np.arange(N) % 40, STEP.astype(str), " "), "x": X})
    assert fitted(table, X + STEP).columns_["v"] == "number"


def test_a_stray_word_in_a_frame_is_a_named_gap():
    table = pd.DataFrame({"v": ["unknown", *STEP[1:].astype(str)], "x": X})
    with pytest.warns(DataWarning, match=r"Row 0 of column 'v' holds 'unknown'.*1 such cell"):
        model = fitted(table, X + STEP)
    assert model.columns_["v"] == "number"
    assert_array_equal(model.predict(table), model.predict(table.assign(v=[np.nan, *STEP[1:]])))
    with pytest.warns(DataWarning, match="1 cell taken as missing.*'ten'"):
        model.predict({"v": "ten", "x": 0.0})
    assert not model.check(table[:10])["v"]["findings"]


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_a_model_of_a_file_reads_what_pandas_makes_of_it(options):
    columns = {"day": DAYS.strftime("%d/%m/%Y"), " x": X, "zip": [f"0{n % 7}10" for n in STEP]}
    pd.DataFrame(columns).assign(y=X + STEP).to_csv("t.csv", index=False, **options)
    model, frame = fitted(Files("t.csv"), "y"), pd.read_csv("t.csv", sep=options.get("sep", ","))
    expected = model.predict(Files("t.csv"))
    assert_array_equal(model.predict(frame), expected)
    row = np.argmax((DAYS.day < 13) & (DAYS.day != DAYS.month))
    assert_allclose(model.predict(frame.iloc[[row]]), expected[[row]], rtol=1e-5)


@pytest.mark.parametrize(
    "labels", [["NA", "?", " a", "a"], ["NA", "EU"], ["NA", None, "EU"], ["250", "250.0", "250.00"]]
)
@pytest.mark.parametrize("dtype", [object, "category"])
def test_labels_are_the_same_in_a_frame_in_parquet_and_in_onnx(labels, dtype):
    codes = STEP % len(labels)
    frame = pd.DataFrame({"c": pd.Series(np.array(labels, object)[codes], dtype=dtype), "x": X})
    frame.assign(y=(y := X + codes**2)).to_parquet("t.parquet")
    model, twin = (
        fitted(*given, kinds={"c": "category"}) for given in ((frame, y), (Files("t.parquet"), "y"))
    )
    assert model.score(frame, y) > 0.999
    assert_array_equal(model.predict(Files("t.parquet")), model.predict(frame))
    assert_array_equal(twin.predict(frame), model.predict(frame))
    model.to_onnx("m.onnx")
    feed = {"c": np.array([label or "" for label in labels])[codes, None], "x": X[:, None]}
    [exported] = onnxruntime.InferenceSession("m.onnx").run(None, feed)
    assert_allclose(exported, model.predict(frame), atol=1e-4)


def test_spaces_around_labels_go_and_onnx_takes_them():
    labels = np.array([" a", " b"], object)[STEP % 2]
    labels[:2] = "a ", "b"
    model = fitted(frame := pd.DataFrame({"c": labels}), X + STEP % 2)
    assert model.describe()["columns"] == {"c": "category, 2 known"}
    model.to_onnx("m.onnx")
    [exported] = onnxruntime.InferenceSession("m.onnx").run(None, {"c": labels[:, None]})
    assert_allclose(exported, model.predict(frame), atol=1e-4)


def test_float32_categories_keep_their_labels():
    frame = pd.DataFrame({"c": pd.Categorical(np.float32([0.1, 0.7, 1.3])[STEP % 3]), "x": X})
    frame.assign(y=(y := X + STEP % 3)).to_parquet("t.parquet")
    model = fitted(frame, y)
    for later in (Files("t.parquet"), pd.read_parquet("t.parquet"), frame.astype(float)):
        assert_array_equal(model.predict(later), model.predict(frame))
    assert fitted(Files("t.parquet"), "y").columns_ == model.columns_


@pytest.mark.parametrize("names", [[2021, 2022], [2, 0], [0, 1]])
def test_numbers_are_names_too(names):
    frame = pd.DataFrame(np.c_[X, NOISE], columns=names)
    model = fitted(frame, X)
    assert_array_equal(model.predict(frame[names[::-1]]), model.predict(frame))
    assert_array_equal(model.predict(frame.to_numpy()), model.predict(frame))


def test_a_leak_is_named():
    with pytest.warns(DataWarning, match=r"'price' alone.*kinds={'price': 'ignore'}"):
        fitted(table := pd.DataFrame({"x": NOISE, "price": X}), table["price"])


def test_dictionaries_are_rows():
    frame = pd.DataFrame({"age": STEP, "city": np.array(["Oslo", "Rome"])[STEP % 2]})
    model, row = fitted(frame, X + STEP), {"city": "Oslo", "age": 31, "extra": [object()]}
    expected = model.predict(pd.DataFrame([row]))
    assert_array_equal(model.predict([row]), expected)
    assert_array_equal(model.predict(row), expected)
    with pytest.raises(ValueError, match="lacks the column 'age'"):
        model.predict({"city": "Oslo"})


def test_the_settings_overrule_the_guess():
    frame = pd.DataFrame(
        {"code": STEP % 5, "id": np.arange(N), "note": [[]] * N, "day": 44000 + STEP}
    )
    frame = frame.assign(
        yes=np.where(X > 0, "yes", "no"), v=np.where(X > 1, -999, X), w=-999.0 * (X > 1)
    )
    kinds = {"code": "category", "id": "number", "note": "ignore", "day": "date", "yes": "boolean"}
    model = reloaded(fitted(frame, X, kinds=kinds, missing={"v": -999}))
    assert model.columns_ == kinds | {"v": "number", "w": "number"}
    assert model.n_features_in_ == 7 and list(model.feature_names_in_) == list(frame)
    clean = frame.assign(
        v=frame.v.replace(-999, np.nan),
        day=pd.Timestamp("1899-12-30") + pd.to_timedelta(frame.day, "D"),
    )
    assert_array_equal(model.predict(clean), model.predict(frame))
    assert [model.check(frame)[name]["missing"] for name in "vw"] == [np.mean(X > 1), 0]
    with pytest.raises(ValueError, match=r"no column 'cod'. Did you mean 'code'"):
        fitted(frame, X, kinds={"cod": "category"})
    with pytest.raises(ValueError, match="each of kinds must be one of"):
        fitted(frame, X, kinds={"code": "categorical"})


def test_each_column_can_have_its_own_way_of_writing():
    days = pd.to_datetime({"year": 2024, "month": 1 + STEP % 12, "day": 1 + STEP % 11})
    clean = pd.DataFrame(
        {"a": days, "b": days[::-1].to_numpy(), "n": 1 + STEP / 1000, "m": 1000 + STEP[::-1]}
    )
    spelled = clean.assign(a=clean.a.dt.strftime("%d/%m/%Y"), b=clean.b.dt.strftime("%m/%d/%Y"))
    spelled = spelled.assign(n=[f"1,{n:03}" for n in STEP], m=[f"{m:,}" for m in clean.m])
    with pytest.raises(ValueError, match=r"Row .* of column 'a'.*date_order='dmy'"):
        fitted(spelled, X + STEP)
    ways = {"date_order": {"a": "dmy", "b": "mdy"}, "decimal": {"n": "comma", "m": "point"}}
    spelled.assign(y=X + STEP).to_csv("t.csv", index=False)
    expected = fitted(clean, X + STEP).predict(clean)
    for model in (fitted(spelled, X + STEP, **ways), fitted(Files("t.csv", **ways), "y")):
        assert_allclose(reloaded(model).predict(spelled), expected, rtol=1e-3)


def test_missing_applies_to_arrays_targets_and_onnx():
    array, y = np.c_[np.where(X > 1, -999.9, X), NOISE], np.where(NOISE > 1, -999.9, X)
    with pytest.warns(DataWarning, match="rows whose target stands for no value"):
        model = fitted(array, y, missing=-999.9)
    clean = np.where(array < -900, np.nan, array)
    assert_array_equal(model.predict(array), fitted(clean[y > -900], y[y > -900]).predict(clean))
    model.to_onnx("m.onnx")
    [exported] = onnxruntime.InferenceSession("m.onnx").run(None, {"X": array})
    assert_allclose(exported, model.predict(array), atol=1e-4)


def test_identifiers_are_left_out_but_not_from_an_array():
    frame = pd.DataFrame({"id": np.arange(N), "mail": [f"u{n}@a.b" for n in range(N)], "x": X})
    with pytest.warns(DataWarning, match=r"Columns 'id', 'mail' are left out \(identifiers"):
        model = fitted(frame, X)
    assert model.columns_ == {"id": "ignore", "mail": "ignore", "x": "number"}
    for later in (frame[["x"]], frame.to_numpy(), frame.to_numpy().tolist()):
        assert_array_equal(model.predict(later), model.predict(frame))
    for array in (plain := frame[["id", "x"]].to_numpy(), plain.tolist(), pd.DataFrame(plain)):
        assert fitted(array, X).columns_ == {"x0": "number", "x1": "number"}
    assert fitted(plain, X, kinds={0: "ignore"}).predict(plain).shape == (N,)


@pytest.mark.slow
def test_targets_are_matched_by_name():
    table, targets = np.c_[X, NOISE], pd.DataFrame({"a": X, "b": NOISE})
    model = fitted(table, targets)
    assert model.score(table, targets[["b", "a"]].assign(c=1.0)) > 0.999
    with pytest.raises(ValueError, match="lacks the target 'a'"):
        model.score(table, targets.set_axis(["b", "c"], axis=1))


def test_an_index_in_another_order_gets_both_remedies():
    frame = pd.DataFrame({"x": X})
    with pytest.warns(DataWarning, match=r"y.loc\[X.index\].*y.to_numpy") as caught:
        model = fitted(frame, pd.Series(X, frame.index[::-1]))
    assert model.score(frame, X) > 0.999 and len(caught) == 1


@pytest.mark.parametrize("empty", [np.nan, None, ""])
def test_a_column_that_was_empty_may_hold_anything(empty):
    frame = pd.DataFrame({"x": X, "status": empty})
    with pytest.warns(DataWarning, match=r"'status' is left out \(empty"):
        model = fitted(frame, X)
    assert_array_equal(model.predict(frame.assign(status="late")), model.predict(frame))
    with pytest.warns(DataWarning, match="'late'"):
        later = Regressor(hidden=4).partial_fit(frame, X).predict(frame.assign(status="late"))
    assert np.isfinite(later).all()


@pytest.mark.parametrize(
    "y",
    [
        pd.Series(np.where(X > 0, 1.5, 2.5), dtype="category"),
        pd.cut(pd.Series(X), [-9, 0, 9]),
        pd.cut(X, [-9, 0, 9]),
        np.where(X > 0, "a", "b").astype(np.dtypes.StringDType()),
        (X > 0).astype(np.longdouble),
        pd.Series(2**60 + (X > 0), dtype="int64[pyarrow]"),
    ],
    ids=lambda y: str(y.dtype),
)
def test_any_labels_can_be_classes(y):
    model = reloaded(Classifier(**LINEAR).fit(X[:, None], y))
    assert len(model.classes_) == 2 and model.score(X[:, None], y) > 0.98
    assert model.score(X[:, None], model.predict(X[:, None])) == 1


def test_long_integers_are_features():
    frame = pd.DataFrame({"t": pd.array(2**53 + STEP * 2**30, "int64[pyarrow]")})
    assert fitted(frame, STEP).score(frame, STEP) > 0.999


def test_class_weight_may_name_another_folds_class():
    model = Classifier(**LINEAR, class_weight={0: 1, 1: 2, 2: 5}).fit(X[:, None], 1 * (X > 0))
    assert model.classes_.tolist() == [0, 1]


@pytest.mark.parametrize("preset", ["plain", "fast"])
def test_no_rows_get_no_predictions(run, preset):
    frame = pd.DataFrame({"x": X, "c": np.array(["a", "b"])[STEP % 2], "day": DAYS})
    settings = {"preset": preset, "epochs": 2, "hidden": 4, "n_members": 1}
    classes = Classifier(**settings).fit(frame, STEP % 3)
    levels = Regressor(**settings, quantiles=(0.1, 0.9)).fit(frame, np.c_[X, NOISE])
    frame[:0].to_csv("t.csv", index=False), frame[:0].to_parquet("t.parquet")
    frame[:0].to_excel("t.xlsx", index=False), Path("t.json").write_text("[]")
    files = [Files(path) for path in Path().glob("t.*")]
    for none in (frame[:0], frame.to_numpy()[:0], [], pl.from_pandas(frame)[:0], *files):
        assert classes.predict(none).shape == (0,) and classes.predict_proba(none).shape == (0, 3)
        assert levels.predict(none).shape == (0, 2, 2) and classes.transform(none).shape == (0, 4)
    assert fitted(X[:, None], X).predict(X[:0, None]).shape == (0,)
    classes.save("m")
    assert run("predict", "m", "t.csv", "--proba", "--keep", "c").out == "c,y,p_0,p_1,p_2\n"


def test_columns_of_one_name_matter_only_if_they_are_used():
    frame = pd.DataFrame({"x": X, "a": NOISE, "b": NOISE, "y": X}).set_axis(
        ["x", "note", "note", "y"], axis=1
    )
    frame.to_csv("t.csv", index=False)
    for given in ((frame.drop(columns="y"), X), (Files("t.csv"), "y")):
        with pytest.raises(ValueError, match="more than one column is named 'note'"):
            fitted(*given)
        assert fitted(*given, kinds={"note": "ignore"}).score(*given) > 0.999
    model = fitted(pd.DataFrame({"note": X}), X)
    for later in (frame, Files("t.csv")):
        with pytest.raises(ValueError, match="more than one column is named 'note'"):
            model.predict(later)


def test_a_stored_number_is_never_parsed_again():
    frame = pd.DataFrame({"v": [1.125, 2.375, "3,5", 4] * 60})
    y = np.tile([1.125, 2.375, 3.5, 4], 60)
    frame.assign(y=y).to_excel("t.xlsx", index=False)
    frame.assign(y=y)[y < 4].to_json("t.json", orient="records")
    for given in ((frame, y), (Files("t.xlsx"), "y"), (Files("t.json"), "y")):
        assert_allclose(fitted(*given).predict([[1.125], [3.5]]), [1.125, 3.5], atol=1e-3)


def test_nested_columns_are_columns_in_a_frame_too():
    frame = pd.DataFrame({"e": list(np.c_[X, NOISE]), "s": [{"n": n} for n in STEP.tolist()]})
    frame.assign(y=(y := X - NOISE + STEP)).to_parquet("t.parquet")
    model = fitted(frame, y)
    assert model.columns_ == dict.fromkeys(["e[0]", "e[1]", "s.n"], "number")
    assert model.score(Files("t.parquet"), y) == model.score(frame, y) > 0.999
    with pytest.raises(ValueError, match="list of 3 numbers, where earlier ones had 2"):
        model.predict([{"e": [1, 2, 3], "s": {"n": 1}}])


def test_a_targets_text_is_read_by_the_same_rules():
    y = 5000 + STEP
    for texts, rules in (
        ([f"5.{n:03}" for n in STEP], {"decimal": "comma"}),
        ([f"{n} kg" for n in y], {}),
    ):
        assert fitted(STEP[:, None], texts, **rules).score(STEP[:, None], y) > 0.999
    with pytest.warns(DataWarning, match="Left out 1 row"):
        fitted(STEP[:, None], ["refused", *y[1:].astype(str)], missing="refused")


def test_classes_keep_their_units():
    pd.DataFrame({"x": X, "y": np.where(X > 0, "36 months", "60 months")}).to_csv(
        "t.csv", index=False
    )
    assert Classifier(**LINEAR).fit(Files("t.csv"), "y").classes_.tolist() == [
        "36 months",
        "60 months",
    ]


def test_a_stray_word_may_first_come_in_a_later_frame():
    model = fitted(pd.DataFrame({"v": STEP.astype(str)}), X + STEP)
    with pytest.warns(DataWarning, match="1 cell taken as missing.*'unknown'"):
        assert model.predict(pd.DataFrame({"v": ["3", "unknown"]})).shape == (2,)


def test_a_row_may_leave_out_a_key_that_training_rows_did():
    rows = [
        {"x": x} | ({"s": {"k": n}, "v": n} if n % 2 else {})
        for x, n in zip(X, STEP.tolist(), strict=True)
    ]
    model, bare = fitted(rows, X + STEP % 2), int(np.argmin(STEP % 2))
    assert_allclose(model.predict(rows[bare]), model.predict(rows)[[bare]], rtol=1e-5)
    assert_allclose(model.predict(pd.DataFrame(rows)[bare:][:1]), model.predict(rows[bare]))


@pytest.mark.parametrize("make", [pd.Categorical, lambda v: pa.array(v).dictionary_encode()])
def test_a_dictionarys_categorical_is_categories(make):
    assert fitted({"c": make(STEP % 3)}, X + STEP % 3).columns_ == {"c": "category"}


def test_percentages_are_noticed():
    model = fitted(pd.DataFrame({"v": STEP}), X + STEP)
    with pytest.warns(DataWarning, match="is in %"):
        model.predict({"v": "50%"})


def test_durations_and_old_dates_as_pandas_saves_them():
    frame = pd.DataFrame(
        {"wait": pd.to_timedelta(STEP, "h"), "day": DAYS - pd.to_timedelta(STEP * 60, "D")}
    )
    model = fitted(frame, X + STEP)
    frame[:1].to_csv("t.csv", index=False)
    assert_array_equal(model.predict(Files("t.csv")), model.predict(frame[:1]))
    milliseconds = frame.day.astype("datetime64[ms]").astype(int)
    assert_array_equal(model.predict(frame.assign(day=milliseconds)), model.predict(frame))
