"""Estimating the noise variance and the other quantities that `return_std` needs."""

from dataclasses import replace
from typing import cast

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.core.missing_targets import known_means
from tightknit.evaluation.evaluation import Evaluation
from tightknit.tasks.regression.task import Regression
from tightknit.tasks.regression.uncertainty import Neighbourhood, Noise, Uncertainty
from tightknit.training.fit import Fit


def fit_error_bars(fit: Fit) -> None:
    """Give the model the noise variances and the clusters of rows that `return_std` needs.

    The noise comes from the marginal likelihood, or else from the residuals of the held-out rows,
    or of the training rows if none were held out. A quantile model gets nothing.
    """
    model, task, data = fit.model, cast(Regression, fit.model.task), fit.training.data
    if task.loss.quantiles or model.importances is None:
        return
    sources = model.encoder.sources[: model.encoder.n_direct]
    importances = model.importances[sources] / np.bincount(sources)[sources]
    clusters = Neighbourhood.fit(data.features, importances)
    spreads = np.sqrt(known_means(np.square(data.targets - known_means(data.targets))))
    if model.recipe.by_evidence:
        draws = tuple(run.state["draws"] for run in fit.runs)
        uncertainty = Uncertainty(_estimated_noises(fit), spreads, clusters, draws)
    else:
        uncertainty = Uncertainty(_held_out_noises(task, fit.judged), spreads, clusters)
    fit.model = replace(model, task=replace(task, uncertainty=uncertainty))


def _estimated_noises(fit: Fit) -> tuple[Noise, ...]:
    variances, exposures = np.zeros(fit.model.n_outputs), fit.judged.exposures
    for member, run in zip(fit.model.members, fit.runs, strict=True):
        variances[member.target] += member.share * run.state["noise"]  # None indexes them all
    variances *= 1.0 if exposures is None else exposures.mean()
    return tuple(Noise(np.zeros(1), np.array([variance])) for variance in variances)


def _held_out_noises(task: Regression, held_out: Evaluation) -> tuple[Noise, ...]:
    """Return each target's noise variance, per unit of any exposure, from held-out residuals.

    `held_out` may come from temporal validation, whose model scales the targets differently.
    """
    theirs = held_out.model.task

    def in_our_units(values: Floats) -> Floats:
        return np.asarray((values.reshape(len(values), -1) - task.centres) / task.divisors)

    predicted = in_our_units(theirs.predict(held_out.scores))
    truth = in_our_units(theirs.truth(held_out.data.targets))
    sizes = 1.0 if held_out.exposures is None else held_out.exposures
    pairs = zip(predicted.T, truth.T, strict=True)
    return tuple(Noise.fit(z, sizes * np.square(y - z), held_out.weights) for z, y in pairs)
