"""Files as people publish them."""

import datetime as dt
import lzma
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cases import LINEAR, LINEAR_FLAGS
from numpy.testing import assert_allclose
from pyarrow import parquet

from tightknit import Files, Regressor, load
from tightknit.files.source import Source
from tightknit.files.survey import Survey
from tightknit.runtime.ranks import ALONE
from tightknit.tables.table import Categories

pytestmark = pytest.mark.usefixtures("run")

RANDOM = np.random.default_rng(0)
N = 100
V, X = RANDOM.integers(11, 99, N), RANDOM.normal(size=N).round(2)
Y = (X + V / 10).round(2)
MODEL = "model.safetensors"


def read(path, **options):
    """Each feature's values, and all the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = Survey(Source.of(Files(path, **options)), ["y"], None, ALONE).rows.table
    columns = {
        name: column.cells().tolist() if isinstance(column, Categories) else column.tolist()
        for name, (_, column) in zip(table.schema.names, table.columns(), strict=True)
    }
    return columns, " ".join(str(warning.message) for warning in caught)


def saved(**columns):
    pd.DataFrame({"x": X, **columns, "y": columns.get("y", Y)}).to_csv("t.csv", index=False)
    return "t.csv"


def written(text, name="t.csv"):
    Path(name).write_bytes(text.encode())
    return name


def train(run, *flags, status=0):
    return run("train", "t.csv", "--target", "y", *LINEAR_FLAGS, *flags, status=status).err


@pytest.mark.parametrize(
    ("spell", "factor"),
    [
        (lambda v: f"{v} bhp", 1),
        (lambda v: f"{v}00 CC", 100),
        (lambda v: f"{v},000 kms", 1000),
        (lambda v: f"{v}M", 1e6),
        (lambda v: f"{v / 10}M" if v % 2 else f"{v * 100}k", 1e5),
        (lambda v: f"€{v}K" if v % 3 else f"€{v}000", 1000),
        (lambda v: f"{v // 60}h {v % 60}m" if v > 60 else f"{v}m", 60),
        (lambda v: str(pd.Timedelta(hours=v)), 3600),
        (lambda v: pd.Timedelta(minutes=v).isoformat(), 60),
        (lambda v: f"{v},000+", 1000),
        (lambda v: f"{v}cm", 1),
        (lambda v: f"-{v} °C", -1),
        (lambda v: f"{v} sq. ft.", 1),
        (lambda v: f"{v} year{'s' * (v % 2)}", 1),
        (lambda v: f"USD {v}.00", 1),
        (lambda v: f"Rs. {v},000", 1000),
        (lambda v: "".join(chr(ord(digit) + 0xFEE0) for digit in str(v)), 1),
        (lambda v: f"{1700000000 + v}000000000", None),
    ],
)
def test_quantities_are_numbers(spell, factor):
    columns, said = read(saved(v=list(map(spell, V.tolist()))))
    assert_allclose(columns["v"], V * factor if factor else (1700000000 + V) * 1e9)
    assert not said


@pytest.mark.parametrize(
    "labels",
    [
        ["1st", "2nd", "3rd", "4th", "5th", "6th"],
        ["2WD", "4WD"],
        ["1A", "2A", "3A", "1B", "2B"],
        ["3G", "4G"],
        ["1W", "2W", "1M", "3M", "6M"],
        ["58 mW", "29 MW", "7 mW", "3 MW"],
        ["c101", "c202", "c303", "c404"],
        ["18-24", "25-34", "35-44", "65+"],
        ["12 Main St", "14 Main St", "9 High St"],
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_codes_are_no_quantities(labels):
    cells = np.array(labels)[V % len(labels)].tolist()
    assert read(saved(v=cells))[0]["v"] == cells


def test_a_few_cells_in_another_unit_are_named_and_missing():
    columns, said = read(saved(v=["9 km/kg", *(f"{v} kmpl" for v in V[1:])]))
    assert_allclose(columns["v"], [np.nan, *V[1:]])
    assert "line 2: column 'v' holds '9 km/kg', which is not a number in 'kmpl'" in said


def test_numeric_makes_unreadable_cells_missing_and_counts_them(run):
    saved(v=np.where(np.arange(N) % 50, V.astype(str), "2100 - 2850"))
    assert "Taken as missing: 2 such cells" in train(run, "--numeric", "v")
    assert load(MODEL).columns_["v"] == "number"
    predicted = run("predict", MODEL, "t.csv")
    assert len(predicted.out.split()) == N + 1 and not predicted.err


def test_the_hint_for_a_stray_word_spares_other_columns(run):
    saved(v=["Everyone", *V[1:]], rating=np.where(X > 0, "Everyone", "Teen"))
    assert "--missing 'v=Everyone'" in train(run, status=2)
    assert read("t.csv", missing="v=Everyone")[0]["rating"].count("Everyone") == np.sum(X > 0)


def test_a_sentinel_in_the_target_gets_a_hint(run):
    saved(y=np.where(np.arange(N) % 6, V / 8, -200))
    assert "--missing 'y=-200'" in train(run)
    assert "left out 17 rows" in train(run, "--missing", "y=-200")


def test_the_class_na_can_be_kept(run):
    saved(y=np.array(["NA", "EU", "AS"])[V % 3])
    assert "If 'NA' is a class, --categorical 'y' keeps it" in train(run)
    assert "left out" not in train(run, "--categorical", "y")
    assert load(MODEL).classes_.tolist() == ["AS", "EU", "NA"]
    assert load(MODEL).evaluate(Files("t.csv"), "y")["rows"] == N


@pytest.mark.parametrize("lists", [["1,3", "2,3", "1"], ["1,2,3", "2,3", "4"]])
def test_lists_are_labels(lists):
    cells = np.array(lists)[V % 3].tolist()
    assert read(saved(v=cells))[0]["v"] == cells


def test_postcodes_are_categories():
    assert read(saved(zipcode=98000 + V % 9))[0]["zipcode"] == [f"9800{v % 9}" for v in V]


def test_one_padded_number_is_a_number(run):
    saved(y=["07", *V[1:]])
    assert "target (regression)" in train(run)


@pytest.mark.parametrize("wrap", ["'{}'", "b'{}'", '="{}"', "\u201c{}\u201d"])
def test_quotes_around_a_whole_column_go(wrap):
    words = np.where(X > 0, "yes", "no").tolist()
    assert read(saved(v=list(map(wrap.format, words))))[0]["v"] == words


@pytest.mark.parametrize("every", [7, 150])
def test_doubled_tabs(every):
    lines = [f"{i % 9}\t{'' if i % every else chr(9)}{i % 7}\t{i % 2}\n" for i in range(1, 200)]
    assert read(written("a\tb\ty\n" + "".join(lines)))[0]["b"] == [i % 7 for i in range(1, 200)]


def test_spaces_and_a_tab():
    lines = [f'{v}.0   {v % 8}   {x}\t"red bus {v % 2}"\n' for v, x in zip(V, X, strict=True)]
    model = Regressor(**LINEAR).fit(Files(written("".join(lines))), "1")
    assert list(model.columns_.values()) == ["number", "number", "category"]


@pytest.mark.parametrize("start", ["", "\ufeff", "Sales report\n"])
def test_joined_exports(start):
    columns, said = read(written((start + Path(saved(v=V)).read_text()) * 3))
    assert columns["v"] == V.tolist() * 3 and "skipped a repeated header" in said


@pytest.mark.parametrize("place", [0, 150])
@pytest.mark.parametrize("cell", ["a," * 100_000, '12" , wide', "one\r\ntwo", "a\rb", '"', 'x" '])
def test_a_quoted_cell_is_unchanged(cell, place):
    cells = ["plain"] * 200
    cells[place] = cell
    pd.DataFrame({"v": cells, "y": np.arange(200) % 2}).to_csv(
        "t.csv", index=False, lineterminator="\r\n"
    )
    assert read("t.csv")[0]["v"][place] == cell.strip()


@pytest.mark.parametrize("units", ["m/s,kg,EUR", ",[kg],", "-,$,-"])
def test_a_row_of_units(units):
    columns, said = read(written(Path(saved(v=V)).read_text().replace("\n", f"\n{units}\n", 1)))
    assert columns["v"] == V.tolist() and "skipped the units on line 2" in said


def test_a_company_called_total_is_no_footer(run):
    for companies in (["BP", "Shell", "Total"], ["BP", "Shell"]):
        saved(company=np.array(companies)[V % len(companies)])
        train(run)
        for total in ("0.3", "0.9") if "Total" in companies else ("0.9",):
            written(f"company,x\nBP,0.1\nShell,0.2\nTotal,{total}\n", "u.csv")
            assert len(run("predict", MODEL, "u.csv").out.split()) == 4


def test_known_labels_are_no_row_of_units(run):
    saved(x=np.array(["1", "2", "studio"])[V % 3], floor=np.array(["1", "G"])[V % 2])
    train(run)
    written("x,floor\nstudio,G\n1,1\n2,1\n,\n", "u.csv")
    said = run("predict", MODEL, "u.csv")
    assert len(said.out.split()) == 4 and "skipped empty rows, the first on line 5" in said.err


def test_clocks_and_short_years_are_not_misread_in_silence():
    assert "'47:03', which is read as hours" in read(saved(v=["47:03", "1:08:06"] * 50))[1]
    assert read(saved(v=["1:30", *(f"{v} min" for v in V[1:])]))[0]["v"][0] == 90
    with pytest.raises(ValueError, match="seems to start with the year"):
        read(saved(v=pd.date_range("2023-01-01", periods=N).strftime("%y-%m-%d")))


def test_times_of_day_get_a_hint():
    columns, said = read(saved(v=[f"{v % 24:02}{v % 60:02}" for v in V]))
    assert columns["v"] == (V % 24 * 100 + V % 60).tolist() and "times of day" in said


@pytest.mark.slow
@pytest.mark.parametrize("number", [44939, 20230113, 1673568000, 1673568000000])
def test_dates_as_numbers_get_a_hint_and_a_flag(run, number):
    saved(date=np.full(N, number))
    assert "--date 'date'" in train(run)
    assert set(read("t.csv", date="date")[0]["date"]) == {pd.Timestamp("2023-01-13").timestamp()}


def test_more_identifiers():
    columns = {"id": np.arange(N), "n": np.arange(N), "Lead Number": 660000 - 7 * np.arange(N)}
    text = Path(saved(**columns, day=np.arange(N))).read_text()
    assert list(read(written(text + "0.5,,,,,\n"))[0]) == ["x", "day"]


def test_packed_files_and_linked_folders():
    data = Path(saved(v=V)).read_bytes()
    Path("folder").mkdir(), Path("elsewhere").mkdir()
    Path("folder/a.csv.xz").write_bytes(lzma.compress(data))
    with zipfile.ZipFile("elsewhere/b.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("b.csv", data)
    if sys.platform == "win32":  # where a link needs a privilege
        Path("elsewhere").rename("folder/inner")
    else:
        (
            Path("folder/link").symlink_to("../elsewhere"),
            Path("elsewhere/back").symlink_to("../folder"),
        )
    assert read("folder")[0]["v"] == V.tolist() * 2


# Parquet


def test_typed_columns_keep_their_values():
    long = np.r_[2 * 10**15, V[1:]]
    columns = {"long": long, "time": pa.array((V * 1000).astype(np.int32), pa.time32("ms"))}
    columns |= {"e": pa.FixedSizeListArray.from_arrays(np.c_[X, Y].ravel(), 2), "x": X, "y": Y}
    columns |= {"s": [{"in": {"v": v}} for v in V.tolist()], "far": [dt.datetime(9999, 12, 31)] * N}
    options = {"use_byte_stream_split": ["x"], "use_dictionary": False, "store_schema": False}
    name = "b\\c[1].parquet" if Path("/").is_absolute() else "c[1].parquet"
    parquet.write_table(pa.table(columns), name, use_deprecated_int96_timestamps=True, **options)
    expected = {"long": long, "time": V, "e[0]": X, "e[1]": Y, "x": X, "s.in.v": V}
    assert read(name)[0] == {k: v.tolist() for k, v in expected.items()} | {
        "far": [253402214400] * N
    }
    pd.DataFrame({"long": long, "y": Y}).to_excel("t.xlsx", index=False)
    assert read("t.xlsx")[0] == {"long": long.tolist()}


def test_an_index_of_consecutive_years():
    pd.DataFrame({"y": Y}, pd.RangeIndex(1900, 2000, name="year")).to_parquet("t")
    assert read("t")[0] == {"year": list(range(1900, 2000))}


def test_one_unreadable_column_spares_the_rest():
    pl.DataFrame({"big": pl.Series(V, dtype=pl.Int128), "x": X, "y": Y}).write_parquet("t")
    columns, said = read("t")
    assert columns == {"x": X.tolist()} and "skipped 'big'" in said


def test_a_wrong_checksum_is_refused():
    options = {"write_page_checksum": True, "compression": None, "use_dictionary": False}
    parquet.write_table(pa.table({"x": X, "y": Y}), "t", **options)
    data = Path("t").read_bytes()
    Path("t").write_bytes(data.replace(X[:3].tobytes(), X[3:6].tobytes()))
    with pytest.raises(ValueError, match=r"cannot be read as Parquet.*(?i:checksum)"):
        read("t")


def test_dates_past_pythons_years_can_be_kept(run):
    days = pa.array(np.r_[2**31 - 1, V[1:]].astype(np.int32), pa.date32())
    parquet.write_table(pa.table({"day": days, "x": X, "y": Y}), "t.csv")
    train(run, "--categorical", "day")
    assert len(run("predict", MODEL, "t.csv", "--keep", "day").out.splitlines()) == N + 1


# Workbooks


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


ROWS = [["group", "x", "y"], *zip(np.repeat(["a", "b"], 50).tolist(), X, Y, strict=True)]


def test_text_cells_follow_the_other_columns_mark():
    workbook([["a", "b", "y"], ["1.234", "0,5", 1], ["2.500", "0,25", 2]]).save("t.xlsx")
    assert read("t.xlsx")[0] == {"a": [1234, 2500], "b": [0.5, 0.25]}


def test_a_hidden_sheet_is_read_only_if_it_is_named():
    book = workbook([["old", "y"], [5, 1], [7, 2]])
    book.active.sheet_state, shown = "hidden", book.create_sheet("Shown")
    for row in ROWS:
        shown.append(row)
    book.save("t.xlsx")
    assert list(read("t.xlsx")[0]) == ["group", "x"] and list(read("t.xlsx", sheet=1)[0]) == ["old"]


def test_merged_cells_are_filled_but_not_a_title():
    book = workbook([["Sales"], *ROWS])
    for span in ("A1:C1", "A3:A52", "A53:A102"):
        book.active.merge_cells(span)
    book.save("t.xlsx")
    assert read("t.xlsx")[0] == {"group": ["a"] * 50 + ["b"] * 50, "x": X.tolist()}


def test_formulas_with_no_result_and_passwords_are_named(run):
    workbook([["x", "y"], *([x, f"=A{i}*2"] for i, x in enumerate(X, 2))]).save("t.csv")
    assert "100 formulas with no stored result, the first in B2" in train(run, status=2)
    Path("t.csv").write_bytes(
        b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + "EncryptedPackage".encode("utf-16-le")
    )
    assert "has a password" in train(run, status=2)


# ARFF


@pytest.mark.parametrize(
    "row",
    [
        "{},{},{}",
        "{}\t{}\t{}",
        "{} {}  {}",
        "{}, {},\t{},",
        "{},{},{} % a, 'note",
        "{{0 {}, 1 {},2 {}}}",
    ],
)
def test_arff_rows(row):
    head = (
        "@relation r\n@attribute\td\tdate 'M/d/yyyy'\n@attribute c {'a b', c}\n@attribute y "
        "real\n@data\n"
    )
    rows = [row.format("1/2/2024", "'a b'", 1.5), row.format("11/3/2024", "c", 2.5)]
    days = [pd.Timestamp(day).timestamp() for day in ("2024-01-02", "2024-11-03")]
    assert read(written(head + "\n".join(rows), "t.arff")) == ({"d": days, "c": ["a b", "c"]}, "")


def test_a_nested_column_can_be_both_used_and_kept(run):
    cells = {"e": np.c_[X, V].tolist(), "s": [{"v": v} for v in V.tolist()], "y": Y}
    parquet.write_table(pa.table(cells), "t.csv")
    train(run)
    kept = run("predict", MODEL, "t.csv", "--keep", "e", "--keep", "s").out.splitlines()
    assert kept[0] == "e,s,y" and kept[1].startswith(f'"[{X[0]}, {V[0]}.0]",')
