"""Every choice that training needs, with none left open."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tightknit.core.architecture import Architecture
from tightknit.core.losses import Loss
from tightknit.core.own_losses import OwnLoss, make_loss
from tightknit.encoding.block import EncoderConfig
from tightknit.encoding.encoder import Encoder
from tightknit.model.settings import RECIPE_SETTINGS
from tightknit.model.task import Regression, Task
from tightknit.runtime.stored_names import stored

N_FOLDS = 5


@stored(
    "recipe",
    "settings style enriched curve_width category_width smoothing least_gain calibrated refit "
    "is_free scouting variants directions level_pace by_evidence piloted",
)
@dataclass(frozen=True)
class Recipe:
    """Each setting is also an attribute. None means that it plays no part."""

    settings: dict[str, Any]

    # What a preset decides alone.
    style: EncoderConfig = field(default_factory=EncoderConfig)
    enriched: bool = False  # a scale for each input, a mix for each unit, and steps to suit them
    curve_width: int = 2
    category_width: int = 8
    smoothing: float = 0.0  # of the labels, under a log loss
    least_gain: float = 0.0  # that a cycle must bring, for the next to run
    calibrated: bool = False
    refit: bool = False  # a lone member trains again, with its held-out rows
    is_free: bool = False  # the user gave no shape, so floors and a blend may be added
    scouting: float = 0.0  # the share that is held out at first, where none is to be in the end
    # For each member, how it departs from the settings. Each run of `N_FOLDS` has the same folds.
    variants: tuple[dict[str, Any], ...] = ()
    directions: dict[int, int] = field(default_factory=dict)  # `monotone`, by columns' positions
    level_pace: float = 1.0  # scales the embeddings' learning rate, but not their decay
    by_evidence: bool = False  # which sets the penalties and the members' shares
    piloted: bool = False  # the first weights follow a Gaussian process's length scales

    def __post_init__(self) -> None:
        vars(self).update({name: self.settings.get(name) for name in RECIPE_SETTINGS})

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def changed(self, **choices: Any) -> "Recipe":
        """With other settings, or other choices of the preset's."""
        settings = {name: choices.pop(name, self.settings.get(name)) for name in RECIPE_SETTINGS}
        return replace(self, settings=settings, **choices)

    def of_member(self, number: int) -> "Recipe":
        return self.changed(**self.variants[number]) if self.variants else self

    @property
    def held_out_share(self) -> float:
        return float(self.validation_fraction or self.scouting)

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the weights, and of predictions."""
        return np.dtype("float32" if self.precision == "bfloat16" else self.precision)

    def make_loss(self, task: Task | None = None) -> Loss:
        """With a task, its parameter is in the units of the network's targets."""
        loss = make_loss(self.loss, self.settings)
        is_given = self.settings.get(loss.setting or "") is not None
        if isinstance(loss, OwnLoss) and isinstance(task, Regression) and not loss.output:
            return loss.standardised(task.centres, task.divisors)
        if loss.has_units and is_given and isinstance(task, Regression):
            return type(loss)(tuple((loss.parameters[0] / task.divisors).tolist()))
        return type(loss)((self.smoothing,)) if self.smoothing else loss

    def make_architecture(self, encoder: Encoder, task: Task) -> Architecture:
        embeddings = encoder.embeddings(self.curve_width, self.category_width)
        widths = encoder.n_direct + embeddings.width, *self.hidden, task.n_outputs(self.make_loss())
        plain = Architecture.checked(widths, self.activation, self.output, self.bias)
        scaled = self.enriched and not encoder.is_sparse
        return replace(plain, embeddings=embeddings, scaled=scaled, mixed=self.enriched)
