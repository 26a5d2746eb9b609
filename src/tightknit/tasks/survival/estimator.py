"""The estimator for the time until an event."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tightknit.estimators.estimator import Estimator
from tightknit.runtime.settings import documented
from tightknit.tasks.survival.concordance import concordance_terms
from tightknit.tasks.survival.hooks import SurvivalHooks
from tightknit.tasks.survival.outcomes import refuse_no_events
from tightknit.tasks.survival.predictor import SurvivalPredictor


@documented
class SurvivalRegressor(SurvivalPredictor, Estimator):
    """Predicts the time until an event, from rows of which some have not had it yet.

    `y` is two columns, the duration and then whether the event happened, or scikit-survival's
    structured array. The model gives risk scores, survival curves and median times, and does not
    assume proportional hazards.

    Parameters
    ----------
    {settings}

    Attributes
    ----------
    scores_ : dict or None
        The `concordance` and the `integrated_brier` score on held-out rows, with their intervals.
    baseline_scores_ : dict
        Those of the "kaplan_meier" curve and, after `fit(..., assess=True)`, of a linear model.
    follow_up_ : float
        The longest training duration, which is rounded down if one row alone has it.
    held_out_predictions_ : ndarray or None
        For each training row, its risk score from the members that held it out, or NaN. Model
        files and pickles leave it out.
    feature_importances_ : ndarray of shape (columns,)
        They add up to 1.
    columns_ : dict
        Each column's kind, as for `Regressor`.
    settings_ : dict
        The settings that were used, with the preset's choices.
    history_ : list of dict
        For each member and epoch, the losses and the seconds.
    networks_ : list of (Network, ndarray)
        Each member with its theta, if the members are plain.
    stop_reason_ : str
        "early_stopping", "interrupted", or one of `minimize`'s.
    target_names_ : tuple of str
        The names of the duration and the event.
    feature_names_in_ : ndarray of str
        Only if the columns had names.
    n_features_in_ : int

    Notes
    -----
    The settings are those of `Regressor`, with these differences.

    - `monotone` is about the risk: with 1, a higher value never raises survival at any time.
    - `metric` is concordance or integrated_brier.
    - `loss`, `output`, `preset="smooth"` and `solver="lm"` are refused.

    Examples
    --------
    >>> import numpy as np
    >>> from tightknit import SurvivalRegressor
    >>> random = np.random.default_rng(0)
    >>> X = random.normal(size=(500, 3))
    >>> lifetimes = random.exponential(np.exp(-X[:, 0]))
    >>> y = np.column_stack([np.minimum(lifetimes, 2), lifetimes <= 2])
    >>> model = SurvivalRegressor(random_state=0).fit(X, y)
    >>> model.predict_survival(X, [0.5, 1, 2]).shape
    (500, 3)
    """

    _hooks_type = SurvivalHooks

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the concordance: how often the higher risk of two rows has its event first.

        It is 0.5 for guesses and 1 at best. It is NaN if no two rows can be compared.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        y : array-like of shape (rows, 2), or structured array
            With `Files`, it may name the duration and the event.
        sample_weight : array-like of shape (rows,), optional
            A pair of rows counts as the product of their weights.
        """
        risks, outcomes, weights = self._predicted_and_true(X, y, sample_weight)
        if not outcomes[:, 1].any():
            refuse_no_events("y", self.target_names_[1], len(outcomes))
        weights = np.ones(len(risks)) if weights is None else weights
        return float(np.average(concordance_terms(outcomes, risks, weights), weights=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
