"""The autoencoding task: all that a fitted autoencoder keeps besides its networks' weights."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, cast

import numpy as np

from tightknit.metrics.intervals import Metric
from tightknit.model.model import Model
from tightknit.model.task import Task
from tightknit.runtime.diagnostics import InputError
from tightknit.runtime.stored_names import stored
from tightknit.tasks.autoencoding.blend import SignalBlend
from tightknit.tasks.autoencoding.features import Features
from tightknit.tasks.autoencoding.metrics import METRICS
from tightknit.tasks.autoencoding.whitening import Whitening

# What a member is trained to do. An imputer predicts hidden cells. A cell detector tells which
# cells were swapped in from other rows. A noise detector tells how much noise a row was given. The
# bottleneck reconstructs a row through `n_components` units.
Duty = Literal["imputer", "cell detector", "noise detector", "bottleneck"]

N_NOISE_LEVELS = 7


@stored(
    "autoencoding",
    "names head features n_components contamination duties whitenings blend threshold",
)
@dataclass(frozen=True)
class Autoencoding(Task):
    """The task of modelling a table that has no target."""

    name = "autoencoder"
    target_type = "none"
    metrics: ClassVar[dict[str, Metric]] = METRICS

    features: Features
    n_components: int
    contamination: str | float
    duties: tuple[Duty, ...]  # one for each member
    whitenings: tuple[Whitening, ...] = ()  # one for each noise detector
    blend: SignalBlend = field(default_factory=SignalBlend)
    threshold: float = 0.0  # A row that is odder than this is an outlier.

    @property
    def n_outputs(self) -> int:
        return 1

    def members_with(self, duty: Duty) -> list[int]:
        return [i for i, each in enumerate(self.duties) if each == duty]

    def widths(self, duty: Duty) -> tuple[int, int]:
        """Return how many inputs and outputs a stored member with this duty has."""
        features, n_inputs = self.features, len(self.features.input_columns)
        return {
            "imputer": (n_inputs, len(features.output_columns)),
            "cell detector": (
                len(features.input_columns[features.judged_inputs]),
                features.n_columns,
            ),
            "noise detector": (len(features.least_variances), N_NOISE_LEVELS),
            "bottleneck": (n_inputs, self.n_components),
        }[duty]

    @property
    def settings(self) -> dict[str, object]:
        return {"n_components": self.n_components, "contamination": self.contamination}

    def overview(self) -> dict[str, str]:
        facts = {"task": self.name, "targets": "none", "components": str(self.n_components)}
        return facts | {"outliers": f"rows that score below {-self.threshold:.4g}"}

    def check_members(self, model: Model) -> None:
        for member, duty in zip(model.members, self.duties, strict=True):
            n_inputs, n_outputs = self.widths(duty)
            member.check_plain(n_outputs, model.recipe.dtype)
            if member.architecture.widths[0] != n_inputs:
                raise ValueError("a member's inputs do not match its columns.")

    def check(self, model: Model) -> None:
        if self.features.schema != model.encoder.schema or not self.features.is_sound():
            raise ValueError("its variables do not match its columns.")
        width = len(self.features.least_variances)
        if not (
            len(set(self.duties)) == 4
            and len(self.whitenings) == len(self.members_with("noise detector"))
            and all(whitening.is_sound(width) for whitening in self.whitenings)
            and self.blend.is_sound()
            and np.isfinite(self.threshold)
        ):
            raise ValueError("its anomaly score does not match its members.")

    def refuse_export(self, form: str) -> InputError:
        return InputError(
            f"An autoencoder cannot be exported to {form}. Its score comes from several networks "
            "that feed each other, and an exported model is one ensemble."
        )


def task_of(model: Model) -> Autoencoding:
    return cast(Autoencoding, model.task)
