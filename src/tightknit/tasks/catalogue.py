"""The list of tasks. CONTRIBUTING.md gives the steps to add one."""

from tightknit.runtime.settings import Setting, settings_of
from tightknit.tasks import autoencoding, classification, forecasting, regression, survival
from tightknit.tasks.entry import TaskEntry

# Where the task is guessed from the targets, the first entry that takes their type is chosen.
TASKS = [
    classification.ENTRY,
    regression.ENTRY,
    forecasting.ENTRY,
    survival.ENTRY,
    autoencoding.ENTRY,
]


def all_settings() -> dict[str, Setting]:
    """Return the settings of every task, by name. Of those that share a name, the first counts."""
    found: dict[str, Setting] = {}
    for entry in TASKS:
        found |= {k: row for k, row in settings_of(entry.settings).items() if k not in found}
    return found


def import_tasks() -> dict[type, TaskEntry]:
    """Import every `Task` class, and return a dict from each to its catalogue entry.

    The import registers the classes, which is needed before a model file can be read.
    """
    return {entry.task_type: entry for entry in TASKS}
