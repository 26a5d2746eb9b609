"""Weighing members that differ, by their predictions on shared folds."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import scipy

from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet
from tightknit.evaluation.evaluation import Evaluation
from tightknit.model.model import Model
from tightknit.model.recipe import N_FOLDS
from tightknit.training.baseline import Baseline
from tightknit.training.members.run import MemberRun
from tightknit.training.training_set import TrainingSet

_MOST_SCORES = 4_000_000
_PRIOR = 6.0  # on equal shares, against the rows' log likelihood. A small table keeps near them.


def weighed(model: Model, runs: list[MemberRun], training: TrainingSet) -> Model:
    """With the shares under which the variants' mean does best on the held-out rows."""
    places = defaultdict(list)
    for place, run in enumerate(runs):
        places[run.number // N_FOLDS].append(place)
    whole = [some for some in places.values() if len(some) == N_FOLDS]
    if len(whole) < 2 or not model.recipe.variants:
        return model
    scores = []
    for some in whole:
        variant = replace(model, members=tuple(model.members[place] for place in some))
        held_out = Evaluation.on_held_out(variant, [runs[i].held_out for i in some], training)
        if not held_out.is_unseen:
            return model
        stride = 1 + len(whole) * held_out.scores.size // _MOST_SCORES
        scores.append(held_out.scores[::stride].copy())
    data = held_out.data.take(np.arange(0, len(held_out.data), stride))
    shares = np.ones(len(runs))
    shares[whole] = len(whole) * _best_shares(np.array(scores), data, training.baseline)[:, None]
    pairs = zip(model.members, shares.tolist(), strict=True)
    return replace(model, members=tuple(replace(member, share=share) for member, share in pairs))


def _best_shares(scores: Floats, data: DataSet, baseline: Baseline) -> Floats:
    """`scores` is (variants, rows, outputs). Under a log loss, calibration will set their gain."""
    head, targets, weights = baseline.head, data.targets.astype(np.float64), data.row_weights
    has_gain, unit = head.loss.is_log_loss, 1.0
    if not has_gain:  # A Gaussian likelihood's, under the squared loss.
        excess = head.losses(scores.mean(axis=0), targets)[0] - head.loss.least(targets)
        unit = max(2 * float(np.average(excess.sum(axis=1), weights=weights)), 1e-30)

    def objective(logs: Floats) -> tuple[float, Floats]:
        shares = scipy.special.softmax(logs)
        factors = np.exp(logs) if has_gain else shares
        terms, derivatives = head.losses(np.einsum("v,vij->ij", factors, scores), targets)
        pulls = factors * np.einsum("i,ij,vij->v", weights, derivatives, scores) / unit
        value = np.einsum("i,ij->", weights, terms) / unit - _PRIOR * np.log(shares).mean()
        gradient = pulls - (not has_gain) * shares * pulls.sum()
        return value, gradient + _PRIOR * (shares - 1 / len(shares))

    start, bounds = np.full(len(scores), -np.log(len(scores))), [(-12, 2)] * len(scores)
    found = scipy.optimize.minimize(
        objective, start, jac=True, bounds=bounds, options={"maxiter": 30}
    )
    return np.asarray(scipy.special.softmax(found.x))
