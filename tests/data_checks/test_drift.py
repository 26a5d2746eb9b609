"""Prediction names the column that has changed, once, and is quiet otherwise."""

import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from cases import LINEAR, LINEAR_FLAGS
from numpy.testing import assert_array_equal
from scipy import stats

from tightknit import DataWarning, Files, Regressor

pytestmark = pytest.mark.filterwarnings("error::tightknit.DataWarning")


def table(seed, n_rows=2000):
    random = np.random.default_rng(seed)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(10**7, size=n_rows), "s")
    columns = {
        "minutes": random.exponential(10, n_rows),
        "celsius": random.normal(15, 5, n_rows),
        "wealth": random.lognormal(0, 2, n_rows),
        "sparse": np.where(random.random(n_rows) < 0.1, np.nan, random.random(n_rows)),
        "answer": random.choice(["no", "yes"], n_rows),
        "town": [f"t{n}" for n in np.minimum(random.zipf(1.6, n_rows), 80)],
        "when": times,
    }
    return pd.DataFrame(columns)


TRAINING, LATER = table(0), table(1, 300)
Y = TRAINING.minutes + TRAINING.celsius + 5 * (TRAINING.answer == "no")


@pytest.fixture(scope="module")
def model():
    return Regressor(preset="fast", epochs=2, hidden=8, random_state=0).fit(TRAINING, Y)


def said(model, rows):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(rows)
    assert len(caught) < 2
    return str(caught[0].message) if caught else ""


@pytest.mark.parametrize(
    ("column", "change", "message"),
    [
        ("answer", lambda values: values.replace("no", "nein"), "unseen.*'nein'"),
        ("town", lambda values: "Oslo", "300 rows with a category"),
        ("minutes", lambda values: np.nan, "300 of 300 values missing, where none was"),
        ("minutes", lambda values: values.mask(values > 15), "missing"),
        ("answer", lambda values: None, "missing"),
        ("sparse", lambda values: np.nan, "missing, where .*% were"),
        ("minutes", lambda values: values * 60, "unit"),
        ("minutes", lambda values: values / 60, "times smaller"),
        ("wealth", lambda values: values * 100, "unit"),
        ("minutes", lambda values: -values, "outside the training range"),
        ("celsius", lambda values: values * 1.8 + 32, "outside the training range"),
        ("when", lambda values: values.dt.tz_localize("Asia/Tokyo"), r"zone UTC\+09:00"),
        ("when", lambda values: values.dt.strftime("%FT%T-05:00"), "zone UTC-05:00"),
        ("when", lambda values: values.dt.strftime("%d %b %Y %H:%M +0100"), r"zone UTC\+01:00"),
    ],
)
def test_a_change_is_named(model, tmp_path, column, change, message):
    changed = LATER.assign(**{column: change(LATER[column])})
    changed.to_csv(tmp_path / "t.csv", index=False)
    for rows in (changed, Files(tmp_path / "t.csv")):
        with pytest.warns(DataWarning, match=f"^Column '{column}': .*{message}"):
            model.predict(rows)
        assert said(model, rows).count("Column '") == 1
    assert list(findings(model, changed)) == [column]


@pytest.mark.parametrize("change", [{"answer": "maybe"}, {"minutes": None}, {"celsius": 5900}])
def test_one_odd_row_warns_alone_and_not_among_many(model, change):
    rows = LATER.to_dict("records")
    rows[0] |= change
    assert next(iter(change)) in said(model, rows[:1])
    assert not said(model, rows)


@pytest.mark.parametrize("spelling", ["No", "no ", " NO", "'no'"])
def test_another_spelling_is_the_known_label(model, spelling):
    assert_array_equal(model.predict(LATER.replace("no", spelling)), model.predict(LATER))


def test_a_spelling_that_fits_two_labels_is_neither():
    frame = pd.DataFrame({"c": ["no", "No", "yes"] * 20})
    with pytest.warns(DataWarning, match="taken as different categories"):
        model = Regressor(**LINEAR).fit(frame, [0, 1, 2] * 20)
    assert "'NO'" in said(model, {"c": "NO"})


def test_training_rows_never_warn_and_ordinary_ones_do_not(model):
    picks = [TRAINING, pd.concat([TRAINING] * 3), *(TRAINING[i : i + 1] for i in range(100))]
    for name in TRAINING:
        ordered = TRAINING.sort_values(name, na_position="first" if name == "sparse" else "last")
        picks += [ordered[-n:] for n in (1, 30, 500)] + [ordered[:n] for n in (1, 2, 500)]
    picks += [rows for _, rows in TRAINING.groupby("town")]
    picks += [table(seed, n_rows) for seed in range(2, 12) for n_rows in (3, 25, 200, 20_000)]
    picks.append(LATER.assign(when=LATER.when + pd.Timedelta(days=900)))
    assert [message for rows in picks if (message := said(model, rows))] == []


@pytest.mark.parametrize("n_rows", [1, 15, 300])
def test_arrays_are_watched_too(n_rows):
    names = ["minutes", "celsius", "sparse"]
    model, rows = Regressor(**LINEAR).fit(TRAINING[names].to_numpy(), Y), LATER[names].to_numpy()
    assert not said(model, rows[:n_rows])
    assert "'x1'" in said(model, rows[:n_rows] * [1, 60, 1])
    assert "'x0'" in said(model, rows[:n_rows] * [np.nan, 1, 1])


def test_zones_units_and_currencies_are_compared():
    frame = LATER[["when"]].assign(when=LATER.when.dt.tz_localize("Asia/Tokyo"))
    frame = frame.assign(
        power=[f"{n} bhp" for n in range(0, 600, 2)], price=[f"${n % 50}" for n in range(300)]
    )
    model = Regressor(**LINEAR).fit(frame, LATER.minutes + np.arange(300))
    assert not said(
        model, frame.assign(when=frame.when.dt.tz_convert("UTC"), power=range(0, 600, 2))
    )
    assert "no time zone" in said(model, frame.assign(when=LATER.when))
    assert "UTC-05:00" in said(model, frame.assign(when=LATER.when.dt.tz_localize("EST")))
    assert "in €, and was in $" in said(model, frame.replace(r"\$", "€", regex=True))
    with pytest.raises(ValueError, match="'0 kW', which is not a number in 'bhp'"):
        model.predict(frame.replace("bhp", "kW", regex=True))


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--date-order", "dmy"], ["--date-order", "day=dmy"]])
def test_one_date_does_not_flip_a_file(run, flags):
    days = pd.date_range("2023-01-01", periods=90)
    pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "y": np.arange(90.0)}).sample(
        frac=1, random_state=0
    ).to_csv("t.csv", index=False)
    with warnings.catch_warnings(action="default"):  # The target drifts with the date.
        run("train", "t.csv", "--target", "y", *LINEAR_FLAGS, *flags, "-o", "m")
    pd.DataFrame({"day": ["01/02/2023", "03/02/2023", "02/13/2023"]}).to_csv("u.csv", index=False)
    assert "line 4: column 'day' holds '02/13/2023'" in run("predict", "m", "u.csv", status=2).err
    predicted = run("predict", "m", "u.csv", "--date-order", "mdy").out.split()[1:]
    assert list(map(float, predicted)) == pytest.approx([1, 60, 43], abs=0.1)


def test_check_gives_the_whole_comparison(model, run):
    changed = LATER.assign(celsius=LATER.celsius + 4, answer=["nein"] * 30 + ["no"] * 270)
    facts = model.check(changed)
    distance = stats.ks_2samp(changed.celsius, TRAINING.celsius).statistic
    assert facts["celsius"]["drift"] == pytest.approx(distance, abs=0.04)
    assert facts["celsius"]["range"] == [changed.celsius.min(), changed.celsius.max()]
    assert facts["sparse"]["missing"] == changed["sparse"].isna().mean()
    assert facts["sparse"]["missing_in_training"] == TRAINING["sparse"].isna().mean()
    assert (facts["answer"]["unseen"], facts["answer"]["unseen_labels"]) == (0.1, ["nein"])
    assert facts["answer"]["drift"] == pytest.approx(np.mean(TRAINING.answer == "yes"))
    model.save("m"), changed.to_parquet("t.parquet")
    assert json.loads(run("check", "m", "t.parquet", "--json").out) == facts
    printed = run("check", "m", "t.parquet").out
    assert "'nein'" in printed and all(name in printed for name in TRAINING)


def test_the_summary_holds_no_value_of_a_row(model):
    numbers = model._fitted.summary.numbers
    kept = np.r_[numbers.low, numbers.high, numbers.deciles.ravel()]
    assert not np.isin(kept, TRAINING[["minutes", "celsius", "wealth"]]).any()


def findings(model, rows):
    """The findings about the columns, without those about the predictions."""
    columns = model.check(rows).items()
    return {k: f["findings"] for k, f in columns if f["findings"] and f["kind"] != "prediction"}


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [1, 15, 300])
@pytest.mark.parametrize(("was", "now"), [(3.0, 30.0), (0.0, 1.0), (2023, 2024), (False, True)])
def test_a_change_in_a_constant_column_is_named(n_rows, was, now):
    names = ["minutes", "celsius"]
    for form in (pd.DataFrame, lambda rows: rows.to_numpy(float)):
        model = Regressor(**LINEAR).fit(form(TRAINING[names].assign(x2=was)), Y)
        assert not said(model, form(LATER[names][:n_rows].assign(x2=was)))
        changed = form(LATER[names][:n_rows].assign(x2=now))
        assert said(model, changed).startswith("Column 'x2': it was always")
        assert list(findings(model, changed)) == ["x2"]


def test_a_changed_constant_widens_the_error_bars():
    X = np.c_[np.linspace(0, 1, 40), np.full(40, 0.3)]
    model = Regressor(preset="smooth", hidden=4, n_members=1, random_state=0, n_jobs=1)
    model.fit(X, np.sin(4 * X[:, 0]))
    assert model.predict(X.astype(np.float32), return_std=True)[1].max() < 0.01
    with pytest.warns(DataWarning, match="'x1': it was always 0.3"):
        assert model.predict(X * [1, 10], return_std=True)[1].min() > 0.1


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_column_that_varied_between_fits_is_no_constant(method):
    model = Regressor(preset="fast", hidden=4, epochs=2, random_state=0, warm_start=True)
    for rate in (1.0, np.linspace(1, 2, 2000), 2.0):
        with warnings.catch_warnings(record=True, action="always") as caught:
            getattr(model, method)(TRAINING[["celsius"]].assign(rate=rate), Y)
        assert not [each for each in caught if "'rate'" in str(each.message)]
    assert not said(model, LATER[["celsius"]].assign(rate=1.5))


@pytest.mark.parametrize(
    "change",
    [{"minutes": 0}, {"celsius": 0.0}, {"celsius": 14.2}, {"answer": "no"}, {"town": "t1"}],
)
def test_a_stuck_column_is_named(model, tmp_path, change):
    (name,) = change
    LATER.assign(**change).to_csv(tmp_path / "t.csv", index=False)
    for rows in (LATER.assign(**change), TRAINING.assign(**change), Files(tmp_path / "t.csv")):
        assert re.fullmatch(f"Column '{name}': all .* Is it stuck\\?", said(model, rows))
        assert list(findings(model, rows)) == [name]
    assert not any(said(model, LATER[:n_rows].assign(**change)) for n_rows in (1, 5, 19))


def test_arrays_are_watched_for_stuck_columns_but_grids_are_spared():
    random = np.random.default_rng(0)
    X, new = (np.c_[random.normal(size=(n, 2)), random.random(n) < 0.2] for n in (2000, 400))
    model = Regressor(**LINEAR).fit(X, X.sum(axis=1))
    assert "'x0': all 400 values are 0" in said(model, new * [0, 1, 1])
    assert "'x2': all 400 values are 0" in said(model, new * [1, 1, 0])
    assert not any(said(model, rows) for size in (20, 50) for rows in np.split(new, 400 // size))
    axis = np.linspace(-1, 1, 20)
    assert not said(model, np.c_[np.repeat(axis, 20), np.tile(axis, 20), np.ones(400)])
    assert not said(model, new * [1, 0, 0])


def test_the_next_period_of_a_sorted_table_is_not_stuck():
    def periods(seed, months):
        rows = table(seed, 300 * len(months))[["minutes", "celsius"]]
        stores = np.tile(np.repeat(["a", "b", "c"], 100), len(months))
        return rows.assign(month=np.repeat(months, 300), store=stores)

    rows = periods(0, range(1, 13))
    model, later = Regressor(**LINEAR).fit(rows, rows.minutes + rows.celsius**2), periods(1, [1])
    assert not any(said(model, rows) for rows in (later, later[:100], later[100:200]))
