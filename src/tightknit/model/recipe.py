"""The resolved settings of a fit: the user's, and the preset's choices for the rest."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tightknit.core.architecture import Architecture
from tightknit.encoding.block import EncoderConfig
from tightknit.encoding.encoder import Encoder
from tightknit.model.settings import Settings, model_setting_names
from tightknit.model.task import Task
from tightknit.runtime.stored_names import stored

N_FOLDS = 5


@stored("input_rates", "scales scale_decay curves")
@dataclass(frozen=True)
class InputRates:
    """How the parts that read the inputs learn. Each rate multiplies the recipe's learning rate.

    The first layer's weights decay, so a decay of the input scales too acts as a group lasso: it
    switches off the inputs that do not earn their place.
    """

    scales: float = 50
    scale_decay: float = 0.0  # in the units of `weight_decay`
    curves: float = 6


@stored(
    "variant",
    "hidden activation learning_rate dropout weight_decay embedding_rate gp_init target "
    "input_rates",
)
@dataclass(frozen=True)
class Variant:
    """One member's overrides of the ensemble's hyperparameters. None means no override."""

    hidden: tuple[int, ...] | None = None
    activation: str | tuple[str, ...] | None = None
    learning_rate: float | None = None
    dropout: float | None = None
    weight_decay: float | None = None
    embedding_rate: float | None = None
    gp_init: bool | None = None
    target: int | None = None
    input_rates: InputRates | None = None

    @property
    def changes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def without(self, names: Container[str]) -> "Variant":
        return Variant(**{k: value for k, value in self.changes.items() if k not in names})


@stored(
    "recipe",
    "preset hidden activation bias solver C epochs batch_size learning_rate schedule dropout "
    "weight_decay validation_fraction n_members metric monotone time_column text_model precision "
    "encoder curve_width category_width enriched auto_architecture holdout_fraction refit "
    "label_smoothing min_gain embedding_rate by_evidence gp_init target variants "
    "input_rates finishes settled_share",
)
@dataclass(frozen=True)
class Recipe:
    """Every hyperparameter of a fit, but for those that belong to the task."""

    # Those that users can set. None means that a setting plays no part.
    preset: str = "plain"
    hidden: tuple[int, ...] = ()
    activation: str | tuple[str, ...] = "relu"
    bias: bool = True
    solver: str = "adamw"
    C: float | None = None
    epochs: int = 1
    batch_size: int | None = None
    learning_rate: float | None = None
    schedule: str | None = None
    dropout: float = 0.0
    weight_decay: float = 0.0
    validation_fraction: float = 0.0
    n_members: int = 1
    metric: str | None = None
    monotone: Mapping[Any, int] | None = None
    time_column: str | int | None = None
    text_model: str | None = None
    precision: str = "float32"

    # Those that only a preset sets.
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    curve_width: int = 2  # the width of each number's piecewise-linear embedding
    category_width: int = 8  # the length of a category's embedding
    enriched: bool = False  # learn input scales, and each unit's mix of activation and identity
    auto_architecture: bool = False  # no shape was given: allows a floor at 0 and a linear blend
    holdout_fraction: float = 0.0  # held out while members train, even if they are then refitted
    refit: bool = False  # members are retrained on all the rows, up to their best epochs
    label_smoothing: float = 0.0
    min_gain: float = 0.0  # see `EarlyStopping`
    embedding_rate: float = 1.0  # scales the embeddings' learning rate, but not their decay
    by_evidence: bool = False  # the marginal likelihood sets the penalties and the members' weights
    gp_init: bool = False  # the first weights follow a Gaussian process's length scales
    target: int | None = None  # the one target that a member predicts, if not all of them
    variants: tuple[Variant, ...] = ()  # one for each member, or none
    input_rates: InputRates = InputRates()  # It is frozen.
    finishes: bool = False  # once they are scored, members train briefly on all the rows
    settled_share: float = 0.02  # of the learning rate, for `partial_fit` after a whole fit

    @property
    def settings(self) -> dict[str, Any]:
        """The recipe's entries in `settings_`."""
        return {k: getattr(self, k) for k in model_setting_names(Settings) if hasattr(self, k)}

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the weights."""
        return np.dtype("float32" if self.precision == "bfloat16" else self.precision)

    @property
    def is_calibrated(self) -> bool:
        return self.preset != "plain" and not self.by_evidence

    def for_member(self, number: int) -> "Recipe":
        return replace(self, **self.variants[number].changes) if self.variants else self

    def keeping(self, numbers: list[int]) -> "Recipe":
        """Return the recipe for an ensemble of only the members at the indices `numbers`."""
        variants = tuple(self.variants[number] for number in numbers if self.variants)
        return replace(self, n_members=len(numbers), variants=variants)

    def architecture(self, encoder: Encoder, task: Task) -> Architecture:
        """Return the network architecture for this encoder and task. Raise if it is too large."""
        embeddings = encoder.embeddings(self.curve_width, self.category_width)
        n_outputs = task.n_outputs if self.target is None else 1
        widths = encoder.n_direct + embeddings.width, *self.hidden, n_outputs
        plain = Architecture.checked(widths, self.activation, task.head.output, self.bias)
        scaled = self.enriched and not encoder.is_sparse
        return replace(plain, embeddings=embeddings, scaled=scaled, mixed=self.enriched)
