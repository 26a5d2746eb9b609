"""Every choice that training needs, with none left open."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tightknit.core.architecture import Architecture
from tightknit.core.losses import Loss
from tightknit.models.tasks import Regression, Task
from tightknit.tables.encoder import Encoder


@dataclass(frozen=True)
class Recipe:
    # The settings that users know. None means that a setting plays no part.
    preset: str
    hidden: tuple[int, ...]
    activation: str | tuple[str, ...]
    output: str
    bias: bool
    loss: str
    delta: float | None
    quantiles: tuple[float, ...] | None
    solver: str
    C: float | None
    epochs: int
    batch_size: int | None
    learning_rate: float | None
    schedule: str | None
    dropout: float
    weight_decay: float
    validation_fraction: float
    n_members: int
    precision: str

    # What a preset decides alone.
    knee: float = 3.0
    patience: float = 1.0  # the share of `epochs` with no new best that ends a run

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.precision)

    def make_loss(self, task: Task | None = None) -> Loss:
        loss = Loss.checked(self.loss, self.delta, self.quantiles)
        if self.delta is not None and isinstance(task, Regression):
            return task.in_own_units(loss)
        return loss

    def make_architecture(self, encoder: Encoder, task: Task) -> Architecture:
        widths = encoder.n_features, *self.hidden, task.n_outputs(self.make_loss())
        return Architecture.checked(widths, self.activation, self.output, self.bias)


SETTINGS = tuple(Recipe.__dataclass_fields__)[: tuple(Recipe.__dataclass_fields__).index("knee")]
