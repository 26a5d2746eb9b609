"""Following the advice of each error that a test provokes, as a user would.

`conftest.py` applies this to every failed command, and to every error that `pytest.raises` catches
from an estimator's method. So a test of an error is also a test of its advice.
"""

import copy
import inspect
import shlex
import shutil
import tempfile
import traceback
import warnings
from contextlib import chdir, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from unittest import mock

from tightknit import Files
from tightknit.cli import main
from tightknit.cli.terminal import flag_of
from tightknit.prediction.fitted import FittedModel


def choices(diagnostic):
    """Lists of options that each cure all the problems, and that together use all the advice."""
    problems = getattr(diagnostic, "advised", [])
    for i in range(max(map(len, problems), default=0)):
        yield [cures[min(i, len(cures) - 1)] for cures in problems]


def as_arguments(cures, printed):
    """The advised flags as a shell would pass them. They must stand in the printed message."""
    flags = [flag_of(name, f"={value!r}") for name, value in cures]
    assert all(flag in printed for flag in flags)
    return shlex.split(" ".join(flags))


def follow_at_the_command_line(error, arguments, capsys):
    printed = error.worded(flag_of) if hasattr(error, "worded") else ""
    for cures in choices(error) if "-" not in arguments else ():
        with tempfile.TemporaryDirectory() as folder, chdir(_copy_of_files(folder)), _no_training():
            try:
                main([*arguments, *as_arguments(cures, printed)])
            except SystemExit as stop:
                said = capsys.readouterr().err
                is_other = "Usage:" not in said and _finding(printed) not in said
                assert stop.code == 0 or is_other, f"{cures} did not help: {said}"


def follow_in_python(error):
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    frame = next((f for f in frames if isinstance(f.f_locals.get("self"), FittedModel)), None)
    if not frame or frame.f_code.co_name.startswith("_"):
        return
    for cures in choices(error):
        model = copy.deepcopy(frame.f_locals["self"])
        method = getattr(model, frame.f_code.co_name)
        given = {n: frame.f_locals[n] for n in inspect.signature(method).parameters}
        for name, value in cures:
            if name in given:
                given[name] = value
            elif hasattr(model, name):
                setattr(model, name, _merged(getattr(model, name), value))
            else:
                assert isinstance(given["X"], Files)
                given["X"] = replace(given["X"], **{name: value})
        with warnings.catch_warnings(action="ignore"), _no_training():
            try:
                method(**given)
            except ValueError as other:
                assert _finding(str(error)) not in str(other), f"{cures} did not help: {other}"


class _TrainingBegan(BaseException):
    pass


@contextmanager
def _no_training():
    """Ends a fit once it has passed its checks, since it may be a very long one."""
    patched = mock.patch(
        "tightknit.training.members.ensemble._share_out", side_effect=_TrainingBegan
    )
    with patched, suppress(_TrainingBegan):
        yield


def _finding(message):
    return message.partition(". ")[0]


def _merged(old, new):
    return old | new if isinstance(old, dict) and isinstance(new, dict) else new


def _copy_of_files(folder):
    return shutil.copytree(Path.cwd(), Path(folder, "copy"))
