"""`evaluate` warns of training rows, and of no others, from filters that give no cell away."""

import warnings

import numpy as np
import pandas as pd
import pytest

from tightknit import Classifier, DataWarning, Files
from tightknit.model.seen_rows import keys_of, with_batch
from tightknit.tables.hashing import mixed

TINY = {"preset": "fast", "epochs": 1, "random_state": 0, "n_jobs": 1}
pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")


def measurements(n_rows, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(n_rows, 3)), columns=[*"abc"]).assign(
        y=random.integers(2, size=n_rows)
    )


def categories(n_rows, seed, form="even"):
    random = np.random.default_rng(seed)
    shop, item, y = (random.integers(n, size=n_rows) for n in (50, 30, 2))
    if form == "uneven":
        shop, item = random.zipf(1.3, (2, n_rows)) % [[50], [30]]
    columns = {"shop": shop, "item": item}
    if form == "dependent":  # The target follows from the columns, so twins look like copies.
        columns, y = columns | {"town": shop // 2, "aisle": item // 2, "maker": item % 7}, shop % 2
    table = pd.DataFrame(columns)
    return (table if form == "numbers" else table.map("n{}".format)).assign(y=y)


def split(table):
    return table.drop(columns="y"), table.y


def trained(way, table, folder):
    model = Classifier(**TINY)
    if way == "stream":
        table.to_csv(folder / "t.csv", index=False)
        return model.fit(Files(folder / "t.csv", max_memory="8GB"), "y")
    if way == "batches":
        for first in 2 * [*range(0, len(table), 111)]:
            model.partial_fit(*split(table[first : first + 111]), classes=[0, 1])
        return model
    model.fit(*split(pd.concat([table] * 3) if way == "copies" else table))
    if way == "partial_fit":
        return model.partial_fit(*split(measurements(100, 9)))
    return model.distill(split(table)[0]) if way == "distill" else model


def is_warned(model, table):
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
        model.evaluate(*split(table))
    return any("training rows" in str(warning.message) for warning in caught)


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr("tightknit.runtime.budget.SAMPLE_ROWS", 400)
    monkeypatch.setattr("tightknit.training.plan.distilling._ROWS_SEEN", 1)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["fit", "copies", "stream", "distill", "partial_fit", "batches"])
def test_training_rows_are_noticed_among_fresh_ones(way, tmp_path):
    old, new = measurements(1000, 0), measurements(5000, 1)
    model = trained(way, old, tmp_path)
    for n_old, n_new in (1000, 0), (20, 0), (500, 500), (40, 40), (400, 1600):
        assert is_warned(model, pd.concat([old[:n_old], new[:n_new]])), (n_old, n_new)
    assert not any(is_warned(model, new[:n_rows]) for n_rows in (5, 30, 300, 5000))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["even", "uneven", "dependent", "numbers"])
@pytest.mark.parametrize(
    ("way", "n_rows"),
    [("fit", 300), ("fit", 1500), ("fit", 6000), ("stream", 2000), ("batches", 1500)],
)
def test_fresh_rows_that_repeat_by_chance_are_not(form, way, n_rows, tmp_path):
    model = trained(way, categories(n_rows, 0, form), tmp_path)
    assert not any(is_warned(model, categories(n, n, form)) for n in (30, 300, 5000))


def test_training_rows_are_noticed_where_some_repeat_by_chance(tmp_path):
    assert is_warned(trained("fit", table := categories(1000, 0), tmp_path), table)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["fit", "stream", "batches"])
def test_trying_every_value_of_a_cell_does_not_single_one_out(way, tmp_path):
    for table in (
        measurements(16, 0),
        pd.concat([measurements(16, 0)] * 50).assign(y=np.arange(800) % 3 % 2),
    ):
        model = trained(way, table, tmp_path)
        guesses = split(table)[0].iloc[[0] * 5000].assign(a=np.arange(5000.0))
        [rows] = model._fitted.seen
        assert rows.may_hold(keys_of(model._table(guesses))).mean() > 0.1


def test_a_long_run_of_batches_needs_few_bytes():
    filters, batches = (), np.split(mixed(np.arange(500_000)), 250)
    for keys in batches:
        filters = with_batch(filters, keys, 0.0)
    assert sum(len(rows.bits) for rows in filters) < 120_000
    for keys in batches[0], batches[-1]:
        assert sum(rows.least_overlap(keys) for rows in filters) > 0.5
