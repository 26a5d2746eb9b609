"""The rules of format 2 that a resumed checkpoint must keep."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tightknit.inputs.training_rows import FitArguments, TrainingData, TrainingReader
from tightknit.model.task import Task
from tightknit.runtime.stored_names import stored
from tightknit.tables.rows import Rows
from tightknit.tables.rules import IGNORE, Rules
from tightknit.training.plan.planner import Planner
from tightknit.training.task_hooks import TaskHooks


@stored("format_2_planner", "kinds")
@dataclass
class Format2Planner(Planner):
    """Plans a fit as format 2 did, in which the second of two classes was the positive one.

    The checkpoint keeps a reference to this planner until its run has ended.
    """

    kinds: dict[str, str] = field(default_factory=dict)  # of the run's features

    def read(self, reader: TrainingReader, given: FitArguments) -> TrainingData:
        """Read the rows, and again with the run's kinds if today's rules guess others."""
        data = super().read(reader, given)
        table, rules = data.rows.table, reader.reader.rules
        found, declared = table.schema.by_name(), dict(rules.kinds)
        changed = {n: kind for n, kind in self.kinds.items() if found.get(n, kind) != kind}
        for i, name in enumerate(found if self.kinds and table.schema.names else ()):
            column = table.column(i)
            is_counter = isinstance(column, np.ndarray) and (np.diff(column) > 0).all()
            if name not in self.kinds and (is_counter or found[name] == "date"):
                changed[name] = IGNORE
        if not (kinds := tuple(rule for rule in changed.items() if rule[0] not in declared)):
            return data
        from tightknit.files.survey import Survey

        inner = reader.reader._replace(rules=rules + Rules(kinds))
        X = given.X.files if isinstance(given.X, Survey) else given.X
        return super().read(reader._replace(reader=inner), given._replace(X=X))

    def task(self, rows: Rows, hooks: TaskHooks[Task]) -> Task:
        task: Any = super().task(rows, hooks)
        is_guessed = hasattr(task, "positive") and getattr(hooks.settings, "positive", None) is None
        return replace(task, positive=1) if is_guessed else task
