"""What only a new process can show."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tightknit import Classifier
from tightknit.runtime.threads import resolve_threads

FORWARD = "import tightknit as t; print(t.Network([1, 1]).forward([2, 1], [[3.0]]))"


def run(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def compiles(folder):
    done = run(FORWARD, NUMBA_CACHE_DIR=str(folder))
    assert done.stdout == "[[7.]]\n", done.stderr
    return "compiling" in done.stderr


@pytest.mark.slow
def test_the_first_run_says_that_it_compiles_and_a_damaged_cache_is_mended(tmp_path):
    assert compiles(tmp_path)
    cut, garbled, flipped = (
        next(tmp_path.rglob(f"{n}_*")) for n in ("gather", "scatter", "forward")
    )
    cut.write_bytes(cut.read_bytes()[:40])
    garbled.write_bytes(bytes(range(256)))
    damaged = bytearray(flipped.read_bytes())
    damaged[len(damaged) // 4] ^= 1
    flipped.write_bytes(damaged)
    assert [compiles(tmp_path), compiles(tmp_path)] == [True, False]
    assert flipped.read_bytes() != damaged


@pytest.mark.slow
@pytest.mark.alone
def test_two_processes_fill_one_cold_cache(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        assert any(list(pool.map(compiles, [tmp_path] * 2)))
    assert not compiles(tmp_path)


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
@pytest.mark.parametrize(
    ("obstacle", "notice"),
    [
        (
            "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))",
            "NUMBA_CACHE_DIR",
        ),
        ("from tightknit.kernels import cache; cache.cache_folders = list", "NUMBA_CACHE_DIR"),
    ],
    ids=["no room", "no folder"],
)
def test_a_cache_that_cannot_be_written_is_done_without(obstacle, notice, tmp_path):
    done = run(f"{obstacle}; {FORWARD}", NUMBA_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
    assert done.stdout == "[[7.]]\n" and notice in done.stderr
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


READ_ONLY = """
from tightknit.kernels import cache
def refuse(folder):
    raise PermissionError(folder)
cache.try_writing_in = refuse
"""
FITS = f"""
import numpy as np, pandas as pd, warnings, tightknit as t
warnings.simplefilter("ignore")
table = pd.read_csv({str(Path(__file__).parents[2] / "examples" / "penguins.csv")!r}).dropna()
for kind, target in (t.Classifier, "species"), (t.Classifier, "sex"), (t.Regressor, "body_mass_g"):
    X = table.drop(columns=target)
    for X in X, X.select_dtypes("number").to_numpy(np.float32):
        for preset in "fast", "default":
            model = kind(preset=preset).fit(X, table[target])
            model.predict(X), model.predict(X[:1]), model.explain(X[:1])
"""


@pytest.mark.slow
@pytest.mark.alone
def test_after_the_compile_command_usual_fits_need_only_a_read_only_cache(tmp_path):
    command = "from tightknit.cli import main; main(['compile'])"
    done = run(command, NUMBA_CACHE_DIR=str(tmp_path))
    assert done.returncode == 0 and f"The kernels are in {tmp_path}" in done.stderr
    done = run(READ_ONLY + FITS, NUMBA_CACHE_DIR=str(tmp_path))
    assert (done.returncode, done.stderr) == (0, "")
    refused = run(READ_ONLY + command, NUMBA_CACHE_DIR=str(tmp_path))
    assert refused.returncode == 2 and "Set NUMBA_CACHE_DIR" in refused.stderr


@pytest.mark.slow
@pytest.mark.parametrize("are_numbers", [True, False])
def test_a_models_kernels_can_be_compiled_ahead(are_numbers, tmp_path):
    generator, path = np.random.default_rng(0), str(tmp_path / "model")
    X = generator.normal(size=(400, 5)).astype(np.float32)
    X = X if are_numbers else generator.choice(list("abcdef"), (400, 16))
    np.save(tmp_path / "model.npy", X)
    Classifier(epochs=2, n_members=1, random_state=0).fit(X, np.arange(400) % 3).save(path)
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert "compiling" in run(f"import tightknit as t; t.precompile({path!r})", **cache).stderr
    assert not list(tmp_path.rglob("update_*"))
    code = f"import numpy as n, tightknit as t; m, X = t.load({path!r}), n.load({path!r} + '.npy');"
    done = run(READ_ONLY + code + "m.predict(X), m.predict_proba(X[:1]), m.explain(X[:1])", **cache)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_work_after_a_fork():
    code = """
import os, numpy as np, tightknit as t
net = t.Network([64, 256, 1])
f = t.Objective(net, np.ones((4000, 64)), np.ones(4000), n_jobs=2)
before = f.value(net.init(0))
if os.fork() == 0:
    os._exit(int(f.value(net.init(0)) != before))
print(os.wait()[1])
"""
    assert run(code).stdout == "0\n"


def test_the_default_thread_count_follows_the_environment(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (resolve_threads(None), resolve_threads(-1), resolve_threads(3)) == (1, 1, 3)
    with pytest.raises(ValueError, match="n_jobs"):
        resolve_threads(0)


@pytest.mark.slow
def test_a_model_predicts_without_scikit_learn_and_is_still_an_estimator(tmp_path):
    rows = [{"size": i / 7, "colour": "rgb"[i % 3]} for i in range(60)]
    Classifier(epochs=2).fit(rows, [i % 2 for i in range(60)]).save(path := tmp_path / "model")
    code = f"""
import sys, tightknit
model, rows = tightknit.load({str(path)!r}), {rows!r}
row = rows[0]
model.predict(row), model.predict_proba(row)
print([name for name in ("sklearn", "scipy.sparse", "pyarrow") if name in sys.modules])
"""
    sequels = {
        "print(model)": "Classifier(epochs=2)",
        "print(model.get_params()['epochs'])": "2",
        "from sklearn.base import is_classifier; print(is_classifier(model))": "True",
        "print(type(model.set_output(transform='pandas').transform([row])).__name__)": "DataFrame",
        "import sklearn; sklearn.set_config(transform_output='pandas');"
        "print(type(model.transform([row])).__name__)": "DataFrame",
        "Own = type('Own', (model.__class__,), {'fit': lambda self, X, y, foo=1: self});"
        "print('foo' in Own.set_fit_request.__doc__)": "True",
        "print(isinstance(model, tightknit.Classifier))": "True",
        "print(model.fit([row] * 4, [0, 1] * 2).n_features_in_)": "2",
        "model.threshold = 1e-9; print(model.predict(row), model.get_params()['threshold'])": (
            "[1] 1e-09"
        ),
        "import pickle; print(type(pickle.loads(pickle.dumps(model))).__name__)": "Classifier",
        "import pickle; print(len(pickle.loads(pickle.dumps(model.predict))(row)))": "1",
        "f = model.predict; model.fit([row] * 4, [7, 8] * 2); print(f(row) >= 7)": "[ True]",
        "from sklearn.pipeline import make_pipeline;"
        "print(make_pipeline(model).fit(rows, [7, 8] * 30)[0].classes_)": "[7 8]",
        "print(model.__doc__[:8], hasattr(model, 'decision_function'))": "Predicts False",
        "import copy; print(len(copy.deepcopy(model).predict(row)))": "1",
    }
    assert run(code).returncode == 0  # It may have kernels to compile, which loads more.
    with ThreadPoolExecutor(2) as pool:
        outputs = [done.stdout for done in pool.map(run, [code + each for each in sequels])]
    assert outputs == [f"[]\n{expected}\n" for expected in sequels.values()]
