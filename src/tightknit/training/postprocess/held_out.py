"""The postprocessors that score the held-out rows, refit on all rows and measure importances."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tightknit.core.data import stacked
from tightknit.evaluation.evaluation import Evaluation, Fold
from tightknit.inspection.importances import importances_on
from tightknit.training.fit import Fit
from tightknit.training.members.ensemble import refit_ensemble
from tightknit.training.members.run import members_of
from tightknit.training.shared.fold_inputs import FoldInputs

_MOST_SCORES, _MOST_ROWS, _MOST_CELLS = 2_000_000, 100_000, 5_000_000  # limits on one evaluation
_MOST_SCORES_KEPT = 50_000_000  # in `held_out_predictions_`


def held_out_evaluation(fit: Fit, places: Sequence[int]) -> Evaluation:
    """Return the validation predictions of the members at the indices `places`.

    Each row is predicted once, by the members of the first fold that holds it out. If no rows are
    held out, X_val is used, or else the training rows. Of a large table, only a random sample is
    predicted.
    """
    training, model = fit.training, fit.model
    data, hardware = training.validation or training.data, training.options.hardware

    def predictor(some: Sequence[int]) -> partial:
        members = tuple(model.members[place] for place in some)
        return partial(replace(model, members=members).mean_scores, hardware=hardware)

    most_rows = min(_MOST_ROWS, _MOST_SCORES // model.n_outputs)
    most_rows = min(most_rows, max(1000, int(_MOST_CELLS / data.values_a_row)))
    unused = np.random.default_rng(0).permutation(len(data)) < most_rows
    folds, by_fold = [], defaultdict(list)
    for place in places:
        if (mask := fit.runs[place].held_out) is not None:
            by_fold[mask.tobytes()].append(place)
    for key, some in by_fold.items():
        if len(rows := np.flatnonzero((held_out := np.frombuffer(key, bool)) & unused)):
            unused[rows] = False
            inputs = fit.runs[some[0]].inputs or FoldInputs(held_out)
            folds.append(Fold(rows, ~held_out, predictor(some), encoded=inputs.written))
    is_unseen, everything = bool(folds or training.validation), np.ones(len(training.data), bool)
    folds = folds or [Fold(np.flatnonzero(unused), everything, predictor(places))]
    features = [fold.encoded(data.features, fold.rows) for fold in folds]
    scores = np.vstack(
        [f.predict(x) for f, x in zip(folds, features, strict=True)], dtype=np.float64
    )
    scored = replace(
        data.take(np.hstack([fold.rows for fold in folds])), features=stacked(features)
    )
    # The job has the targets unclipped, and the plan has the groups that the folds keep whole.
    source = fit.job.validation or replace(fit.job.rows, groups=fit.plan.rows.groups)
    return Evaluation(model, source, folds, scored, scores, is_unseen)


def predict_held_out(fit: Fit) -> None:
    """Predict the validation rows into `fit.held_out`, for calibration and for `scores_`."""
    fit.held_out = held_out_evaluation(fit, range(len(fit.runs)))


def warn_unless_better_than_constant(fit: Fit) -> None:
    held_out = fit.held_out
    fit.training.baseline.warn_unless_beaten(held_out.scores, held_out.data, held_out.is_unseen)


def record_scores(fit: Fit) -> None:
    """Store the validation metrics (`scores_`) and the raw outputs for `held_out_predictions_`.

    Nothing is stored without validation rows. The raw outputs are left out with X_val, with rows
    outside the in-memory sample, or if they would be too many.
    """
    if not fit.held_out.is_unseen:
        return
    results, training = fit.judged.with_settings(fit.job.settings).results(), fit.training
    fit.model = replace(fit.model, held_out_scores=results)
    is_whole = training.validation is None and not training.unsampled
    if is_whole and len(training.data) * training.n_outputs <= _MOST_SCORES_KEPT:
        fit.row_scores = fit.held_out.out_of_fold(training.data)


def refit_on_all_rows(fit: Fit) -> None:
    """Retrain on all the rows each member that held some out. See `MemberRun.refit`."""
    with_held_out_rows = [run for run in fit.runs if run.held_out is not None]
    refit_ensemble(with_held_out_rows, fit.training, fit.deadline)
    take_new_weights(fit)


def take_new_weights(fit: Fit) -> None:
    """Give the model's members the weights that their runs now have, and keep their shares."""
    pairs = zip(fit.model.members, members_of(fit.runs), strict=True)
    members = tuple(replace(member, theta=refitted.theta) for member, refitted in pairs)
    fit.model = replace(fit.model, members=members)


def measure_importances(fit: Fit) -> None:
    importances = importances_on(fit.model, fit.training.data.features)
    fit.model = replace(fit.model, importances=importances)
