"""Conversion of a drop-in MLP's network into a `Model`, for export to ONNX or C."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.architecture import Architecture
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import Unscaled
from tightknit.model.members import Member
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.model.task import Head, Task
from tightknit.tables.table import Schema
from tightknit.tables.targets import numbered_names
from tightknit.tasks.classification.task import Classification
from tightknit.tasks.regression.task import Regression


def as_model(architecture: Architecture, theta: NDArray[Any], loss: str, classes: Any) -> Model:
    """Wrap one network's parameters as a `Model` that takes its inputs unscaled.

    `classes` is None for regression. Several sigmoid outputs mean multilabel classification.
    """
    n_inputs, n_outputs = architecture.widths[0], architecture.widths[-1]
    head = Head(loss, architecture.output)
    names = numbered_names(1 if head.output == "softmax" else n_outputs)
    task: Task = Regression(names, head, n_outputs == 1, np.zeros(n_outputs), np.ones(n_outputs))
    task = task if classes is None else Classification(names, head, classes)
    encoder = Encoder(Schema(("number",) * n_inputs), (Unscaled(),), 0, theta.dtype.name)
    members = (Member(architecture, theta),)
    return Model(Recipe(precision=theta.dtype.name), encoder, task, members, np.zeros(n_outputs))
