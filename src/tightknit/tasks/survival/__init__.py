"""Survival analysis: the time until an event, which for some rows has not happened yet."""

from tightknit.model.settings import Settings
from tightknit.tasks.entry import TaskEntry

ENTRY = TaskEntry(
    "survival",
    Settings,
    task=f"{__name__}.task:Survival",
    predictor=f"{__name__}.predictor:SurvivalPredictor",
    estimator=f"{__name__}.estimator:SurvivalRegressor",
    is_implied_by=lambda flags: "event" in flags,
    target_flags=("event",),
)
