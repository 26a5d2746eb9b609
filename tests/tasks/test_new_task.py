"""A toy task, added as CONTRIBUTING.md says: it has no target, and makes its own rows."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

from tightknit import DataWarning, Files, load
from tightknit.estimators.estimator import Estimator
from tightknit.metrics.accumulator import MetricAccumulator
from tightknit.metrics.intervals import Metric
from tightknit.model.settings import Settings
from tightknit.model.task import Head, Task
from tightknit.prediction.assessing import AssessingPredictor
from tightknit.runtime.checks import check_number
from tightknit.runtime.settings import setting
from tightknit.runtime.stored_names import stored
from tightknit.tables.targets import Targets
from tightknit.tasks import catalogue
from tightknit.tasks.entry import TaskEntry
from tightknit.training.task_hooks import TaskHooks

pytestmark = pytest.mark.filterwarnings("error::tightknit.DataWarning")

METRICS = {"largest_error": Metric("mean of the rows' largest errors")}


@dataclass(repr=False, eq=False, kw_only=True)
class EchoSettings(Settings):
    volume: float = setting(1.0, "X", "How loud the echo is.", check_number, float)


class EchoAccumulator(MetricAccumulator):
    def terms(self, chunk):
        return {"largest_error": np.abs(chunk.predicted.values - chunk.truth).max(axis=1)}


@stored("echo", "names head volume")
@dataclass(frozen=True)
class Echo(Task):
    """Predicts a table's own numbers, times the volume."""

    name, target_type, metrics = "echo", "none", METRICS
    volume: float

    @property
    def settings(self):
        return super().settings | {"volume": self.volume}

    @classmethod
    def make_rows(cls, rows, settings):
        numbers = settings.volume * np.asarray(rows.table.numbers, float)
        names = tuple(f"echo_{i}" for i in range(numbers.shape[1]))
        return replace(rows, y=Targets(names, numbers, False))

    def accumulator(self):
        return EchoAccumulator(METRICS, self.n_outputs)


class EchoHooks(TaskHooks):
    def new_task(self, rows):
        return Echo(rows.y.names, Head("squared"), self.settings.volume)


class EchoPredictor(EchoSettings, AssessingPredictor):
    _settings_type, _task_type = EchoSettings, Echo


class Echoer(EchoPredictor, Estimator):
    _hooks_type = EchoHooks


CLASSES = (f"{__name__}:{kind.__name__}" for kind in (Echo, EchoPredictor, Echoer))
ENTRY = TaskEntry("echo", EchoSettings, *CLASSES)
TABLE, NEW = (
    pd.DataFrame(np.random.default_rng(seed).uniform(-1, 1, (600, 2)), columns=["a", "b"])
    for seed in (0, 1)
)
QUICK = {"preset": "fast", "n_jobs": 1, "random_state": 0}


@pytest.fixture(autouse=True)
def listed():
    catalogue.TASKS.append(ENTRY)
    yield
    catalogue.TASKS.remove(ENTRY)


def test_it_is_fitted_scored_explained_and_stored(tmp_path):
    model = Echoer(volume=2.0, **QUICK).fit(TABLE)
    predicted = model.predict(NEW)
    errors = np.abs(predicted - 2 * NEW.to_numpy()).max(axis=1)
    assert errors.mean() < 0.1
    assert model.evaluate(NEW)["largest_error"] == pytest.approx(errors.mean())
    assert model.scores_["largest_error"] < model.baseline_scores_["constant"]["largest_error"] / 10
    assert model.describe()["overview"]["task"] == "echo"
    assert np.allclose(model.jacobian(NEW[:50]).mean(axis=0), 2 * np.eye(2), atol=0.2)
    reasons = model.explain(NEW[:3])
    assert np.allclose(reasons.values.sum(axis=1) + reasons.base_values, predicted[:3], atol=1e-4)
    model.save(tmp_path / "model")
    for twin in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert isinstance(twin, Echoer) and twin.volume == twin.settings_["volume"] == 2
        assert (twin.predict(NEW) == predicted).all()


@pytest.mark.slow
def test_it_streams_resumes_and_starts_warm(tmp_path, monkeypatch):
    monkeypatch.setattr("tightknit.runtime.budget.SAMPLE_ROWS", 300)
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    files = Files(tmp_path / "rows.csv", max_memory="8GB")
    first, again = (Echoer(checkpoint=tmp_path / "run", **QUICK).fit(files) for _ in range(2))
    assert first.describe()["n_rows"] == 600 > first.scores_["rows"]
    assert (first.predict(NEW) == again.predict(NEW)).all()
    first.set_params(warm_start=True, checkpoint=None).fit(NEW)
    with pytest.warns(DataWarning, match="training rows"):
        assert first.evaluate(files)["largest_error"] < 0.1


def test_the_command_line_has_it(run):
    TABLE.to_csv("rows.csv", index=False)
    run("train", "rows.csv", "--task", "echo", "--preset", "fast", "-o", "model")
    run("predict", "model", "rows.csv", "-o", "echoes.csv")
    echoes = pd.read_csv("echoes.csv")
    assert list(echoes) == ["echo_0", "echo_1"]
    assert np.abs(echoes.to_numpy() - TABLE.to_numpy()).mean() < 0.05
    NEW.to_csv("new.csv", index=False)
    assert "largest_error" in run("evaluate", "model", "new.csv").out
    assert "echo" in run("inspect", "model").out
    assert "cannot be exported" in run("export", "model", "-o", "model.c", status=2).err
