"""The C file is right or does not compile, whatever the flags, the language and the stack."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from cases import assert_close, smooth_table
from compiled import BUILDS, C_PLUS_PLUS, Compiled, needs_compiler, predicted_by_program

from tightknit import Classifier, Regressor
from tightknit.sklearn import MLPClassifier, MLPRegressor

QUICK = {"n_members": 1, "epochs": 8, "random_state": 0}
pytestmark = [needs_compiler, pytest.mark.filterwarnings("ignore::UserWarning")]


def assert_every_build_gives(expected, model, X, folder):
    model.to_c(folder / "m.c")
    for build in [("cc",), *BUILDS]:
        found = predicted_by_program(folder, X, build).reshape(expected.shape)
        assert (np.isnan(found) == np.isnan(expected)).all(), build
        assert_close(np.nan_to_num(found), np.nan_to_num(expected), 1e-4)


def complaint(folder, *command):
    done = subprocess.run([*command, "-c", "m.c"], cwd=folder, capture_output=True, text=True)
    assert done.returncode
    return done.stderr


@pytest.mark.slow
def test_gaps_codes_and_extremes(tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(1500, 3)), columns=["tiny", "huge", "far"])
    X["store"] = random.integers(60, size=1500) * 1.0
    y = X.tiny + X.huge + X.far + 3 * random.normal(size=60)[X.store.astype(int)]
    X = X * [1e-200, 1e200, 20, 1] + [0, 0, 4e15, 0]
    X = X.mask(gaps := random.random(X.shape) < 0.1)
    model = Regressor(missing=["-0.1"], **QUICK).fit(X, y + 2 * gaps[:, 0])
    assert model._model.encoder.codes
    new = X[:200].copy()
    new.iloc[:5] = np.c_[[-0.1, -np.nan, 1e300, -1e300, 0.5]] * np.ones(4)
    expected = model.predict(new)
    assert_every_build_gives(expected, model, new, tmp_path)
    # `predict` refuses infinity, which C takes as a very large number.
    extremes = np.c_[[np.inf, -np.inf]] * np.ones(4)
    assert_every_build_gives(expected[2:4], model, extremes, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_midnight_stays_in_its_day(zone, tmp_path):
    hours = np.random.default_rng(0).integers(24 * 1500, size=3000)
    when = pd.Timestamp("1968-01-01", tz=zone) + pd.to_timedelta(hours, "h")
    y = when.hour / 6 + when.day_of_week + 9 * (when.day == 1)
    model = Regressor(**QUICK).fit(pd.DataFrame({"when": when}), y)
    midnights = pd.Series(pd.date_range("1960-01-01", "2040-01-01", freq="11D", tz=zone))
    new = pd.concat([midnights, midnights - pd.Timedelta("1s"), midnights[:2].shift()])
    new = new.to_frame("when").reset_index(drop=True)
    assert_every_build_gives(model.predict(new), model, new, tmp_path)


def test_a_missing_or_negative_exposure_gives_nan(tmp_path):
    X, y = smooth_table()
    X = pd.DataFrame({"x": X[:, 0], "years": np.exp(X[:, 1])})
    model = Regressor(loss="poisson", exposure="years", **QUICK).fit(X, np.abs(y))
    expected = np.r_[np.nan, np.nan, model.predict(X[2:9])]
    X.loc[:1, "years"] = np.nan, -1
    assert_every_build_gives(expected, model, X[:9], tmp_path)


@pytest.mark.parametrize("model", [MLPRegressor(), MLPClassifier(activation="logistic")])
def test_the_drop_in_gives_nan_for_a_row_that_it_refuses(model, tmp_path):
    X, y = smooth_table()
    model.set_params(max_iter=10, random_state=0).fit(X, y > 0)
    X[3:5] *= 1e6
    expected = getattr(model, "predict_proba", model.predict)(X)
    X[:3, 1], expected[:3] = (np.nan, np.inf, -np.inf), np.nan
    assert_every_build_gives(expected, model, X, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "activation",
    [
        lambda xp, s: s + (s + 2.0**53 - 2.0**53) * 0.1 + xp.tanh(s + 1e20 - 1e20 - s),
        lambda xp, s: xp.where(xp.sqrt(s) < 1, 0.5, s) + xp.where(xp.log(s) >= 0, 0.2, 0),
        lambda xp, s: xp.minimum(s, np.inf) + xp.where(1 / xp.exp(1000 * s) < 2, 0, 0.3),
    ],
)
def test_an_own_formula_is_computed_as_written(activation, tmp_path):
    X, y = smooth_table()
    own = Regressor(preset="plain", hidden=8, activation=activation, precision="float64", **QUICK)
    own.fit(X, y)
    assert_every_build_gives(own.predict(X), own, X, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("n_columns", "is_sparse"), [(60_000, True), (1500, False)])
def test_a_wide_table_needs_no_more_stack(n_columns, is_sparse, tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(40, n_columns))
    given = scipy.sparse.csr_array(X := X * (X > 2)) if is_sparse else X
    model = Regressor(hidden=2, **QUICK).fit(given, X[:, :50].sum(axis=1))
    model.to_c(tmp_path / "m.c")
    for compiler in filter(shutil.which, ["cc", "clang"]):
        found = predicted_by_program(tmp_path, X, [compiler])
        assert_close(found[:, 0], model.predict(given), 1e-4)


def test_very_wide_layers_compile_only_once_the_stack_is_said_to_have_room(tmp_path):
    X, y = smooth_table()
    model = Regressor(preset="plain", hidden=9000, **QUICK | {"epochs": 1}).fit(X, y)
    model.to_c(tmp_path / "m.c")
    flag = next(w for w in complaint(tmp_path, "cc").replace('"', " ").split() if w[:2] == "-D")
    found = predicted_by_program(tmp_path, X, ["cc", flag], ["cc", "-DSTACK_BYTES=65536"])
    assert_close(found[:, 0], model.predict(X), 1e-4)


@pytest.fixture
def exported(tmp_path):
    X, y = smooth_table()
    Classifier(**QUICK).fit(X, y > 0).to_c(tmp_path / "m.c")
    return X


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("build", [("cc",), ("c++", *C_PLUS_PLUS)])
def test_cpp_links_to_every_name(build, exported, tmp_path):
    found = predicted_by_program(tmp_path, exported, build, ("c++", *C_PLUS_PLUS))
    assert_close(found, Compiled(tmp_path / "m.c").predict(exported), 1e-6)
    (tmp_path / "main.cpp").write_text(
        '#define m_DECLARATIONS_ONLY\n#include "m.c"\nint main() { double y[] = {0, 1};\n'
        "return !(m_class(y) == m_positive && m_columns[0] && m_outputs[1] && m_classes[1]); }"
    )
    subprocess.run(["c++", "main.cpp", "m.o", "-o", "main"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "main"], check=True)


@pytest.mark.parametrize(
    ("command", "need"),
    [
        (["cc", "-Ddouble=float"], "a_double_of_64_bits"),
        (["cc", "-Dint=short"], "an_int_of_32_bits"),
        (["avr-gcc", "-std=c99", "-mmcu=atmega2560"], "a_double_of_64_bits"),
    ],
)
def test_narrow_types_do_not_compile(command, need, exported, tmp_path):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    assert f"m_needs_{need}" in complaint(tmp_path, *command)
