"""What follows the training of an autoencoder's members: components, score and threshold."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.model.members import Member
from tightknit.model.model import Model
from tightknit.tasks.autoencoding.features import Cells
from tightknit.tasks.autoencoding.members import CorruptedRun
from tightknit.tasks.autoencoding.networks import Networks
from tightknit.tasks.autoencoding.task import Autoencoding, task_of
from tightknit.training.fit import Fit

FLAGGED_UNDER_AUTO, FALSE_ALARMS = 0.05, 0.01  # shares of the held-out rows

_MOST_ROWS = 4000  # that set the scales
_ENCODING_LAYERS = 3
_LEAST_SPREAD = 0.1  # of a signal, in case most rows are alike


def finish_model(cells: Cells, fit: Fit) -> None:
    runs, hardware = cast(list[CorruptedRun], fit.runs), fit.job.options.hardware
    duties = tuple(run.duty for run in runs)
    whitenings = tuple(run.whitening for run in runs if run.duty == "noise detector")
    task = replace(task_of(fit.model), duties=duties, whitenings=whitenings)
    members, [place] = list(fit.model.members), task.members_with("bottleneck")
    members[place] = _encoding_half(members[place])
    model = replace(fit.model, task=task, members=tuple(members))

    folds, networks = fit.encoded.folds[[run.number for run in runs]], Networks(model, hardware)
    sample = cells.take(
        np.random.default_rng(0).permutation(np.flatnonzero(~folds[0]))[:_MOST_ROWS]
    )
    members[place] = _on_principal_axes(members[place], networks.components(sample))
    task = _with_signal_weights(task, networks.signals(sample))
    pieces = ((cells.take(folds[i]), [i]) for i in task.members_with("imputer"))
    model = replace(
        model, task=task, members=tuple(members), held_out_scores=networks.fill_scores(pieces)
    )
    fit.model = replace(
        model, task=replace(task, threshold=_threshold(model, fit, cells, folds[0]))
    )


def _encoding_half(member: Member) -> Member:
    """Return the bottleneck's network up to its narrowest layer."""
    whole = member.architecture
    widths, activations = (
        whole.widths[: _ENCODING_LAYERS + 1],
        whole.activations[: _ENCODING_LAYERS - 1],
    )
    half = replace(whole, widths=widths, activations=activations)
    theta, views = np.empty(half.n_parameters, member.theta.dtype), whole.views(member.theta)
    for key, view in half.views(theta).items():
        view[:] = views[key]
    return Member(half, theta)


def _on_principal_axes(member: Member, components: Any) -> Member:
    """Return the member with its outputs centred and uncorrelated, from the most varied down."""
    centre = components.mean(axis=0, dtype=np.float64)
    offsets = components - centre
    variances, axes = np.linalg.eigh(offsets.T @ offsets / len(offsets))
    axes = axes[:, ::-1] / np.sqrt(max(variances.mean(), 1e-12))
    axes *= np.where(np.sum((offsets @ axes) ** 3, axis=0) < 0, -1, 1)
    views, last = member.architecture.views(theta := member.theta.copy()), _ENCODING_LAYERS - 1
    views["weights", last][:] = views["weights", last] @ axes
    views["bias", last][:] = (views["bias", last] - centre) @ axes
    return replace(member, theta=theta)


def _with_signal_weights(task: Autoencoding, signals: Floats) -> Autoencoding:
    """Return the task with the signals on one scale, on which a typical row's oddness is 0.

    Noise and distance suit numbers, and the surprise of single cells suits categories.
    """
    labels = task.features.share_of_labels
    shares = np.array([1.0, 0.5, 0.5, 0.15 + 3 * labels])
    low, high = np.quantile(signals, [0.1, 0.75], axis=0)  # Anomalies cannot widen this range.
    weights = shares / shares.sum() / (high - low + _LEAST_SPREAD)
    return replace(task, signal_weights=weights, usual_oddness=float(np.median(signals @ weights)))


def _threshold(model: Model, fit: Fit, cells: Cells, is_held_out: Any) -> float:
    """Return the oddness above which a row is an outlier.

    A given share of anomalies is a fact about the training rows, so that share of them is flagged,
    as in scikit-learn. Otherwise the held-out rows set it, as in split conformal prediction.
    """
    networks, contamination = (
        Networks(model, fit.job.options.hardware),
        task_of(model).contamination,
    )
    if isinstance(contamination, float) and contamination > 0:
        oddness = networks.over(fit.plan.rows.table, networks.oddness)
        return float(np.quantile(oddness, 1 - contamination))
    oddness = np.sort(networks.oddness(cells.take(is_held_out)))
    share = FLAGGED_UNDER_AUTO if contamination == "auto" else FALSE_ALARMS
    return float(oddness[min(int((len(oddness) + 1) * (1 - share) - 1e-9), len(oddness) - 1)])
