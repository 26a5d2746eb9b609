"""The best constant prediction, which initialises the output biases and is a baseline to beat."""

import numpy as np

from tightknit.backends.reference.network import ArrayNetwork
from tightknit.core.architecture import Architecture
from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet
from tightknit.core.losses import Loss
from tightknit.core.missing_targets import filled
from tightknit.runtime.diagnostics import advice, option, warn
from tightknit.tables.disclosure import with_stand_ins

_MOST_CELLS = 200_000
_LEAST_EVENTS = 5
_RARE = 0.15  # of the rows
_LEAST_ROWS = 10


class Baseline:
    """The best constant prediction on a data set.

    `scores` holds the constant raw outputs that minimise the loss, and `loss` is their mean loss.
    """

    def __init__(self, n_outputs: int, output: str, loss: Loss, data: DataSet) -> None:
        loss = type(loss)() if loss.is_log_loss else loss  # with no label smoothing
        # A last layer alone is enough to turn scores into losses.
        self.head = ArrayNetwork(Architecture((1, n_outputs), (), output), loss, np.dtype(float))
        stride = 1 + len(data) * n_outputs // _MOST_CELLS
        targets, weights = _sample(data, stride)
        if stride > 1 and np.isnan(targets).any():  # Gaps may recur with the stride's period.
            targets, weights = _sample(data.sample(len(targets), np.random.default_rng(0)), 1)
        if output == "softmax":
            self.scores = _log_shares(data, n_outputs)
        else:  # The best constant of such a loss is a quantile, and so one row's target.
            is_quantile = loss.piecewise_linear and loss.targets == "real"
            self.scores = self._bisect(with_stand_ins(targets) if is_quantile else targets, weights)
        self.loss = float(np.average(self._row_losses(self.scores, targets), weights=weights))

    def warn_unless_beaten(self, scores: Floats, data: DataSet, is_held_out: bool) -> None:
        """Warn unless these scores have a clearly lower loss on `data` than the constant's.

        There is no warning if the constant is already perfect, or if, under a log loss, there are
        enough rows but too few of the minority classes to judge by.
        """
        stride = 1 + scores.size // (10 * _MOST_CELLS)
        targets, weights = _sample(data, stride)
        gain, error, room = self._gain(scores[::stride], targets, weights)
        if room <= 1e-9 or gain >= min(0.2 * room, 2.5 * error + 1e-4 * room):
            return  # The gain is large, or too steady to be chance.
        n_events = self._n_events(targets)
        if is_held_out and len(targets) < _LEAST_ROWS:
            warn(
                f"With {len(targets)} held-out rows, the model could not be shown to beat a "
                "constant prediction, and may be one. To fit so few rows exactly, give "
                f"{advice('validation_fraction', 0)}."
            )
        elif self.head.loss.is_log_loss and n_events < _LEAST_EVENTS:
            return  # With so few events, one confident error could hide any gain.
        elif gain > 1.5 * error or n_events < _RARE * len(targets):
            warn(
                "The model could not be shown to beat a constant prediction: on the "
                f"{'held-out' if is_held_out else 'training'} rows, the difference is within "
                "chance. Any signal is weak, or the events are too few."
            )
        else:
            warn(
                "The model is no better than a constant prediction. The columns may say nothing "
                f"about the target, the rows may be too few, or {option('learning_rate')} and "
                f"{option('epochs')} may not suit the table."
            )

    def _gain(self, scores: Floats, targets: Floats, weights: Floats) -> tuple[float, float, float]:
        """Return how much lower the mean loss of `scores` is than that of the constant.

        Also return the standard error of that gain, and the gain that perfect predictions give.
        """
        constant = self._row_losses(self.scores, targets)
        gains = constant - self._row_losses(scores, targets)
        shares = weights / weights.sum()
        gain = np.sum(shares * gains)
        error = np.sqrt(np.sum(np.square(shares * (gains - gain))))
        return gain, error, np.sum(shares * (constant - self.head.loss.least_by_row(targets)))

    def _n_events(self, targets: Floats) -> float:
        """Return the approximate number of rare events among the targets.

        Under a log loss, these are the rows of the minority classes. Otherwise they are the rows
        whose target is above its minimum, such as non-zero counts.
        """
        if not self.head.loss.is_log_loss:
            return float(np.sum((targets > np.fmin.reduce(targets)).any(axis=1)))
        scores = np.broadcast_to(self.scores, (len(targets), len(self.scores)))
        return float(np.abs(self.head.losses(scores, targets)[1]).sum() / 2)

    def _row_losses(self, scores: Floats, targets: Floats) -> Floats:
        scores = np.broadcast_to(scores, (len(targets), scores.shape[-1]))
        return np.asarray(self.head.losses(scores, targets)[0].sum(axis=1))

    def _bisect(self, targets: Floats, weights: Floats) -> Floats:
        """Return the constant scores with the least loss, by bisection on its derivative."""
        scores = np.zeros(targets.shape[1])
        if self.head.loss.targets != "real" and len(scores) == 1:  # Labels and counts repeat.
            distinct, places = np.unique(targets[:, 0], return_inverse=True)
            targets, weights = distinct[:, None], np.bincount(places, weights).astype(float)
        first = filled(targets)[0]
        for step in 0.5 ** np.arange(-2, 10):
            derivatives = self.head.losses(np.broadcast_to(scores, targets.shape), targets)[1]
            slopes = np.einsum("i,ij", weights, derivatives)
            # A user's loss may have no value there.
            scores -= step * np.sign(np.where(np.isnan(slopes), scores - first, slopes))
        return scores


def _sample(data: DataSet, stride: int) -> tuple[Floats, Floats]:
    return data.targets[::stride].astype(np.float64), data.row_weights[::stride]


def _log_shares(data: DataSet, n_outputs: int) -> Floats:
    if data.targets.shape[1] == 1 and n_outputs > 1:
        totals = np.bincount(data.targets[:, 0].astype(np.intp), data.weights, n_outputs)
    else:
        totals = np.average(filled(data.targets), axis=0, weights=data.weights) * len(data)
    logs = np.log(np.maximum(totals, 0.5))
    return np.asarray(logs - logs.mean())
