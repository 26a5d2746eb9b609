"""Forecasting: the next values of many series, from one model of them all."""

from tightknit.tasks.entry import TaskEntry
from tightknit.tasks.forecasting.settings import ForecasterSettings

ENTRY = TaskEntry(
    "forecasting",
    ForecasterSettings,
    task=f"{__name__}.task:Forecasting",
    predictor=f"{__name__}.predictor:SeriesPredictor",
    estimator=f"{__name__}.estimator:Forecaster",
    is_implied_by=lambda flags: not flags.keys().isdisjoint(("horizon", "series_column", "known")),
    takes_history=True,
)
