"""`check` finds shifts in columns and in predictions, and allows for the sample's size."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import fisher_exact

from tightknit import Classifier, Regressor
from tightknit.data_checks.shifts import Shares

pytestmark = pytest.mark.filterwarnings("ignore")

QUICK = {"preset": "fast", "n_jobs": 1, "random_state": 0}


def customers(n_rows, seed, older=0.0, web=0.3, likeness=0.8):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, n_rows))
    columns = {"age": 40 + 10 * (a + older), "spend": likeness * a + (1 - likeness**2) ** 0.5 * b}
    columns["channel"] = np.where(random.random(n_rows) < web, "web", "<b>shop")
    columns["zip"] = [f"z{code}" for code in random.zipf(1.3, n_rows) % 1500]
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(300, size=n_rows), "D")
    return pd.DataFrame(columns | {"day": day + pd.Timedelta(days=300 * seed)})


@pytest.fixture(scope="module")
def model():
    table = customers(3000, 0)
    noise = np.random.default_rng(0).logistic(size=3000)
    return Classifier(**QUICK).fit(table, 3 * (table.age / 10 - 4 - table.spend) + noise > 1)


def changed(model, table):
    return {name for name, facts in model.check(table).items() if facts["findings"]}


@pytest.mark.parametrize("n_rows", [15, 60, 400, 20_000])
def test_later_rows_from_the_same_source_have_no_finding(model, n_rows):
    assert not set().union(*(changed(model, customers(n_rows, seed)) for seed in range(1, 9)))


def test_a_shift_is_found_once_there_are_rows_enough(model):
    assert changed(model, customers(15, 1, older=0.5, web=0.5)) == set()
    table = customers(1000, 1, older=0.5, web=0.5)
    assert changed(model, table) == {"age", "channel", "prediction: True"}
    [finding] = (facts := model.check(table)["channel"])["findings"]
    assert f"{np.mean(table.channel == '<b>shop'):.0%} are '<b>shop', against" in finding
    assert facts["bins"][1] == [
        "'web'",
        pytest.approx(0.3, abs=0.03),
        np.mean(table.channel == "web"),
    ]
    assert changed(model, customers(20_000, 1, older=0.1)) == set()  # It is real, but slight.


def test_predictions_show_a_change_that_no_single_column_does(model):
    assert changed(model, customers(1000, 1, likeness=-0.5)) == {"prediction: True"}


def test_no_finding_is_likelier_by_chance_than_fishers_test_allows():
    random, n_found = np.random.default_rng(0), 0
    for _ in range(300):
        n, m = random.integers(3, 200, 2)
        k, j = random.integers(n + 1), random.integers(m + 1)
        shares = Shares(["a"], np.array([k / n]), n, np.array([j / m]), np.array([j / m]), m)
        if shares.finding(n_tests=10):
            n_found += 1
            assert fisher_exact([[k, n - k], [j, m - j]]).pvalue < 0.001
    assert n_found > 100


def test_partial_fit_forgets_the_earlier_predictions():
    table = customers(200, 0)[["age", "spend"]]
    model = Regressor(**QUICK).fit(table, table.age.to_numpy())
    assert list(model.check(table)) == ["age", "spend", "prediction: y"]
    assert list(model.partial_fit(table, -table.age.to_numpy()).check(table)) == ["age", "spend"]


def test_the_command_gives_an_exit_status_and_a_page(run, model):
    model.save("m")
    customers(500, 1).to_csv("same.csv", index=False)
    customers(500, 1, web=0.7).to_csv("moved.csv", index=False)
    run("check", "m", "same.csv", "--fail-on-change")
    customers(0, 1).to_csv("empty.csv", index=False)
    assert "no rows" in run("check", "m", "empty.csv", "--fail-on-change", status=2).err
    assert json.loads(run("check", "m", "moved.csv", "--json").out)["channel"]["findings"]
    printed = run("check", "m", "moved.csv", "--fail-on-change", "--report", "p.html", status=1)
    page = Path("p.html").read_text("utf-8")
    assert "have shifted" in printed.out and "channel (changed)" in page
    assert "&lt;b&gt;shop" in page and "<b>shop" not in page


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Classifier, Regressor])
@pytest.mark.parametrize("n_columns", [1, 3, 12])
def test_tables_of_repeated_rows_have_no_finding(kind, n_columns):
    random = np.random.default_rng(0)
    pool = pd.DataFrame(
        random.choice(list("abcde"), (300, n_columns)), columns=list("mnopqrstuvwx")[:n_columns]
    )
    table = pool.assign(size=random.integers(4, size=300)).iloc[random.zipf(1.5, 8000) % 300]
    y = (table.m < "c").to_numpy() + (random.random(8000) < 0.1) * 1.0
    assert changed(kind(**QUICK).fit(table[:4000], y[:4000]), table[4000:]) == set()


def test_rows_that_were_merged_as_copies_count_as_often_as_they_came():
    table = customers(3000, 0).drop(columns=["day", "zip"])
    table.iloc[:1200] = 18.0, 0.0, "web"
    model = Regressor(**QUICK).fit(table, table.age.to_numpy())
    assert model.scores_["rows"] <= 1801 and changed(model, table) == set()
    assert changed(model, table[1200:]) >= {"age", "channel"}
