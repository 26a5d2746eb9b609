"""A task's entry in the catalogue."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, NamedTuple


class TaskEntry(NamedTuple):
    """How `tightknit`, `load` and the command line find a task's classes.

    The classes are given as "module:Class", so that `tightknit --help` imports no numerical library
    and a prediction does not import scikit-learn.
    """

    name: str  # the same as `Task.name`
    settings: type[Any]  # a dataclass
    task: str
    predictor: str
    estimator: str
    # Whether these flags can only be meant for this task, so that `--task` is not needed.
    is_implied_by: Callable[[dict[str, Any]], bool] = lambda flags: False
    # From flags to settings, given an estimator and, for a new model, the targets' values.
    from_flags: Callable[[dict[str, Any], Any, Any], dict[str, Any]] = lambda flags, *_: flags
    takes_history: bool = False  # It predicts from a whole table, and not for each of its rows.
    target_flags: tuple[str, ...] = ()  # those of `train` that name more targets, after `--target`

    @property
    def public_name(self) -> str:
        return self.estimator.rpartition(":")[2]

    @property
    def task_type(self) -> Any:
        return resolve_name(self.task)
