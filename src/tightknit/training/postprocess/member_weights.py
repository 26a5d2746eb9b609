"""Choosing the ensemble weights, from validation predictions or from marginal likelihoods."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet
from tightknit.model.recipe import N_FOLDS
from tightknit.training.fit import Fit
from tightknit.training.postprocess.held_out import held_out_evaluation
from tightknit.training.shared.baseline import Baseline

_MOST_SCORES = 4_000_000
_PRIOR = 6.0  # the strength of the prior on equal shares, which keeps a small table's near equal
# The log marginal likelihood is divided by this times the rows, since it is only approximate.
_TEMPERATURE = 0.15
_LEAST_SHARE = 0.01  # of the largest, for a member to be kept


def weigh_by_evidence(fit: Fit, least_share: float = _LEAST_SHARE) -> None:
    """Weight each target's members by their tempered marginal likelihoods.

    A member whose weight is below `least_share` times the largest is dropped.
    """
    model, shares = fit.model, dict[int, float]()
    evidence = np.nan_to_num([run.state["evidence"] for run in fit.runs], nan=-1e300)
    for target in dict.fromkeys(member.target for member in model.members):
        places = np.flatnonzero([member.target == target for member in model.members])
        weights = scipy.special.softmax(evidence[places] / (_TEMPERATURE * len(fit.training.data)))
        is_kept = weights >= least_share * weights.max()
        kept = weights[is_kept]
        shares |= zip(places[is_kept].tolist(), kept / kept.sum(), strict=True)
    members = tuple(replace(model.members[place], share=share) for place, share in shares.items())
    fit.model = replace(model, recipe=model.recipe.keeping(list(shares)), members=members)
    fit.runs = [fit.runs[place] for place in shares]


def weigh_variants(fit: Fit) -> None:
    """Set the ensemble weights that minimise the validation loss, under a prior of equal weights.

    A variant is one choice of hyperparameters, trained once on each of five folds. Its five members
    get the same weight. Nothing changes unless there are validation rows, and at least two variants
    have all five members. The held-out scores are cross-fitted, so the weights do not flatter them.
    """
    places, scores = defaultdict(list), []
    for place, run in enumerate(fit.runs):
        places[run.number // N_FOLDS].append(place)
    if len(whole := [some for some in places.values() if len(some) == N_FOLDS]) < 2:
        return
    for some in whole:
        if not (held_out := held_out_evaluation(fit, some)).is_unseen:
            return
        stride = 1 + len(whole) * held_out.scores.size // _MOST_SCORES
        scores.append(held_out.scores[::stride].copy())
    sampled, tried, baseline = (
        np.arange(0, len(held_out.data), stride),
        np.array(scores),
        fit.training.baseline,
    )

    def shares_from(is_used: NDArray[np.bool_]) -> Floats:
        used = is_used[sampled]
        return _best_shares(tried[:, used], held_out.data.take(sampled[used]), baseline)

    shares = np.ones(len(fit.runs))
    shares[whole] = len(whole) * shares_from(np.ones(len(held_out.data), bool))[:, None]
    pairs = zip(fit.model.members, shares.tolist(), strict=True)
    fit.model = replace(fit.model, members=tuple(replace(m, share=share) for m, share in pairs))

    by_row = np.full((len(whole), len(held_out.data), 1), 1 / len(whole))
    for part in held_out.parts:
        by_row[:, part] = shares_from(~part)[:, None, None]
    each = scores if stride == 1 else (held_out_evaluation(fit, some).scores for some in whole)
    mixed = sum(share * own for share, own in zip(by_row, each, strict=True))
    fit.held_out = replace(held_out_evaluation(fit, range(len(fit.runs))), scores=np.asarray(mixed))


def _best_shares(scores: Floats, data: DataSet, baseline: Baseline) -> Floats:
    """Return the weights of the average of `scores` that minimises the loss on `data`.

    `scores` has shape (variants, rows, outputs), with one variant for each choice of
    hyperparameters. Under a log loss, the overall scale of the logits is left free, since
    temperature scaling sets it later.
    """
    head, targets, weights = baseline.head, data.targets.astype(np.float64), data.row_weights
    has_gain, unit = head.loss.is_log_loss, 1.0
    if not has_gain:  # Under the squared loss, this makes it a Gaussian log likelihood.
        losses = head.losses(scores.mean(axis=0), targets)[0].sum(axis=1)
        excess = losses - head.loss.least_by_row(targets)
        unit = max(2 * float(np.average(excess, weights=weights)), 1e-30)

    def objective(logs: Floats) -> tuple[float, Floats]:
        shares = scipy.special.softmax(logs)
        factors = np.exp(logs) if has_gain else shares
        terms, derivatives = head.losses(np.einsum("v,vij->ij", factors, scores), targets)
        pulls = factors * np.einsum("i,ij,vij->v", weights, derivatives, scores) / unit
        value = np.einsum("i,ij->", weights, terms) / unit - _PRIOR * np.log(shares).mean()
        gradient = pulls - (not has_gain) * shares * pulls.sum()
        return value, gradient + _PRIOR * (shares - 1 / len(shares))

    start, bounds = np.full(len(scores), -np.log(len(scores))), [(-12, 2)] * len(scores)
    options = {"maxiter": 30}
    found = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options=options)
    return np.asarray(scipy.special.softmax(found.x))
