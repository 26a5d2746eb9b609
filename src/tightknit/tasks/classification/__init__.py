"""Classification: two or more classes, or several labels a row."""

from tightknit.tasks.classification.settings import ClassifierSettings, with_classes_as_keys
from tightknit.tasks.entry import TaskEntry

ENTRY = TaskEntry(
    "classification",
    ClassifierSettings,
    task=f"{__name__}.task:Classification",
    predictor=f"{__name__}.predictor:ClassPredictor",
    estimator=f"{__name__}.estimator:Classifier",
    from_flags=with_classes_as_keys,
)
