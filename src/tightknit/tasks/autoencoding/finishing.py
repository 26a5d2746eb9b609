"""What follows the training of an autoencoder's members: components, score and threshold."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.model.members import Member
from tightknit.model.prediction_summary import PredictionSummary
from tightknit.model.principal_axes import PrincipalAxes
from tightknit.tables.table import Table
from tightknit.tasks.autoencoding.blend import SignalBlend
from tightknit.tasks.autoencoding.features import Cells
from tightknit.tasks.autoencoding.members import CorruptedRun
from tightknit.tasks.autoencoding.networks import Networks
from tightknit.tasks.autoencoding.presets import signal_weights
from tightknit.tasks.autoencoding.task import Autoencoding, task_of
from tightknit.training.fit import Fit

FLAGGED_UNDER_AUTO, FALSE_ALARMS = 0.05, 0.01  # shares of the held-out rows

_MOST_ROWS = 4000  # that set the scales
_ENCODING_LAYERS = 3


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
    weights = signal_weights(task.contamination, task.features.share_of_labels)
    task = replace(task, blend=SignalBlend.fit(networks.signals(sample), weights))
    pieces = ((cells.take(folds[i]), [i]) for i in task.members_with("imputer"))
    model = replace(
        model, task=task, members=tuple(members), held_out_scores=networks.fill_scores(pieces)
    )
    networks = Networks(model, hardware)
    trained, held_out = networks.oddness(sample), networks.oddness(cells.take(folds[0]))
    summary = PredictionSummary.fit(["score"], [-trained[:, None], -held_out[:, None]])
    task = replace(task, threshold=_threshold(task, networks, fit.plan.rows.table, held_out))
    fit.model = replace(model, task=task, prediction_summary=summary)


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
    projection = PrincipalAxes.fit(components, components.shape[1])
    size = np.sqrt(max(components.var(axis=0).mean(), 1e-12))
    centre, axes = projection.centre, projection.axes / size
    views, last = member.architecture.views(theta := member.theta.copy()), _ENCODING_LAYERS - 1
    views["weights", last][:] = views["weights", last] @ axes
    views["bias", last][:] = (views["bias", last] - centre) @ axes
    return replace(member, theta=theta)


def _threshold(task: Autoencoding, networks: Networks, table: Table, held_out: Floats) -> float:
    """Return the oddness above which a row is an outlier.

    A given share of anomalies is a fact about the training rows, so that share of them is flagged,
    as in scikit-learn. Otherwise the held-out rows set it, as in split conformal prediction.
    """
    contamination = task.contamination
    if isinstance(contamination, float) and contamination > 0:
        oddness = networks.over(table, networks.oddness)
        return float(np.quantile(oddness, 1 - contamination))
    oddness = np.sort(held_out)
    share = FLAGGED_UNDER_AUTO if contamination == "auto" else FALSE_ALARMS
    return float(oddness[min(int((len(oddness) + 1) * (1 - share) - 1e-9), len(oddness) - 1)])
