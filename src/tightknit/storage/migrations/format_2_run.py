"""The rules of format 2 that a resumed checkpoint must keep."""

from dataclasses import dataclass, replace
from typing import Any

from tightknit.model.task import Task
from tightknit.runtime.stored_names import stored
from tightknit.tables.rows import Rows
from tightknit.training.plan.planner import Planner
from tightknit.training.task_hooks import TaskHooks


@stored("format_2_planner", "")
@dataclass
class Format2Planner(Planner):
    """Plans a fit as format 2 did, in which the second of two classes was the positive one.

    The checkpoint keeps a reference to this planner until its run has ended.
    """

    def task(self, rows: Rows, hooks: TaskHooks[Task]) -> Task:
        task: Any = super().task(rows, hooks)
        is_guessed = hasattr(task, "positive") and getattr(hooks.settings, "positive", None) is None
        return replace(task, positive=1) if is_guessed else task
