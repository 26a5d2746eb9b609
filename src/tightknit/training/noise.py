"""Fitting what a model needs for its error bars."""

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.evaluation.evaluation import Evaluation
from tightknit.model.model import Model
from tightknit.model.task import Regression
from tightknit.tasks.regression.uncertainty import Neighbourhood, Noise, Uncertainty
from tightknit.training.members.run import MemberRun
from tightknit.training.training_set import TrainingSet


def uncertainty_of(
    model: Model, runs: list[MemberRun], training: TrainingSet, held_out: Evaluation
) -> Uncertainty | None:
    """The noise is the evidence's estimate, or else comes from the held-out rows."""
    task, encoder = model.task, model.encoder
    if not isinstance(task, Regression) or model.loss.quantiles or model.importances is None:
        return None
    sources = encoder.sources[: encoder.n_direct]
    shares = model.importances[sources] / np.bincount(sources)[sources]
    neighbourhood = Neighbourhood.fit(training.data.features, shares)
    spreads = np.std(training.data.targets, axis=0, dtype=np.float64)
    if not model.recipe.by_evidence:
        return Uncertainty(_noises(task, held_out), spreads, neighbourhood)
    variance = sum(m.share * r.state["noise"] for m, r in zip(model.members, runs, strict=True))
    if (exposures := model.exposures(held_out.rows.table.numbers)) is not None:
        variance *= exposures.mean()
    noises = (Noise(np.zeros(1), np.array([variance])),) * len(spreads)
    return Uncertainty(noises, spreads, neighbourhood, tuple(run.state["draws"] for run in runs))


def _noises(task: Regression, held_out: Evaluation) -> tuple[Noise, ...]:
    """With an exposure, of the total for one unit of it. `held_out` may be of a trial's model."""
    theirs = held_out.model

    def in_our_units(values: Floats) -> Floats:
        return np.asarray((values.reshape(len(values), -1) - task.centres) / task.divisors)

    predicted = in_our_units(theirs.decoder.amounts(held_out.scores))
    truth = in_our_units(theirs.task.truth(held_out.data.targets, theirs.loss))
    sizes = 1.0 if held_out.exposures is None else held_out.exposures
    pairs = zip(predicted.T, truth.T, strict=True)
    return tuple(Noise.fit(z, sizes * np.square(y - z), held_out.weights) for z, y in pairs)
