"""The exact test of validation: a fold's targets change, and its members must not."""

from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from tightknit.solvers.driver import KeepLatest
from tightknit.training.fit import Fit
from tightknit.training.members.run import MemberRun
from tightknit.training.members.stopping import EarlyStopping


def trained(train, y, like=None, keeps_units=True):
    """Call `train(y)` with no early stopping, and return its `Fit`, with the members as scored.

    It has the folds of the fit `like`. With `keeps_units`, it also has that fit's settings and
    the scale of its targets, which follow from the distribution of all the targets.
    """
    fits, run = [], Fit.run

    def run_alike(fit):
        if like and not fits:
            fit.plan = replace(fit.plan, splitter=lambda plan: like.encoded.folds)
            if keeps_units:
                fit.plan = replace(fit.plan, task=like.plan.task, recipe=like.plan.recipe)
        fits.append(fit)
        return run(fit)

    with ExitStack() as stack:
        stack.enter_context(patch.object(Fit, "run", run_alike))
        stack.enter_context(patch.object(EarlyStopping, "watch", KeepLatest.watch))
        stack.enter_context(patch.object(MemberRun, "finish"))
        train(y)
    return fits[0]


def held_out_rows(fit, X):
    """Return a mask of the rows of `X` that the first member held out, by its first column."""
    values = fit.plan.rows.table.number_column(0)[fit.runs[0].held_out]
    return np.isin(X.iloc[:, 0], values)


def assert_isolated(before, after):
    """Assert that only the members that trained on the first member's fold have changed."""
    fold = before.runs[0].held_out
    for old, new in zip(before.runs, after.runs, strict=True):
        is_same = old.best.theta.tobytes() == new.best.theta.tobytes()
        assert is_same == np.array_equal(old.held_out, fold), old.number
