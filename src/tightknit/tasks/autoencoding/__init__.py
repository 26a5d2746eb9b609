"""Autoencoding: odd rows, filled gaps and a few numbers for each row, with no target."""

from tightknit.tasks.autoencoding.settings import AutoencoderSettings
from tightknit.tasks.entry import TaskEntry

ENTRY = TaskEntry(
    "autoencoder",
    AutoencoderSettings,
    task=f"{__name__}.task:Autoencoding",
    predictor=f"{__name__}.predictor:TablePredictor",
    estimator=f"{__name__}.estimator:Autoencoder",
    is_implied_by=lambda flags: "contamination" in flags,
)
