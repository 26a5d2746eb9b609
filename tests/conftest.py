from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from advice import follow_at_the_command_line, follow_in_python

from tightknit.cli import main
from tightknit.training.fit import Fit


def pytest_addoption(parser):
    parser.addoption(
        "--card", action="store_true", help="run tests/backends/gpu on a real NVIDIA GPU"
    )


@pytest.fixture(autouse=True)
def advice_is_followed(monkeypatch):
    raises = pytest.raises

    @contextmanager
    def raises_and_follows(*kinds, **ways):
        with raises(*kinds, **ways) as caught:
            yield caught
        follow_in_python(caught.value)

    monkeypatch.setattr(pytest, "raises", raises_and_follows)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, checks its status, and gives its two streams."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(arguments := [str(argument) for argument in arguments])
        streams = capsys.readouterr()
        assert stop.value.code == status, streams.err
        follow_at_the_command_line(stop.value.__context__, arguments, capsys)
        return streams

    return run


@pytest.fixture
def frame(run):
    """A table with a column for every role, saved as data.csv."""
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, 120)).round(2)
    frame = pd.DataFrame(
        {
            "id": random.permutation(120),
            "x": x,
            "code": random.choice(["007", "7", "A1"], 120),
            "amount": (3 * x + z).round(2),
            "other": z,
            "grade": (x > 0) + 2 * (z > 0),
            "up": x > 0,
            "high": (z > 0).astype(int),
            "word": np.where(x > 0, "=yes", "\x1b[31mno"),
        }
    )
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def fits(monkeypatch):
    """A list that gains each `Fit` as it begins."""
    begun, run = [], Fit.run
    monkeypatch.setattr(Fit, "run", lambda fit: begun.append(fit) or run(fit))
    return begun
