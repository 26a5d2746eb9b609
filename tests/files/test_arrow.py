"""Arrow's encodings, types and metadata, and time zones, are read as their plain forms are."""

import io
import os
import subprocess
import sys
import time
import uuid
from decimal import Decimal
from importlib.resources import files as package_files
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from dateutil import tz
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet

from tightknit import Classifier, DataWarning, Files, Regressor
from tightknit.files.reading import Expected
from tightknit.files.sampling import Sample
from tightknit.files.source import Source
from tightknit.runtime.budget import Budget
from tightknit.runtime.ranks import ALONE

QUICK = {"preset": "plain", "hidden": 4, "epochs": 2, "random_state": 0, "n_jobs": 1}
N = 120
X, Y = np.random.default_rng(0).normal(size=(2, N))
CODES = np.random.default_rng(1).integers(3, size=N).tolist()

pytestmark = pytest.mark.usefixtures("run")


def save(table, name, rows=None, **options):
    """Write Parquet, Feather or an Arrow stream, in groups of `rows` rows, and return the name."""
    Path(name).parent.mkdir(exist_ok=True)
    if name.endswith(".parquet"):
        parquet.write_table(table, name, rows, **options)
    else:
        new = pa.ipc.new_stream if name.endswith(".arrow") else pa.ipc.new_file
        with new(name, table.schema) as writer:
            writer.write_table(table, rows)
    return name


def kept(model, files, name):
    return pa.concat_tables(model.predict_batches(files, keep=[name]))[name].to_pylist()


@pytest.fixture(scope="module")
def model():
    return Regressor(**QUICK).fit({"x": X}, Y)


# pandas' range index

FORMATS = pytest.mark.parametrize("form", ["parquet", "feather", "arrow"])
IDS = pd.RangeIndex(1000, 1000 + 2 * N, 2, name="id")
INDEXED = pd.DataFrame({"x": X, "part": np.arange(N) % 2}, IDS)


def assert_has_no_ids(model, path):
    with (
        pytest.warns(DataWarning, match="index 'id' is left out"),
        pytest.raises(ValueError, match="no column 'id'"),
    ):
        next(model.predict_batches(Files(path), keep=["id"]))


@FORMATS
def test_a_range_index_counts_only_if_it_fits_the_file(model, form):
    table = pa.table(INDEXED)
    assert kept(model, Files(save(table, f"t.{form}", 50)), "id") == list(IDS)
    for other in table.filter(X > 0), table.slice(1), pa.concat_tables([table, table]):
        assert_has_no_ids(model, save(other, f"t.{form}", N))


@FORMATS
@pytest.mark.parametrize("size", [40, 50])
def test_parts_that_copy_one_range_have_no_index_even_if_it_fits(model, form, size):
    schema = pa.table(INDEXED[:size]).schema
    for first in range(0, N, size):
        part = pa.table(INDEXED[first : first + size]).replace_schema_metadata(schema.metadata)
        save(part, f"parts/{first}.{form}")
    assert_has_no_ids(model, "parts")


@FORMATS
def test_parts_keep_their_own_indices(model, form):
    parts = INDEXED[:50], INDEXED[50:100], INDEXED[:0], INDEXED.iloc[[119, 100, 103]]
    for number, part in enumerate(parts):
        save(pa.table(part), f"parts/{number}.{form}")
    assert kept(model, Files("parts"), "id") == pd.concat(parts).index.tolist()


def test_partitions_keep_their_ids_after_the_advice(model):
    INDEXED.to_parquet("lost", partition_cols=["part"])
    assert_has_no_ids(model, "lost")
    INDEXED.reset_index().to_parquet("kept", partition_cols=["part"])
    assert kept(model, Files("kept"), "id") == [*IDS[::2], *IDS[1::2]]


# Memory


def repeated(codes):
    """Return twelve long texts and a short one, in each form that stores a repeat only once."""
    words = pa.array([letter * 3000 for letter in "abcdefghijkl"] + ["z"])
    coded = pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), words)
    texts, rows = coded.cast(pa.string()), np.arange(len(codes) + 1, dtype=np.int32)
    starts, sizes = np.zeros(len(codes), np.int32), np.where(codes < 12, 12, 0).astype(np.int32)
    return {
        "text": texts,
        "dictionary": coded,
        "list": pa.ListArray.from_arrays(rows, texts),
        "list of dictionary": pa.ListArray.from_arrays(rows, coded),
        "struct of dictionary": pa.StructArray.from_arrays([coded], ["a"]),
        "map": pa.MapArray.from_arrays(rows, rows[1:], texts),
        "zeros": pa.array([[0.0] * (200 + code) * (code < 12) for code in codes.tolist()]),
        "run ends": pc.run_end_encode(texts),
        "shared views": pl.Series(words)
        .gather(codes)
        .to_arrow(compat_level=pl.CompatLevel.newest()),
        "shared lists": pa.ListViewArray.from_arrays(starts, sizes, pa.array(["w" * 250] * 12)),
    }


IN_PARQUET = ["text", "dictionary", "list", "list of dictionary", "struct of dictionary", "map"]
IN_FEATHER = [
    *IN_PARQUET[1::2][:2],
    "struct of dictionary",
    "run ends",
    "shared views",
    "shared lists",
]
DELTA = {"use_dictionary": False, "column_encoding": {"c": "DELTA_BYTE_ARRAY"}}


@pytest.mark.slow
@pytest.mark.parametrize("rows", [None, 5000])
@pytest.mark.parametrize(
    ("kind", "name", "options"),
    [(kind, "t.parquet", {}) for kind in [*IN_PARQUET, "zeros"]]
    + [("text", "t.parquet", DELTA)]
    + [(kind, "t.feather", {}) for kind in IN_FEATHER],
)
def test_chunks_are_limited_by_their_decoded_size(kind, name, options, rows):
    codes = np.r_[np.full(10_000, 12), np.arange(5000) * 12 // 5000]  # The long rows come last.
    save(pa.table({"c": repeated(codes)[kind], "row": np.arange(15_000)}), name, rows, **options)
    sheets = list(Source.of(Files(name, max_memory="600MB")).sheets(Expected()))
    assert_array_equal(np.concatenate([s.columns["row"] for s in sheets]), np.arange(15_000))
    largest = max(sum(cells.nbytes for cells in s.columns.values()) for s in sheets)
    assert largest < 0.6 * Budget(600e6).piece and len(sheets) < 60


@pytest.mark.parametrize("kind", ["text", "list"])
def test_the_sample_allows_for_long_rows_after_short_ones(kind):
    codes = np.r_[np.full(10_000, 12), np.arange(10_000) % 12]
    source = Source.of(
        Files(save(pa.table({"c": repeated(codes)[kind]}), "t.parquet"), max_memory="600MB")
    )
    assert Sample(source, Expected(), ALONE).sheet.columns["c"].nbytes < 8e6


# Dictionaries


def test_chunks_whose_dictionaries_cannot_be_unified():
    codes = pa.array(np.arange(210) % 70, pa.int8())
    labels = [[f"{letter}{i}" for i in range(70)] for letter in "ab"]
    chunks = [pa.DictionaryArray.from_arrays(codes, each) for each in labels]
    with_null = pa.DictionaryArray.from_arrays(codes, [None, *labels[0][1:]])
    y = np.arange(420) % 70
    for column in pa.chunked_array(chunks), pa.chunked_array([with_null, chunks[1]]):
        table, texts = pa.table({"c": column}), {"c": column.to_pylist()}
        expected = Regressor(**QUICK).fit(texts, y).predict(texts)
        for given in table, table.to_pandas(types_mapper=pd.ArrowDtype):
            assert_allclose(Regressor(**QUICK).fit(given, y).predict(given), expected)
    table = pa.table({"c": pa.chunked_array(chunks), "y": y})
    texts = table.cast(pa.schema({"c": pa.string(), "y": pa.int64()}))
    files = Files(save(table, "t.parquet", 210))
    expected = Regressor(**QUICK).fit(Files(save(texts, "plain.parquet")), "y").predict(files)
    assert_allclose(Regressor(**QUICK).fit(files, "y").predict(files), expected)
    for target in table["c"], table.select(["c"]), table.to_pandas(types_mapper=pd.ArrowDtype).c:
        assert len(Classifier(**QUICK).fit({"x": y}, target).classes_) == 140


@pytest.mark.parametrize("order", [["low", "high"], ["high", "low"]])
def test_an_ordered_target_keeps_its_order_though_the_first_part_lacks_a_label(order):
    parts = [(np.zeros(20, np.int8), order[1:]), ((np.arange(100) >= 60).astype(np.int8), order)]
    y = pa.chunked_array([pa.DictionaryArray.from_arrays(*part, ordered=True) for part in parts])
    table = pa.table({"x": X, "y": y})
    save(table[:20], "parts/0.parquet"), save(table[20:], "parts/1.parquet")
    in_pandas = pd.Series(pd.arrays.ArrowExtensionArray(y))
    files = Files("parts"), Files("parts", max_memory="1GB"), Files(save(table, "t.arrow"))
    for given in [({"x": X}, y), ({"x": X}, in_pandas), *((each, "y") for each in files)]:
        assert Classifier(**QUICK).fit(*given).positive_ == order[1]


def test_a_wide_file_with_dictionaries_in_several_row_groups(monkeypatch):
    monkeypatch.setattr(Budget, "piece", 20_000)
    columns = {f"x{i}": X + i for i in range(90)} | {"c": TEXTS.dictionary_encode()}
    for more in {}, {"d": nested(columns["c"])}:
        name = save(pa.table(columns | more), "t.parquet", 50)
        sheets = list(Source.of(Files(name, max_memory="1GB")).sheets(Expected()))
        rows = [pa.table(sheet.columns).select(["x0", "c"]) for sheet in sheets]
        assert pa.concat_tables(rows).to_pydict() == {"x0": X.tolist(), "c": TEXTS.to_pylist()}


# Types


def column(values, kind=None):
    """Return a column with gaps, that holds three values."""
    return pa.array([None if i % 11 == 5 else values[c] for i, c in enumerate(CODES)], kind)


def extended(kind, storage):
    return pa.ExtensionArray.from_storage(kind, storage)


def nested(items):
    """Return lists of two items each."""
    twice = pa.concat_arrays([items, items])
    return pa.ListArray.from_arrays(np.arange(0, 2 * N + 1, 2, dtype=np.int32), twice)


def backwards(lists, kind):
    """Return list views whose items are stored in the opposite order of rows."""
    return pa.array(lists.to_pylist()[::-1], kind).take(np.arange(N)[::-1])


def in_struct(items):
    return pa.StructArray.from_arrays([items], ["a"], mask=pa.array(np.arange(N) == 7))


WORDS = ["red", "a word too long to lie in its view", "blå"]
TAGS = [WORDS[:1], WORDS[1:], []]
VECTORS = [[1.5, 2.0, 0.25, 7.0], [3.0, -1.0, 4.5, 0.0], [0.5, 6.0, 2.0, 1.0]]
UUIDS = [uuid.UUID(int=7**i) for i in (40, 41, 42)]
PAIRS = [[("k", word), ("l", "v")] for word in WORDS]
TEXTS, LISTS, EMBEDDINGS = column(WORDS), column(TAGS), column(VECTORS)
VIEWS, FOURS = column(WORDS, pa.string_view()), column(VECTORS, pa.list_(pa.float64(), 4))
FLAGS, FLAGS_8 = column([True, False, True]), extended(pa.bool8(), column([1, 0, 5], pa.int8()))
IDS_16 = extended(pa.uuid(), column([u.bytes for u in UUIDS], pa.binary(16)))
IDS_AS_TEXT = column(list(map(str, UUIDS)))
BANDS = pd.Series(pd.arrays.IntervalArray.from_arrays(CODES, np.add(CODES, 1)))
TYPES = {
    "string view": (VIEWS, TEXTS),
    "binary view": (column([w.encode() for w in WORDS], pa.binary_view()), TEXTS),
    "dictionary of views": (VIEWS.dictionary_encode(), TEXTS),
    "list of views": (column(TAGS, pa.large_list(pa.string_view())), LISTS),
    "list view of text": (backwards(LISTS, pa.list_view(pa.string())), LISTS),
    "list view": (backwards(EMBEDDINGS, pa.list_view(pa.float64())), EMBEDDINGS),
    "large list view": (backwards(EMBEDDINGS, pa.large_list_view(pa.float64())), EMBEDDINGS),
    "tensor": (extended(pa.fixed_shape_tensor(pa.float64(), [2, 2]), FOURS), EMBEDDINGS),
    "transposed tensor": (
        extended(pa.fixed_shape_tensor(pa.float64(), [2, 2], permutation=[1, 0]), FOURS),
        column([[a, c, b, d] for a, b, c, d in VECTORS]),
    ),
    "run ends of text": (pc.run_end_encode(TEXTS), TEXTS),
    "run ends of dates": (
        pc.run_end_encode(days := column([19000, 19003, 19100], pa.date32())),
        days,
    ),
    "run ends of lists": (
        pa.RunEndEncodedArray.from_arrays(np.arange(1, N + 1), EMBEDDINGS),
        EMBEDDINGS,
    ),
    "uuid": (IDS_16, IDS_AS_TEXT),
    "list of uuids": (nested(IDS_16), nested(IDS_AS_TEXT)),
    "bool8": (FLAGS_8, FLAGS),
    "struct of bool8": (in_struct(FLAGS_8), in_struct(FLAGS)),
    "opaque": (extended(pa.opaque(pa.float64(), "money", "us"), pa.array(Y)), pa.array(Y)),
    "struct of views": (in_struct(VIEWS), in_struct(TEXTS)),
    "struct of dictionary": (in_struct(TEXTS.dictionary_encode()), in_struct(TEXTS)),
    "list of dictionary": (nested(TEXTS.dictionary_encode()), nested(TEXTS)),
    "list of coded numbers": (nested(pa.array(Y).dictionary_encode()), nested(pa.array(Y))),
    "list of decimals": (column([list(map(Decimal, v)) for v in VECTORS]), EMBEDDINGS),
    "map of views": (
        column(PAIRS, pa.map_(pa.string_view(), pa.string_view())),
        column([f"{{k={word}, l=v}}" for word in WORDS]),
    ),
    "intervals": (pa.array(BANDS), pa.array(list(map(str, BANDS)))),
}
if hasattr(pa, "json_"):
    TYPES["json"] = extended(pa.json_(), texts := column(['{"a": 1}', "[2]", "{}"])), texts


def forms_of(table):
    """Yield a table in each library and format that can hold its types."""
    table = pa.concat_tables([table[:50], table[50:]])
    yield table
    yield pd.DataFrame({n: pd.arrays.ArrowExtensionArray(table[n]) for n in table.column_names})
    yield Files(save(table, "t.feather"))
    try:
        read_back = parquet.ParquetFile(save(table, "t.parquet", 50)).read_row_group(0)
    except (pa.ArrowException, OSError):
        return
    if read_back.schema == table.schema:
        yield Files("t.parquet")


def assert_read_alike(forms, plain, monkeypatch, same_digits):
    monkeypatch.setattr(Budget, "piece", 2000)
    reference = Regressor(**QUICK).fit(plain, Y)
    assert any(name.startswith("c") for name in reference.columns_)
    expected = reference.predict(plain)
    copies = kept(
        other := Regressor(**QUICK).fit({"x": X}, Y), Files(save(plain, "plain.feather")), "c"
    )
    for given in forms:
        assert_allclose(reference.predict(given), expected, atol=1e-6)
        if not isinstance(given, Files):
            assert_allclose(Regressor(**QUICK).fit(given, Y).predict(plain), expected, atol=1e-6)
            assert_allclose(reference.predict(given[3:5]), expected[3:5], atol=1e-6)
            continue
        for limit in None, "1GB":
            files, twin = (Files(p, max_memory=limit) for p in (given.paths, "plain.feather"))
            found, wanted = (Regressor(**QUICK).fit(f, "x").predict(f) for f in (files, twin))
            assert_allclose(found, wanted, atol=1e-6)
        assert not same_digits or kept(other, files, "c") == copies


@pytest.mark.slow
@pytest.mark.parametrize("name", TYPES)
def test_each_type_is_read_as_its_plain_form(name, monkeypatch):
    table, plain = (pa.table({"c": cells, "x": X}) for cells in TYPES[name])
    assert_read_alike(forms_of(table), plain, monkeypatch, "decimal" not in name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plain", "kind"),
    [
        (TEXTS, pl.Categorical),
        (TEXTS, pl.Enum(WORDS)),
        (TEXTS, pl.Binary),
        (LISTS, pl.List(pl.String)),
        (LISTS, pl.List(pl.Categorical)),
        (pa.array([VECTORS[code] for code in CODES]), pl.Array(pl.Float32, 4)),
        (EMBEDDINGS, pl.List(pl.Decimal(9, 2))),
        (in_struct(LISTS), pl.Struct({"a": pl.List(pl.String)})),
        (nested(in_struct(TEXTS)), pl.List(pl.Struct({"a": pl.String}))),
    ],
)
def test_what_polars_writes(plain, kind, monkeypatch):
    frame = pl.DataFrame(plain := pa.table({"c": plain, "x": X})).cast({"c": kind})
    frame.write_ipc("t.feather"), frame.write_parquet("t.parquet", row_group_size=50)
    forms = frame, Files("t.feather"), Files("t.parquet")
    assert_read_alike(forms, plain, monkeypatch, "Decimal" not in str(kind))


@pytest.mark.parametrize(
    "name", ["string view", "dictionary of views", "run ends of text", "uuid", "bool8"]
)
def test_a_target_of_each_type(name):
    cells, plain = (pa.chunked_array([each[6:16], each[17:27]]) for each in TYPES[name])
    expected = Classifier(**QUICK).fit(rows := {"x": X[:20]}, plain).predict(rows)
    for y in (
        cells,
        cells.chunk(0),
        pa.table({"y": cells}),
        pd.Series(pd.arrays.ArrowExtensionArray(cells)),
    ):
        some = {"x": X[: len(y)]}
        found = Classifier(**QUICK).fit(some, y).predict(rows)
        assert found.dtype == expected.dtype and (len(y) < 20 or (found == expected).all())


# Time zones

TIMES = pd.Series(pd.date_range("2024-01-01", periods=N, freq="67h", tz="UTC"))
PARIS = package_files("tzdata").joinpath("zoneinfo/Europe/Paris")


@pytest.fixture
def in_paris(monkeypatch):
    if not hasattr(time, "tzset"):
        pytest.skip("The local zone cannot be set.")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


ZONES = {
    "local": (tz.tzlocal, "Europe/Paris"),
    "offset": (lambda: tz.tzoffset(None, 3600), "Etc/GMT-1"),
    "offset with an unknown name": (lambda: tz.tzoffset("BRST", -7200), "Etc/GMT+2"),
    "offset with a zone's name": (lambda: tz.tzoffset("CET", 3600), "Etc/GMT-1"),
    "named file": (lambda: tz.tzfile(str(PARIS)), "Europe/Paris"),
    "other file": (lambda: tz.tzfile(io.BytesIO(PARIS.read_bytes()), "/etc/here"), "Europe/Paris"),
    "no key": (lambda: ZoneInfo.from_file(io.BytesIO(PARIS.read_bytes())), "Europe/Paris"),
    "pytz": (lambda: pytest.importorskip("pytz").FixedOffset(60), "Etc/GMT-1"),
}


@pytest.mark.slow
@pytest.mark.usefixtures("in_paris")
@pytest.mark.parametrize("name", ZONES)
def test_a_zone_without_a_key(name):
    zone, named = ZONES[name][0](), pd.DataFrame({"t": TIMES.dt.tz_convert(ZONES[name][1])})
    moments = [moment.to_pydatetime().astimezone(zone) for moment in TIMES]
    reference = Regressor(**QUICK).fit(named, Y)
    expected = reference.predict(named)
    for given in pd.DataFrame({"t": TIMES.dt.tz_convert(zone)}), {"t": moments}:
        fitted = Regressor(**QUICK).fit(given, Y)
        assert_allclose(fitted.predict(TIMES.to_frame("t")), expected, atol=1e-6)
        assert_allclose(reference.predict(given), expected, atol=1e-6)
        assert_allclose(reference.predict({"t": given["t"][60]}), expected[60], atol=1e-6)
    inner = Regressor(**QUICK).fit([{"s": {"t": moment}} for moment in moments], Y)
    assert_allclose(inner.predict({"s": {"t": moments[60]}}), expected[60], atol=1e-6)


def test_zones_need_no_system_files():
    code = "from tightknit.tables.clocks import *; print(offsets_in('Asia/Tokyo', np.zeros(1)))"
    bare = os.environ | {"PYTHONTZPATH": ""}
    assert b"32400" in subprocess.check_output([sys.executable, "-c", code], env=bare)
    assert '"tzdata",' in (Path(__file__).parents[2] / "pyproject.toml").read_text()


# Lone surrogates

BROKEN = ["b", "c", "a\ud800"] * (N // 3)


def test_a_lone_surrogate_in_a_string_column_is_named():
    frame = pd.DataFrame({"c": pd.Series(BROKEN, dtype=pd.StringDtype("python"))})
    fitted = Regressor(**QUICK).fit(frame.astype(object), Y)
    for call in lambda: Regressor(**QUICK).fit(frame, Y), lambda: fitted.predict(frame):
        with pytest.raises(ValueError, match=r"Row 2 of column 'c' holds '\\ud800', a lone"):
            call()


def test_a_lone_surrogate_in_objects_is_read_as_its_escape():
    escaped = {"c": ["b", "c", "a\\ud800"] * (N // 3)}
    expected = Regressor(**QUICK).fit(escaped, Y).predict(escaped)
    labels = pd.Categorical.from_codes(np.arange(N) % 3, pd.Index(BROKEN[:3], object))
    rows = [{"c": {"\udc80": cell}} for cell in BROKEN]
    for given in {"\udc80": BROKEN}, {"c": labels}, np.array(BROKEN)[:, None], rows:
        assert_allclose(Regressor(**QUICK).fit(given, Y).predict(given), expected)


def test_a_lone_surrogate_in_a_class_is_written_as_its_escape():
    fitted = Classifier(**QUICK).fit({"x": X}, ["\ud800", "\ud801"] * (N // 2))
    [table] = fitted.predict_batches(Files(save(pa.table({"x": X}), "t.parquet")), proba=True)
    assert set(table[0].to_pylist()) <= {"\\ud800", "\\ud801"} and "\\ud801" in str(table.schema)
