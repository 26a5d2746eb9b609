"""Regression: one or several real targets, or their quantiles."""

from tightknit.tasks.entry import TaskEntry
from tightknit.tasks.regression.settings import RegressorSettings, implies_regression

ENTRY = TaskEntry(
    "regression",
    RegressorSettings,
    task=f"{__name__}.task:Regression",
    predictor=f"{__name__}.predictor:RealPredictor",
    estimator=f"{__name__}.estimator:Regressor",
    is_implied_by=implies_regression,
)
