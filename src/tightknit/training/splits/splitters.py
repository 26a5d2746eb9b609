"""The functions that split a fit's rows into training and validation rows for each member.

Each returns a mask of the validation rows, of shape (members, rows).
"""

from itertools import cycle, islice

import numpy as np
from numpy.typing import NDArray

from tightknit.model.recipe import N_FOLDS
from tightknit.runtime.diagnostics import InputError, counted, option
from tightknit.training.fit import FitPlan
from tightknit.training.splits.folds import held_out_masks


def no_folds(plan: FitPlan) -> NDArray[np.bool_]:
    """Return an all-false validation mask, so that every member trains on all the rows."""
    return np.zeros((plan.recipe.n_members, len(plan.rows)), bool)


def k_fold(plan: FitPlan, eligible: NDArray[np.bool_] | None = None) -> NDArray[np.bool_]:
    """Return a mask of each member's validation fold, of shape (members, rows).

    A group is never split between folds. If `eligible` is given, only those rows are held out.
    """
    recipe, rows, held_out = plan.recipe, plan.rows, no_folds(plan)
    if not (fraction := recipe.holdout_fraction):
        return held_out
    eligible = np.ones(len(rows), bool) if eligible is None else eligible
    given = plan.job.hooks.strata(plan.task, rows), rows.groups
    strata, groups = (None if values is None else values[eligible] for values in given)
    generator = np.random.default_rng([plan.job.options.seed, 1])
    masks = held_out_masks(int(eligible.sum()), fraction, generator, strata, groups)
    if groups is not None:  # A few groups leave some folds empty.
        usable = filter(np.any, islice(masks, 50 * recipe.n_members))
        masks = cycle(list(islice(usable, recipe.n_members)))
    # Members that are weighed against each other must have been trained on the same rows.
    n_folds = 1 if recipe.by_evidence else N_FOLDS if recipe.variants else recipe.n_members
    if not (chosen := list(islice(masks, n_folds))):
        raise InputError(
            f"No group can be held out: {option('groups')} has "
            f"{counted(len(np.unique(np.asarray(groups))), 'value')}"
            + ("." if strata is None else ", and each class must keep some rows to train on.")
        )
    held_out[:, eligible] = list(islice(cycle(chosen), recipe.n_members))
    return held_out
