"""Every format gives the model that a clean CSV file gives, or a message that names the cause."""

import gzip
import io
import json
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import tightknit

QUICK = ["--preset", "plain", "--hidden", "8", "--epochs", "3", "--threads", "1"]
MODEL = "model.safetensors"


@pytest.fixture
def table(run):
    generator = np.random.default_rng(0)
    x = generator.uniform(1, 9, 60).round(3)  # 1.234, which text could mean as 1,234
    table = pd.DataFrame(
        {
            'x "; DROP': x,
            "count": pd.array([None, *generator.integers(9, size=59)], "Int64"),
            "code": generator.choice(["007", "7", "Zürich", None], 60),
            "flag": x > 5,
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(generator.integers(9000, size=60), "h"),
            "y": (x + generator.normal(size=60)).round(2),
        }
    )
    table.to_csv("clean.csv", index=False)
    return table


def with_title_and_notes(table, name):
    with pd.ExcelWriter(name) as writer:
        pd.DataFrame({"read me": ["notes"]}).to_excel(writer, sheet_name="Notes")
        table.to_excel(writer, sheet_name="Data", index=False, startrow=3, startcol=1)
        writer.sheets["Data"]["B1"] = "Sales"


def as_arff(table, name):
    kinds = (
        "real",
        "integer",
        "{007,7,Zürich}",
        "{False,True}",
        'date "yyyy-MM-dd HH:mm:ss"',
        "numeric",
    )
    head = "".join(f"@attribute '{n}' {kind}\n" for n, kind in zip(table, kinds, strict=True))
    rows = table.assign(day="'" + table.day.astype(str) + "'").to_csv(
        index=False, header=False, na_rep="?"
    )
    Path(name).write_text(f"% a comment\n@RELATION sales\n{head}\n@data\n{rows}", "utf-8")


def as_json(lines):
    return lambda table, name: table.to_json(name, orient="records", lines=lines, date_format="iso")


def as_arrays(table, name):
    plain = table.astype({"count": float}).fillna({"code": ""})
    np.savez(name, **{n: plain[n].to_numpy(str if n == "code" else None) for n in plain})


WRITERS = {
    "data.tsv.gz": lambda table, name: table.to_csv(name, sep="\t", index=False),
    "data[1]*'.parquet": lambda table, name: table.to_parquet(name),
    "indexed.parquet": lambda table, name: table.set_axis(table.index**2).to_parquet(name),
    "zoned.parquet": lambda table, name: table.assign(
        day=table.day.dt.tz_localize("UTC"),
        code=table.code.astype("category"),
    ).to_parquet(name),
    "data.jsonl.gz": as_json(lines=True),
    "data.json": as_json(lines=False),
    "columns.json": lambda table, name: table.to_json(name, date_format="iso", indent=2),
    "split.json": lambda table, name: table.to_json(name, date_format="iso", orient="split"),
    "data.xlsx": lambda table, name: table.to_excel(name),
    "titled.xlsx": with_title_and_notes,
    "data.arff": as_arff,
    "data.npz": as_arrays,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_a_format_reads_like_a_clean_file(run, table, name, monkeypatch):
    if sys.platform == "win32" and "*" in name:
        pytest.skip("Windows allows no such name")
    WRITERS[name](table, name)
    flags = ["--categorical", "flag"] * name.endswith("arff")  # which the file declares
    run("train", "clean.csv", "--target", "y", *QUICK, *flags, "-o", "clean")
    expected = run("predict", "clean", "clean.csv").out
    run("train", name, "--target", "y", *QUICK)
    assert tightknit.load(MODEL).columns_ == tightknit.load("clean").columns_
    assert run("predict", MODEL, "clean.csv").out == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
    assert run("predict", "clean", "-").out == expected


def test_a_workbooks_numbers_stay_numbers_under_any_decimal_mark(run, table):
    table.to_excel("data.xlsx", index=False)
    run("train", "clean.csv", "--target", "y", *QUICK)
    expected = run("predict", MODEL, "clean.csv").out
    assert run("predict", MODEL, "data.xlsx", "--decimal", "comma").out == expected


def test_a_sheet_is_chosen_and_its_rows_are_cited(run, table):
    with pd.ExcelWriter("two.xlsx") as writer:
        table.to_excel(writer, sheet_name="2023", index=False)
        table.to_excel(writer, sheet_name="Later", index=False, startrow=2)
        writer.sheets["Later"]["A9"] = "lost"
    train = "train", "two.xlsx", "--target", "y", *QUICK
    assert "'2023', 'Later'. Choose one with --sheet" in run(*train, status=2).err
    assert "Did you mean 'Later'?" in run(*train, "--sheet", "latr", status=2).err
    assert "sheet 'Later', line 9: column" in run(*train, "--sheet", "2", status=2).err
    assert "60 rows" in run(*train, "--sheet", "2023").err


@pytest.mark.parametrize(
    ("name", "flag", "value"),
    [
        ("a.csv", "--sheet", "2"),
        ("a.parquet", "--header", "none"),
        ("a.parquet", "--encoding", "cp1252"),
        ("a.xlsx", "--delimiter", ";"),
    ],
)
def test_a_flag_for_another_format_is_named(run, table, name, flag, value):
    write = {"a.csv": table.to_csv, "a.parquet": table.to_parquet, "a.xlsx": table.to_excel}[name]
    write(name, index=False)
    train = "train", name, "--target", "y", *QUICK
    assert "does not apply" not in run(*train).err
    assert f"{flag} does not apply to {name}" in run(*train, flag, value).err


@pytest.mark.parametrize("delimiter", ['"', "\n", ";;"])
def test_a_refused_delimiter_is_told_what_would_do(run, delimiter):
    said = run("train", "a.csv", "--target", "y", "--delimiter", delimiter, status=2).err
    assert "the word tab, the word space, or one character that is not a double quote" in said


@pytest.mark.parametrize(
    ("given", "delimiter"), [("tab", "\t"), ("\t", "\t"), ("space", " "), (" ", " "), ("'", "'")]
)
def test_the_delimiters_that_the_message_offers_are_taken(run, table, given, delimiter):
    table[["flag", "y"]].to_csv("a.csv", sep=delimiter, index=False)
    assert "60 rows" in run("train", "a.csv", "--target", "y", "--delimiter", given, *QUICK).err


@pytest.mark.parametrize("row", [[1], [1, 2, 3], 7, None, "ab", {"x": 1, "y": 2}], ids=repr)
def test_a_bad_row_in_the_split_layout_is_named(run, row):
    Path("a.json").write_text(json.dumps({"columns": ["x", "y"], "data": [[1, 2], row]}))
    said = run("train", "a.json", "--target", "y", status=2).err
    assert 'a.json, row 2 of "data" is not a list of 2 values' in said


def test_a_repeated_name_in_the_split_layout_is_refused(run):
    Path("a.json").write_text(json.dumps({"columns": ["x", "x", "y"], "data": [[1, 2, 3]]}))
    assert "a.json has 'x' twice" in run("train", "a.json", "--target", "y", status=2).err


@pytest.mark.parametrize("delimiter", ['"', "\n", ";;"])
def test_python_refuses_the_delimiters_that_the_command_line_does(delimiter):
    with pytest.raises(ValueError, match="delimiter must be one character"):
        tightknit.Files("a.csv", delimiter=delimiter)


@pytest.mark.parametrize(
    "document",
    [
        {"columns": ["x", "y"], "data": []},
        {"columns": ["x", "y"], "data": None},
        {"columns": ["x", "y"]},
        {"columns": [], "data": [[]]},
        {"columns": "xy", "data": [[1, 2]]},
        {"columns": [["x"], {"y": 1}], "data": [[1, 2]]},
        {"columns": ["x", "y"], "data": [{"x": 1, "y": 2}, [1, 2]]},
    ],
    ids=json.dumps,
)
def test_any_other_broken_split_layout_names_the_file(run, document):
    Path("a.json").write_text(json.dumps(document))
    assert "a.json" in run("train", "a.json", "--target", "y", status=2).err


def test_json_objects_under_data_are_rows_even_beside_a_list_of_columns(run, table):
    rows = table[["flag", "y"]].to_dict("records")
    Path("a.json").write_text(json.dumps({"columns": ["flag", "y"], "data": rows}))
    assert "(regression): 'y'" in run("train", "a.json", "--target", "y", *QUICK).err


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_stays_sparse_and_keeps_its_indices(run, zero_based):
    X = sparse.random_array((200, 30), density=0.2, format="csr", random_state=0).toarray()
    X[0], X[1, 0] = 0, 0
    y = np.where(X[:, :10].sum(axis=1) > 1, 1, -1)
    dump_svmlight_file(X, y, "train.txt", zero_based=zero_based)
    trained = run("train", "train.txt", "--test", "train.txt", *QUICK)
    assert "200 rows, 30 features" in trained.err and "accuracy" in trained.out
    model = tightknit.load(MODEL)
    assert model._fitted.encoder.is_sparse

    wider = np.hstack([X[1:2], [[0, 5]]])  # no first column, and one that training never saw
    dump_svmlight_file(wider, y[1:2], "one.txt", zero_based=zero_based)
    Path("one.gz").write_bytes(gzip.compress(Path("one.txt").read_bytes()))
    predicted = run("predict", MODEL, "one.gz", "--proba")
    assert "ignored 1 value outside" in predicted.err
    assert_allclose(
        pd.read_csv(io.StringIO(predicted.out)).iloc[:, 1:], model.predict_proba(X[1:2])
    )


def test_a_model_from_python_reads_libsvm_and_arrays_by_position(run):
    X = np.random.default_rng(0).normal(size=(50, 3))
    dump_svmlight_file(X, X[:, 0], "data.svm", zero_based=False)
    model = tightknit.Regressor(hidden=4, epochs=2).fit(*load_svmlight_file("data.svm"))
    model.save(MODEL)
    np.save("X.npy", X), np.savez("both.npz", X=X, y=X[:, 0])
    sparse.save_npz("sparse.npz", sparse.csr_array(X))
    for name in ("data.svm", "X.npy", "both.npz", "sparse.npz"):
        predicted = pd.read_csv(io.StringIO(run("predict", MODEL, name).out))
        assert_allclose(predicted.y, model.predict(X), atol=1e-6)
    for name in ("data.svm", "both.npz"):
        r2 = json.loads(run("evaluate", MODEL, name, "--json").out)["r2"]
        assert r2 == pytest.approx(model.score(X, X[:, 0]), abs=1e-6)
    assert "(regression): 'y'" in run("train", "both.npz", *QUICK).err
    assert "(regression): 'column3'" in run("train", "X.npy", "--target", 3, "-o", "m", *QUICK).err


def test_predictions_as_parquet_keep_their_types(run, table):
    table.assign(key=np.arange(60) + 2**60, n=np.arange(60) % 7).to_parquet("data.parquet")
    run("train", "data.parquet", "--target", "flag", *QUICK)
    flags = "--proba", "--keep", "key", "--keep", "n", "--keep", "code", "--keep", table.columns[0]
    run("predict", MODEL, "data.parquet", *flags, "-o", "out.parquet")
    written = pd.read_parquet("out.parquet")
    as_text = pd.read_csv(io.StringIO(run("predict", MODEL, "data.parquet", *flags).out), dtype=str)
    assert list(written) == list(as_text) and written.flag.dtype == bool and written.n.dtype == int
    assert list(written.key.astype(str)) == list(as_text.key) == [str(2**60 + i) for i in range(60)]
    assert list(written.code.fillna("")) == list(table.code.fillna(""))
    assert_allclose(written.p_True, as_text.p_True.astype(float), rtol=1e-15)


def test_names_that_differ_only_in_letter_case_stay_apart(run):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["t", "T"])
    table = table.assign(nested=[{"a": [1], "t": 2}] * 40, y=table.t - 5 * table["T"])
    table.to_parquet("data.parquet"), table.drop(columns="T").to_csv("less.csv")
    run("train", "data.parquet", "--target", "y", "--drop", "nested", *QUICK)
    model = tightknit.load(MODEL)
    assert list(model.columns_) == ["t", "T"]
    assert_allclose(
        pd.read_csv(io.StringIO(run("predict", MODEL, "data.parquet").out)).y, model.predict(table)
    )
    assert "lacks the column 'T'" in run("predict", MODEL, "less.csv", status=2).err


def test_typed_values_keep_their_spelling_and_their_meaning(run):
    table = pd.DataFrame({"x": np.float32([-999.9, 1, 2, 3] * 9), "y": [1.125, 2.375] * 18})
    table["key"] = [Decimal(12345678901234567 + i) for i in range(36)]
    table["n"] = pd.array([None, *range(35)], "Int64")
    table.to_parquet("data.parquet"), table[["x", "n", "y"]].to_excel("data.xlsx", index=False)
    flags = "--target", "y", "--task", "classification", "--missing", "-999.9"
    for name in ("data.xlsx", "data.parquet"):
        run("train", name, *flags, *QUICK)
        assert list(tightknit.load(MODEL).classes_) == ["1.125", "2.375"]
    assert "x    number, some missing" in run("inspect", MODEL).out
    lines = run("predict", MODEL, "data.parquet", "--keep", "key", "--keep", "n", "-o", "-").out
    assert lines.splitlines()[2].startswith("12345678901234568,0,")


def test_arff_is_read_as_it_declares(run):
    head = "@relation\tr\n@attribute\td\tdate dd-MM-yyyy % day first\n@attribute c{NA,EU}\n@data\n"
    Path("data.arff").write_text(head + "01-02-2024,NA\n03-02-2024,EU\n" * 9)
    run("train", "data.arff", *QUICK)
    assert list(tightknit.load(MODEL).classes_) == ["EU", "NA"]
    assert run("predict", MODEL, "data.arff", "--keep", "d").out.split()[1] == "2024-02-01"


def test_columns_by_position_are_never_shifted_in_silence(run):
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = tightknit.Regressor(hidden=()).fit(X, X[:, 0])
    model.save(MODEL)
    pd.DataFrame(X).add_prefix("v").rename_axis("id").to_csv("data.csv")
    assert "'id', 'v0', 'v1' are taken as" in run("predict", MODEL, "data.csv").err
    kept = pd.read_csv(io.StringIO(run("predict", MODEL, "data.csv", "--keep", "id").out))
    assert_allclose(kept.y, model.predict(X), atol=1e-6)
    np.savez("first.npz", label=X[:, 0], X=X), np.savez("wider.npz", X=np.hstack([X, X]))
    assert json.loads(run("evaluate", MODEL, "first.npz", "--json").out)["r2"] > 0.99
    run("train", "first.npz", "-o", MODEL, *QUICK)
    assert "has 6 where the model expects 3" in run("predict", MODEL, "wider.npz", status=2).err


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b'{"x": 1, "y": 2}\n\n{"x": 1, "y":\n', "line 3 is not JSON"),
        (b'{"x": 1, "y": 2}\n[1]\n', "line 2 is not a JSON object"),
        (b"1 1:2\n0 2:1\n1 3:1 2:1\n", "line 3 is not a label followed by"),
        (b"1 1:2\n0 2000000000:1\n", "2,000,000,000 columns, and the limit is"),
        (b"1 1:2\n0 2:inf\n", "inf in row 1"),
        (b"@relation r\n@attribute y {a,b}\n@data\nc\n", "line 4"),
        (saved(lambda f: np.save(f, np.array([{}]))), "cannot be read as NumPy arrays"),
        (saved(lambda f: np.savez(f, X=np.ones((3, 2)), y=np.ones(4))), "the same number of rows"),
        (saved(lambda f: np.savez(f, x=[1, np.inf], y=[1, 2])), "row 2: column 'x' holds 'inf'"),
        (saved(pd.DataFrame({"y": [1]}).to_parquet)[:-9], "cannot be read as Parquet"),
        (saved(pd.DataFrame({"y": [1]})[:0].to_parquet), "has no rows"),
        (saved(openpyxl.Workbook().save)[:-90], "cannot be read as a workbook"),
        (saved(openpyxl.Workbook().save), "is empty"),
        (b"a,b\n1,2\n", "Give the column to predict with --target"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_message(run, contents, message):
    Path("data").write_bytes(contents)
    assert message in run("train", "data", status=2).err
