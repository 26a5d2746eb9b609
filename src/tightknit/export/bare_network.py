"""A network with nothing around it, in the form of a model, so that it can be exported."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.architecture import Architecture
from tightknit.encoding.block import Block, Sources
from tightknit.encoding.encoder import Encoder
from tightknit.model.model import Member, Model
from tightknit.model.recipe import Recipe
from tightknit.model.task import Classification, Regression, Task
from tightknit.tables.table import Schema
from tightknit.tables.targets import numbered_names


class Unscaled(Block):
    """The numbers as they are."""

    def sources(self, schema: Schema) -> Sources:
        return Sources(schema.numeric)


def bare_model(
    architecture: Architecture, theta: NDArray[Any], loss: str, classes: NDArray[Any] | None
) -> Model:
    """Several sigmoid outputs are labels."""
    n_inputs, n_outputs = architecture.widths[0], architecture.widths[-1]
    names = numbered_names(1 if architecture.output == "softmax" else n_outputs)
    task: Task = Regression(names, n_outputs == 1, np.zeros(n_outputs), np.ones(n_outputs))
    task = task if classes is None else Classification(names, classes)
    recipe = Recipe({"loss": loss, "output": architecture.output, "precision": theta.dtype.name})
    schema = Schema(kinds=("number",) * n_inputs, names=None)
    encoder = Encoder(schema, (Unscaled(),), 0, theta.dtype.name)
    members = (Member(architecture, theta),)
    return Model(recipe, encoder, task, members, np.zeros(n_outputs), np.empty((0, 5)), "", 0)
