"""`return_std`: its coverage, and its growth away from the rows."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from cases import assert_close

import tightknit
from tightknit import Regressor

pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")


def two_islands(n_rows, seed, noise=0.05):
    random = np.random.default_rng(seed)
    X = random.uniform(size=(n_rows, 3))
    X[:, 0] += 3 * (random.random(n_rows) < 0.5)
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2
    return X, y + random.normal(0, noise * y.std(), n_rows)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["plain", "fast", "default", "best", "smooth"])
def test_two_deviations_cover_new_rows_and_grow_away_from_the_old(preset):
    members = {"best": 15, "smooth": 2}.get(preset)
    model = Regressor(preset=preset, n_members=members, random_state=0).fit(*two_islands(500, 0))
    X, y = two_islands(4000, 1)
    mean, deviation = model.predict(X, return_std=True)
    assert (mean == model.predict(X)).all()
    assert 0.9 < np.mean(np.abs(y - mean) < 2 * deviation) < 0.98
    away = [[2, 0.5, 0.5], [0.5, 0.5, -2], *([0.5, 1 + k, 0.5] for k in (0.5, 2, 50, 1e30))]
    grown = model.predict(away, return_std=True)[1]
    assert (grown > 2 * deviation.mean()).all() and (np.diff(grown[2:]) > 0).all()


def test_they_double_even_where_all_is_noise():
    X, y = two_islands(500, 0, noise=30)
    model = Regressor(preset="fast", random_state=0).fit(X, y)
    near, far = (model.predict(rows, return_std=True)[1] for rows in (X, X + 5))
    assert near == pytest.approx(y.std(), rel=0.15) and (far > 2 * near).all()


def test_a_counts_variance_is_its_mean_whatever_the_exposure():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.uniform(size=8000), "years": random.uniform(0.2, 5, 8000)})
    y = random.poisson(expected := X.years * np.exp(3 * X.x))
    model = Regressor(loss="poisson", exposure="years", preset="fast", random_state=0).fit(X, y)
    ratios = model.predict(X, return_std=True)[1] / np.sqrt(expected)
    assert ratios.min() > 0.8 and ratios.max() < 1.4


def test_sparse_rows_have_them():
    X = scipy.sparse.random_array((600, 400), density=0.03, format="csr", random_state=0)
    model = Regressor(preset="fast", epochs=15, random_state=0).fit(X, X[:, :50].sum(axis=1))
    near, far = (model.predict(rows, return_std=True)[1] for rows in (X, 100 * X))
    assert np.median(far) > 2 * np.median(near)


@pytest.mark.slow
def test_the_command_writes_them(run, frame):
    run("train", "data.csv", "--target", "amount", "--target", "other", "--preset", "fast")
    written = pd.read_csv(io.StringIO(run("predict", "model.safetensors", "data.csv", "--std").out))
    deviations = tightknit.load("model.safetensors").predict(frame, return_std=True)[1]
    assert_close(written[["amount_std", "other_std"]], deviations, 1e-5)
    for flags, cause in [
        (["grade"], "is for"),
        (["amount", "--quantiles", "0.1"], "does not suit"),
    ]:
        run("train", "data.csv", "--preset", "fast", "-o", "m", "--target", *flags)
        assert f"--std {cause}" in run("predict", "m", "data.csv", "--std", status=2).err
