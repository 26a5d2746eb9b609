"""help() is enough: each public name says what it takes, and shows an example that runs."""

import doctest
import inspect
import pickle
import pickletools
import re
from pathlib import Path

import pytest

import tightknit
import tightknit.mlflow
import tightknit.sklearn

MODULES = tightknit, tightknit.mlflow, tightknit.sklearn
PUBLIC = [getattr(module, name) for module in MODULES for name in module.__all__]
pytestmark = pytest.mark.filterwarnings("ignore")
each_name = pytest.mark.parametrize("thing", PUBLIC, ids=lambda thing: thing.__name__)


def functions_of(thing):
    if inspect.isclass(thing) and issubclass(thing, Warning):
        return []
    methods = inspect.getmembers(thing, inspect.isfunction) if inspect.isclass(thing) else []
    ours = [f for name, f in methods if name[0] != "_" and f.__module__.startswith("tightknit")]
    return [thing, *ours]


@each_name
def test_every_parameter_is_described(thing):
    for function in functions_of(thing):
        entries = re.findall(r"^\**([\w, ]+) : ", inspect.getdoc(function), re.MULTILINE)
        described = {"self", *", ".join(entries).split(", ")}
        assert set(inspect.signature(function).parameters) <= described, function


@each_name
def test_the_example_runs(thing, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(thing), {}, thing.__name__, None, 0)
    failed, tried = doctest.DocTestRunner(verbose=False).run(test)
    assert tried and not failed


@each_name
def test_the_source_can_be_found(thing):
    assert re.search(rf"^(class|def) {thing.__name__}\b", inspect.getsource(thing), re.MULTILINE)


class Mine(tightknit.Regressor):
    pass


def test_a_new_pickle_names_no_private_module():
    things = tightknit.Regressor(epochs=3), tightknit.Files("a"), tightknit.Network([2, 1])
    data = pickle.dumps(things)
    words = {word for _, word, _ in pickletools.genops(data) if isinstance(word, str)}
    assert {word for word in words if word.startswith("tightknit")} == {"tightknit"}
    assert repr(pickle.loads(data)) == repr(things)
    assert type(pickle.loads(pickle.dumps(Mine(epochs=3)))) is Mine
