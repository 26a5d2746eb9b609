"""Every choice that training needs, with none left open."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tightknit.core.architecture import Architecture
from tightknit.core.embeddings import Embeddings
from tightknit.core.losses import Loss, make_loss
from tightknit.models.tasks import Regression, Task
from tightknit.tables.encoder import Encoder, Style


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
    style: Style = field(default_factory=Style)
    enriched: bool = False  # a scale for each input, a mix for each unit, and steps to suit them
    curve_width: int = 2
    smoothing: float = 0.0  # of the labels, under a log loss
    calibrated: bool = False
    refit: bool = False  # a lone member trains again, with its held-out rows

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the weights, and of predictions."""
        return np.dtype("float32" if self.precision == "bfloat16" else self.precision)

    def make_loss(self, task: Task | None = None) -> Loss:
        loss = make_loss(self.loss, vars(self))
        if self.delta is not None and isinstance(task, Regression):
            return task.in_own_units(loss)
        return replace(loss, parameters=(self.smoothing,)) if self.smoothing else loss

    def make_architecture(self, encoder: Encoder, task: Task) -> Architecture:
        embeddings = Embeddings(
            n_curves=len(encoder.knots),
            curve_width=self.curve_width,
            n_knots=encoder.n_knots,
            n_categories=len(encoder.embedded),
            n_levels=encoder.n_levels,
        )
        widths = encoder.n_direct + embeddings.width, *self.hidden, task.n_outputs(self.make_loss())
        plain = Architecture.checked(widths, self.activation, self.output, self.bias)
        scaled = self.enriched and not encoder.is_sparse
        return replace(plain, embeddings=embeddings, scaled=scaled, mixed=self.enriched)


_FIELDS = tuple(Recipe.__dataclass_fields__)
SETTINGS = _FIELDS[: _FIELDS.index("style")]
