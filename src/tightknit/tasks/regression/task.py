"""The regression task: scaling the targets for training, and converting outputs to predictions."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.array_checks import is_finite
from tightknit.core.arrays import Floats
from tightknit.core.losses import Loss, SoftFloored, soft_floor, soft_floor_slope
from tightknit.core.missing_targets import known_values
from tightknit.core.own_losses import OwnLoss
from tightknit.evaluation.rivals import by_target
from tightknit.metrics.accumulator import Predictions
from tightknit.metrics.intervals import Metric
from tightknit.metrics.own_metric import OwnMetric
from tightknit.model.model import Model
from tightknit.model.own_metric_task import OwnMetricTask
from tightknit.runtime.caching import cached_property
from tightknit.runtime.stored_names import stored
from tightknit.tables.roles import ColumnName
from tightknit.tasks.regression.metrics import METRICS, RealAccumulator, middle_quantile
from tightknit.tasks.regression.own_metric import answers_of
from tightknit.tasks.regression.skewed_targets import (
    MOST_BENT,
    bent,
    best_bend,
    is_non_negative,
    knee_of,
    straightened,
    winsorised,
)
from tightknit.tasks.regression.uncertainty import Uncertainty

if TYPE_CHECKING:
    from tightknit.evaluation.given_predictions import GivenPredictions
    from tightknit.export.c.model import COutputs
    from tightknit.export.onnx.model import OnnxOutputs
    from tightknit.report.task_report import TaskReport


@stored(
    "regression",
    "names head flat centres scales floors bends exposure uncertainty soft_floors own_metric",
)
@dataclass(frozen=True)
class Regression(OwnMetricTask):
    """The regression task, with the fitted transforms of its targets.

    The network predicts (y - centre) / scale, so a fit does not depend on the units of y. For
    quantile regression, a y whose predictions stop at zero (see `floors`) is first transformed to
    log(1 + y / b), with b in `bends`. That transform is monotone, so it preserves quantiles.

    A mean cannot be transformed so. Under the squared loss, such a y may instead have a soft floor:
    its centre is then a knee, below which predictions fall exponentially towards zero.
    """

    name = "regression"
    metrics: ClassVar[dict[str, Metric]] = METRICS

    flat: bool  # predictions have no axis for the one target
    centres: Floats
    scales: Floats
    floors: tuple[bool, ...] = ()  # whether each target's predictions stop at zero
    bends: tuple[float, ...] = ()  # each target's b in log(1 + y / b), or 0 for no transform
    exposure: ColumnName | None = None
    uncertainty: Uncertainty | None = None  # what `return_std` needs
    soft_floors: tuple[bool, ...] = ()  # whether each target's predictions only approach zero
    own_metric: OwnMetric | None = None

    def scaled_to(self, values: Floats, has_floors: bool, may_soften: bool = False) -> Self:
        """Return a copy of the task, with its target transforms fitted to the targets `values`.

        They are each target's centre and scale, any log transform and, with `has_floors`, whether
        its predictions are clipped at zero. With `may_soften` too, that floor may be a soft one.
        """
        loss, is_linear = self.head.unscaled_loss, self.head.output == "identity"
        centres, scales = np.zeros(len(self.names)), np.ones(len(self.names))
        if (is_empty := np.isnan(values).all(axis=0)).any():  # as in a trial on some of the rows
            values = np.where(is_empty, 1.0, values)
        columns = list(map(known_values, values.T))
        floors = tuple(map(is_non_negative, columns)) if has_floors and is_linear else ()
        knees = tuple(map(knee_of, columns)) if floors and may_soften else (0.0,) * len(floors)
        floors = tuple(floor or knee > 0 for floor, knee in zip(floors, knees, strict=True))
        floors, bends = floors * any(floors), tuple[float, ...]()
        if loss.quantiles and floors:
            bends = tuple(best_bend(c) if f else 0.0 for c, f in zip(columns, floors, strict=True))
            values = bent(values, bends)
        task = replace(self, floors=floors, bends=bends, uncertainty=None, soft_floors=())
        if are_counts := loss.targets == "counts":
            scales = np.nanmean(values, axis=0)
        elif is_linear:  # Any other output function has its own range, which y is meant to be in.
            usual = values if loss.is_least_squares else winsorised(values)
            size = np.maximum(
                np.nanmax(np.abs(usual), axis=0), 1e-300
            )  # so that no square overflows
            shrunk = usual / size
            centres, scales = np.nanmean(shrunk, axis=0) * size, np.nanstd(shrunk, axis=0) * size
            if any(knees):
                task = replace(task, soft_floors=tuple(knee > 0 for knee in knees))
                centres = np.where(task.soft_floors, knees, centres)
            if loss.is_own:  # Powers of 2 lose no digit, and let tables share compiled kernels.
                scales = np.ldexp(0.5, np.frexp(np.where(scales > 0, scales, size))[1])
                centres = np.round(centres / scales) * scales * (np.abs(centres) > 4 * scales)
                return replace(task, centres=centres, scales=scales)
        # A constant target is predicted exactly, whatever the network says.
        is_varied = np.nanmax(values, axis=0) > np.nanmin(values, axis=0)
        scales = np.where(is_varied, scales, scales * are_counts)
        scales = scales if is_linear else np.where(scales > 0, scales, 1.0)
        return replace(task, centres=centres, scales=scales)

    @property
    def least(self) -> Floats:
        """Each target's lower bound on predictions: 0 if they are clipped there, or else -inf."""
        return np.where(self.floors or [False] * len(self.names), 0.0, -np.inf)

    @property
    def divisors(self) -> Floats:
        """The scale to divide each target by. A constant target has scale 0, and gets 1 here."""
        return np.where(self.scales > 0, self.scales, 1.0)

    @cached_property
    def floor_depths(self) -> Floats:
        """How far each soft floor lies below its target's centre, in scaled units, or else 0."""
        return np.where(self.soft_floors or False, self.centres / self.divisors, 0.0)

    @cached_property
    def outputs_per_target(self) -> int:
        return self.head.unscaled_loss.outputs_per_target

    @cached_property
    def quantile_ranks(self) -> NDArray[np.intp]:
        """The rank of each quantile level, in the order in which the user gave them."""
        return np.argsort(np.argsort(self.loss.quantiles or [0]))

    @cached_property
    def _scaling(self) -> tuple[Floats, Floats]:
        """The targets' scales and centres, each shaped (targets, 1) to broadcast on quantiles."""
        return self.scales[:, None], self.centres[:, None]

    # The targets

    @property
    def exposure_column(self) -> ColumnName | None:
        return self.exposure

    def encode(self, values: Floats, name: str = "y") -> Floats:
        scaled = np.clip((bent(values, self.bends) - self.centres) / self.divisors, -1e15, 1e15)
        return np.repeat(scaled, self.outputs_per_target, axis=1)

    def truth(self, encoded: NDArray[Any]) -> Floats:
        """Convert scaled targets back to their original units, with shape (rows, targets)."""
        values = encoded[:, :: self.outputs_per_target] * self.divisors + self.centres
        return straightened(values, self.bends)

    # The outputs

    @cached_property
    def loss(self) -> Loss:
        loss = self.head.unscaled_loss
        if self.soft_floors:
            return SoftFloored(tuple(self.floor_depths.tolist()))
        if isinstance(loss, OwnLoss) and not loss.output:
            return loss.standardised(self.centres, self.divisors)
        if loss.has_units and loss.setting in self.head.parameters:
            return type(loss)(tuple((loss.parameters[0] / self.divisors).tolist()))
        return loss

    @property
    def n_outputs(self) -> int:
        return len(self.names) * self.outputs_per_target

    @property
    def output_names(self) -> list[str]:
        if self.outputs_per_target == 1:
            return list(self.names)
        return [f"{name}_q{level:g}" for name in self.names for level in self.loss.quantiles]

    def outputs(self, scores: Floats) -> Floats:
        if self.soft_floors:
            return np.asarray(soft_floor(np, scores, self.floor_depths))
        return super().outputs(scores)

    def slopes(self, scores: Floats) -> Floats:
        """Return the factor by which a floor, hard or soft, damps a change in each raw output."""
        least = np.repeat((self.least - self.centres) / self.divisors, self.outputs_per_target)
        soft = soft_floor_slope(np, scores, self.floor_depths) if self.soft_floors else 1.0
        return np.asarray(soft * (self.outputs(scores) > least))

    def predict(self, scores: Floats, exposures: Floats | None = None) -> Floats:
        """Convert the network's raw outputs to predictions in the targets' original units.

        The shape is (rows, targets, quantiles). The last axis is dropped unless there are several
        quantiles. A single target's axis is dropped if y was 1-D or there are several quantiles.
        """
        values = self.outputs(scores).reshape(len(scores), len(self.names), self.outputs_per_target)
        if self.outputs_per_target > 1:
            # Sorting can only lower the quantile loss, and quantiles then never cross.
            values = np.sort(values, axis=2)[:, :, self.quantile_ranks]
        values = values * self._scaling[0] + self._scaling[1]
        if self.floors or self.bends:
            values = np.maximum(straightened(values, self.bends), self.least[:, None])
        if exposures is not None:
            values = values * exposures[:, None, None]
        return self.shaped(values)

    def shaped(self, values: Floats) -> Floats:
        """Return values of shape (rows, targets, quantiles) in the shape that `predict` gives."""
        if self.outputs_per_target == 1:
            return values[:, 0, 0] if self.flat else values[:, :, 0]
        return values[:, 0] if len(self.names) == 1 else values

    @property
    def explains_linearly(self) -> bool:
        is_bent = self.floors or self.soft_floors or self.bends or self.outputs_per_target > 1
        return self.head.output == "identity" and not is_bent and self.exposure is None

    def rescaled(self, scores: Floats, other: Self) -> Floats:
        ratios = np.repeat(other.divisors / self.divisors, self.outputs_per_target)
        shifts = np.repeat((other.centres - self.centres) / self.divisors, self.outputs_per_target)
        return scores + np.log(ratios) if self.head.output == "exp" else scores * ratios + shifts

    def jacobian(self, scores: Floats, of_scores: Floats) -> Floats:
        shape = len(scores), len(self.names), self.outputs_per_target
        values = self.outputs(scores).reshape(shape) * self.scales[:, None] + self.centres[:, None]
        slopes = self.scales[:, None] * self.slopes(scores).reshape(shape)
        if self.bends:
            bends = np.array(self.bends)[:, None]
            slopes *= np.where(bends, bends * np.exp(np.minimum(np.abs(values), MOST_BENT)), 1)
        jacobian = super().jacobian(scores, of_scores).reshape(*shape, -1) * slopes[..., None]
        order = np.argsort(values, axis=2)[:, :, self.quantile_ranks, None]
        return np.take_along_axis(jacobian, order, axis=2).reshape(*scores.shape, -1)

    # The metrics

    def predictions(self, scores: Floats, exposures: Floats | None = None) -> Predictions:
        shape = len(scores), len(self.names), self.outputs_per_target
        return Predictions(self.predict(scores, exposures).reshape(shape))

    def rival_predictions(self, rival: Any, X: Any) -> Predictions:
        levels = getattr(rival, "settings_", {}).get("quantiles") or ()
        values = by_target(rival, rival.predict(X), self.names, max(1, len(levels)))
        if tuple(levels) != self.loss.quantiles:
            values = values[:, :, [middle_quantile(levels)]]
        return Predictions(values.astype(np.float64))

    def given_predictions(self, given: "GivenPredictions") -> tuple[Predictions, str]:
        width = self.outputs_per_target
        if width > 1 and not given.has_any(self.output_names) and given.width == len(self.names):
            return Predictions(given.numbers(self.names)[:, :, None]), ""  # as if the medians
        return Predictions(given.numbers(self.output_names).reshape(len(given), -1, width)), ""

    def accumulator(self) -> RealAccumulator:
        usual = RealAccumulator(self.loss, len(self.names), self.divisors.max())
        return usual.including(self.own_metric, partial(answers_of, self))

    @property
    def metric_choices(self) -> list[str]:
        own = [self.own_metric.name] if self.own_metric else []
        return [*filter(None, [self.head.unscaled_loss.metric]), "rmse", "mae", "r2", *own]

    def selection_metric(self, chosen: str) -> str | None:
        is_squared, is_absolute = self.loss.is_least_squares, self.loss.name == "absolute"
        is_same = {"rmse": is_squared, "r2": is_squared, "mae": is_absolute}
        return None if is_same.get(chosen) else super().selection_metric(chosen)

    # The model around it

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"exposure": self.exposure}

    def check(self, model: Model) -> None:
        misfits = {len(self.floors), len(self.bends), len(self.soft_floors)} - {0, len(self.names)}
        if misfits or not self.centres.shape == self.scales.shape == (len(self.names),):
            raise ValueError("its targets' scales do not match its targets.")
        if not (is_finite(self.centres) and is_finite(self.scales)):
            raise ValueError("its targets' scale is not finite.")
        sizes, bars = [len(member.theta) for member in model.members], self.uncertainty
        if bars and not bars.is_sound(self.n_outputs, model.encoder.n_direct, sizes):
            raise ValueError("its error bars do not match its network.")

    def onnx_outputs(self) -> "OnnxOutputs":
        from tightknit.tasks.regression.onnx import add_outputs

        return partial(add_outputs, self)

    def c_outputs(self) -> "COutputs":
        from tightknit.tasks.regression.c import statements

        return lambda source: (self.output_names, statements(self, source))

    def report(self, model: Model) -> "TaskReport":
        from tightknit.tasks.regression.report import RealReport

        return RealReport(model, self)
