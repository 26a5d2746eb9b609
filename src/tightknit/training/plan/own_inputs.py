"""The parts of a plan for a task that makes its members' inputs itself, such as a forecaster.

The model's encoder then only reads and describes the table's columns.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tightknit.core.data import DataSet
from tightknit.encoding.block import EncoderConfig
from tightknit.encoding.encoder import Encoder
from tightknit.model.summary import Summary
from tightknit.tables.table import Table
from tightknit.training.fit import Encoded, Fit, FitPlan
from tightknit.training.shared.baseline import Baseline
from tightknit.training.shared.training_set import TrainingSet


def column_encoder(table: Table) -> Encoder:
    return Encoder.fit(table, EncoderConfig(max_one_hot=16, embed_categories=True))


def without_rows(encoder: Encoder, plan: FitPlan, folds: Any) -> Encoded:
    """Return the encoder with a training set that holds none of the table's rows."""
    data, loss = DataSet(np.zeros((1, 1), np.float32), np.zeros((1, 1), np.float32)), plan.task.loss
    baseline = Baseline(1, "identity", loss, data)
    training = TrainingSet(plan.task, loss, "identity", data, baseline, None, plan.job.options)
    return Encoded(encoder, training, folds)


def summarise_columns(fit: Fit) -> None:
    fit.model = replace(fit.model, summary=Summary.fit(fit.plan.rows.table, fit.model.encoder))
