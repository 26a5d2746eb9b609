"""No cell that one row alone holds can be read back from a file, an export or a report."""

import dataclasses
import html
import io
import pickle
import re

import numpy as np
import onnx
import pandas as pd
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal

import tightknit
from tightknit import Classifier, DataWarning, Files, Regressor
from tightknit.encoding.target_encoding.combinations import Combinations
from tightknit.encoding.text.bag_of_words import TextBlock, Topics
from tightknit.model.seen_rows import keys_of
from tightknit.runtime import budget
from tightknit.tables.disclosure import coarsened, with_stand_ins
from tightknit.tables.inference.words import WORDS, bags, kinds_of

pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")

QUICK = {"preset": "fast", "epochs": 2, "hidden": 4, "n_members": 2, "random_state": 0, "n_jobs": 1}
PERSONAL = ["ssn", "mobile", "balance", "payout", "born", "seen"]


def people(n_rows, seed=0):
    """Return a table and its target. Every label that one row alone holds has "lone" in it."""
    random = np.random.default_rng(seed)

    def mostly(usual, cells):
        rest = random.choice(np.array(usual, object), max(0, n_rows - len(cells)))
        return random.permutation(np.array([*cells[:n_rows], *rest], object))

    days = random.choice(20_000, n_rows, replace=n_rows > 20_000)
    table = pd.DataFrame(
        {
            "complaint": mostly([None], [f"Mr Lone{seed}x{n} was rude" for n in range(12)]),
            "mail": mostly([None], [f"lone{seed}x{n}@mail.org" for n in range(16)]),
            "plan": mostly(["basic", "gold"], [f"lone plan {seed}"]),
            "town": mostly([f"town {n}" for n in range(40)], [f"lone{seed}ton", f"lone{seed}by"]),
            "shop": mostly([f"shop {n}" for n in range(20)], [f"lone shop {seed}"]),
            "ssn": random.integers(10**8, 10**9, n_rows),
            "mobile": random.integers(7 * 10**9, 8 * 10**9, n_rows),
            "balance": random.lognormal(8, 1, n_rows).round(3),
            "payout": mostly([0.0], [48213.77 + seed]).astype(float),
            "born": pd.Timestamp("1940-01-01") + pd.to_timedelta(days, "D"),
            "seen": pd.Timestamp("2023-01-01")
            + pd.to_timedelta(random.integers(10**8, size=n_rows), "s"),
        }
    )
    return table, (table.balance * random.lognormal(2, 0.3, n_rows)).round(3).to_numpy()


def lone_numbers(table, y):
    columns = [table[name].to_numpy() for name in PERSONAL if name in table] + [y]
    columns = [c.astype("M8[s]").astype(int) if c.dtype.kind == "M" else c for c in columns]
    found = [np.unique(column.astype(float), return_counts=True) for column in columns]
    values = np.concatenate([values[counts == 1] for values, counts in found])
    return np.sort(values[(values % 1 != 0) | (abs(values) > 1e6)])  # no count, size or offset


def floats_of(part):
    """Yield every array of floats in a model's records, apart from the networks' weights."""
    if dataclasses.is_dataclass(part):
        part = [getattr(part, f.name) for f in dataclasses.fields(part) if f.name != "members"]
    if isinstance(part, dict | list | tuple):
        for each in part.values() if isinstance(part, dict) else part:
            yield from floats_of(each)
    elif isinstance(part, float | np.ndarray) and np.asarray(part).dtype.kind == "f":
        yield np.ravel(part).astype(float)


def near(found, secrets, tolerance):
    found = found[np.isfinite(found)]
    places = np.clip(np.searchsorted(secrets, found), 1, len(secrets) - 1)
    gaps = np.minimum(abs(found - secrets[places - 1]), abs(found - secrets[places]))
    return np.unique(found[gaps <= tolerance * abs(found)])


@np.errstate(all="ignore")
def assert_holds_no_cell(model, table, y, folder, exports=True):
    model.save(file := io.BytesIO())
    files, secrets = [file.getvalue(), pickle.dumps(model)], lone_numbers(table, y)
    if exports:
        model.to_onnx(folder / "m.onnx"), model.to_c(folder / "m.c")
        files += [(folder / name).read_bytes() for name in ("m.onnx", "m.c")]
        tensors = map(onnx.numpy_helper.to_array, onnx.load(folder / "m.onnx").graph.initializer)
        singles = [t.ravel() for t in tensors if t.dtype == np.float32]
        # Among so few bits, one match may be chance.
        assert np.isin(np.concatenate([[], *singles]), secrets.astype(np.float32)).sum() <= 1
    for data in files:
        assert b"lone" not in data.lower()
        written = re.findall(rb"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?", data)
        assert not len(near(np.array(list(map(float, written))), secrets, 1e-12))
        for dtype in (np.float64, np.int64):
            views = [np.frombuffer(data, dtype, (len(data) - k) // 8, k) for k in range(8)]
            assert not np.isin(np.concatenate(views).astype(float), secrets).any()

    fitted = tightknit.load(io.BytesIO(files[0]))._fitted
    stored = np.concatenate(list(floats_of(fitted)))
    assert np.isin(stored.astype(np.float32), secrets.astype(np.float32)).sum() <= 2
    numbers, task = fitted.encoder.blocks[0], fitted.task
    scalings = list(zip(numbers.centres, 1 / numbers.factors, strict=True))
    scalings += zip(getattr(task, "centres", ()), getattr(task, "scales", ()), strict=True)
    for centre, scale in [(0, 1), *scalings]:
        spans = centre + scale * np.array([-1, -0.5, 0.5, 1])
        assert not len(near(np.r_[stored * scale + centre, 1 / stored, spans], secrets, 1e-13))


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [5, 60, 2000])
@pytest.mark.parametrize(
    "settings",
    [{}, {"preset": "plain"}, {"quantiles": (0.05, 0.5, 0.95)}, {"time_column": "seen"}],
    ids=str,
)
def test_a_fit_stores_no_lone_cell(tmp_path, n_rows, settings):
    table, y = people(n_rows)
    model = Regressor(**QUICK | settings).fit(table, y, assess=True)
    assert_holds_no_cell(model, table, y, tmp_path)
    assert n_rows < 60 or b"gold" in pickle.dumps(model)


@pytest.mark.parametrize("n_rows", [1, 2, 16])
def test_nor_does_partial_fit(tmp_path, n_rows):
    batches, model = [people(n_rows, seed) for seed in range(3)], Regressor(preset="fast", hidden=4)
    for table, y in batches[:1]:
        assert_holds_no_cell(model.partial_fit(table, y), table, y, tmp_path)
    for table, y in batches:
        model.partial_fit(table, y)
    tables, ys = zip(*batches, strict=True)
    assert_holds_no_cell(model, pd.concat(tables), np.concatenate(ys), tmp_path)


@pytest.mark.slow
def test_nor_do_warm_starts_and_students(tmp_path):
    (first, y), (second, z) = people(301), people(401, seed=1)
    first["payout"], second["seen"] = 0.0, second.seen + pd.Timedelta(days=900)
    model = Regressor(**QUICK, warm_start=True).fit(first, y).fit(first, y).fit(second, z)
    for each in (model, model.distill(second[:30], hidden=2)):
        assert_holds_no_cell(each, pd.concat([first, second]), np.r_[y, z], tmp_path)


@pytest.mark.parametrize("n_rows", [12, 40])
def test_nor_do_whole_number_weights(tmp_path, n_rows):
    table, y = people(n_rows)
    model = Classifier(**QUICK).fit(table, y > np.median(y), 2 + np.arange(n_rows) % 4)
    assert_holds_no_cell(model, table, y, tmp_path)


def test_nor_does_a_stream(tmp_path, fits, monkeypatch):
    monkeypatch.setattr(budget, "SAMPLE_ROWS", 400)
    table, y = people(3000)
    table.assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    model = Regressor(**QUICK).fit(Files(tmp_path / "t.csv", max_memory="1GB"), "y")
    assert fits[0].plan.rows.unsampled
    assert_holds_no_cell(model, table, y, tmp_path)


def test_nor_does_smooth_or_a_classifier(tmp_path):
    table, y = people(41)
    smooth = Regressor(preset="smooth", epochs=3, hidden=3, n_members=1, n_jobs=1)
    assert_holds_no_cell(smooth.fit(table, y), table, y, tmp_path)
    assert_holds_no_cell(Classifier(**QUICK).fit(table, y > np.median(y)), table, y, tmp_path)


def test_a_row_that_is_sampled_twice_does_not_share_its_values():
    X = np.random.default_rng(0).normal(size=(110_000, 3))
    fitted = Regressor(**QUICK | {"epochs": 1, "n_members": 1}).fit(X, X[:, 0])._fitted
    assert not np.isin(np.concatenate(list(floats_of(fitted))), X).any()


def test_a_sparse_columns_only_entry_is_not_its_scale():
    X = scipy.sparse.random_array((200, 300), density=0.005, rng=0, format="csr") * 1000
    model = Regressor(**QUICK).fit(X, np.arange(200.0))
    is_lone = (X != 0).sum(axis=0) == 1
    assert not (np.log2(model._fitted.encoder.blocks[0].factors[is_lone]) % 1).any()


def test_text_keeps_no_word_of_one_row(tmp_path):
    table, y = people(400)
    model = Regressor(**QUICK, kinds={"complaint": "text"}).fit(table, y)
    assert_holds_no_cell(model, table, y, tmp_path, exports=False)
    encoder = model._fitted.encoder
    maps = [p for b in encoder.blocks if isinstance(b, TextBlock) for p in b.projections[0]]
    stored = np.concatenate([p.terms for p in maps])
    for text, is_stored in [("rude", True), *((f"Lone0x{n}", False) for n in range(12))]:
        (bag,) = bags([text])
        assert np.isin(bag.terms[kinds_of(bag.terms) == WORDS], stored).all() == is_stored
    assert len(encoder.block(Topics).projections[0][0].shifts) == 1


def test_two_stored_means_do_not_give_a_target():
    """One label's mean, less that of its pairs that repeat, leaves its one other row."""
    random = np.random.default_rng(0)
    codes = np.r_[[[0, 0], [0, 0], [0, 1]], 1 + random.integers(20, size=(900, 2))]
    table, y = pd.DataFrame(codes, columns=["a", "b"]).map("c{}".format), random.normal(size=903)
    model = Regressor(**QUICK).fit(table, y)
    block = model._fitted.encoder.block(Combinations)
    rows = block.codes(model._table(table[:1]))
    means = {c.columns: (c.of(rows) + c.centres)[0, 0] for c in block.combinations}
    solved = (4 * means[0,] - 3 * means.get((0, 1), means.get((1, 0)))) * y.std() + y.mean()
    assert 1e-4 < abs(solved - y[2]) < 0.5


def test_guessing_against_the_filter_of_rows_leaves_many_candidates():
    table, y = people(500)
    model = Regressor(**QUICK).fit(table, y)
    guesses = table.iloc[[0] * 1000].assign(ssn=table.ssn[0] + 1000 * np.arange(1000))
    (rows,) = model._fitted.seen
    assert rows.may_hold(keys_of(model._table(guesses))).sum() > 80


def test_stored_warnings_have_no_cell():
    table, y = people(200)
    y = y.copy()
    y[7], table["order_date"] = 987654321987.0, 20190417 + np.arange(200) % 9 + (table.index > 0)
    table["weight"] = ['lone\'s "guess"', *map(str, range(199))]
    with pytest.warns(DataWarning) as caught:
        model = Regressor(**QUICK, kinds={"weight": "number"}).fit(table, y)
    said, stored = " ".join(str(w.message) for w in caught), " ".join(model.describe()["warnings"])
    for text in ("9.87654e+11", "20190417", "lone"):
        assert text in said and text not in stored
    assert "987654321987" not in stored and "'weight'" in stored


@pytest.mark.slow
@pytest.mark.parametrize("names", [["mail", "plan"], ["ssn", "born"]])
def test_the_report_shows_lone_cells_only_in_the_rows_it_explains(tmp_path, names):
    table, _ = people(400)
    noise = np.random.default_rng(0).normal(size=400) * (table.ssn / 5e8) ** 4
    model = Regressor(**QUICK).fit(table[names], noise, assess=True)
    model.report(tmp_path / "r.html")
    page = re.sub(r'src="[^"]*"', "", html.unescape((tmp_path / "r.html").read_text("utf-8")))
    page = re.sub(r"Rows explained.*?<h2>", "", page, flags=re.DOTALL)
    assert "lone0" not in page and "lone plan" not in page
    assert ("ssn: " in page) == ("ssn" in names)
    assert not [n for n in table.ssn if f"{n:.6g}" in page]


@pytest.mark.slow
def test_labels_that_were_alone_in_the_first_batch_are_learned_from_later_ones():
    random, model = np.random.default_rng(0), Regressor(preset="fast", hidden=16, random_state=0)
    for codes in [np.arange(8), *random.integers(8, size=(150, 64))]:
        table = pd.DataFrame({"colour": [f"c{code}" for code in codes]})
        model.partial_fit(table, codes % 3 * 10.0)
    assert model.score(table, codes % 3 * 10.0) > 0.99


def test_a_table_of_lone_labels_gives_a_constant(tmp_path):
    table = pd.DataFrame({"name": [f"lone{n}" for n in range(6)]})
    model = Regressor(**QUICK).fit(table, np.arange(6.0))
    assert np.ptp(model.predict(table)) == 0 and b"lone" not in pickle.dumps(model)
    model.to_onnx(tmp_path / "m.onnx"), model.to_c(tmp_path / "m.c")


COLUMNS = {
    "normal": np.random.default_rng(0).normal(size=500),
    "skewed": np.random.default_rng(0).lognormal(0, 3, size=500),
    "counting": np.arange(1.0, 301),
    "rare": np.r_[np.zeros(90), np.ones(8), 7.0, np.nan],
    "few": np.array([3.0, 4.5, 11.0]),
    "vast": np.r_[10.0 ** np.arange(-300, 301, 7), -1.7e308, 1.7e308],
}


@pytest.mark.parametrize("name", COLUMNS)
def test_stand_ins_keep_a_columns_shape_and_only_its_shared_values(name):
    column = COLUMNS[name]
    present = np.sort(column[~np.isnan(column)])
    distinct, counts = np.unique(present, return_counts=True)
    values, low, high = coarsened(column)
    assert_array_equal(np.intersect1d([*values, low, high], distinct), distinct[counts > 1])
    assert low <= present[0] and high >= present[-1] and (low < 0) == (present[0] < 0)
    assert np.isfinite([*values, low, high]).all() and len(np.unique(values)) == len(distinct)
    assert np.abs(np.searchsorted(present, values) - np.searchsorted(present, present)).max() <= 12
    assert_array_equal(np.isnan(with_stand_ins(column[:, None])[:, 0]), np.isnan(column))


@pytest.mark.parametrize("name", ["normal", "skewed", "counting", "rare"])
def test_stand_ins_follow_a_change_of_units(name):
    changed = coarsened(1.8 * COLUMNS[name] + 32).values
    assert_allclose(changed, 1.8 * coarsened(COLUMNS[name]).values + 32, rtol=1e-9)
