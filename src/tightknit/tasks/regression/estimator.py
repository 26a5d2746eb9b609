"""The estimator for real numbers."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score

from tightknit.estimators.estimator import Estimator
from tightknit.runtime.settings import documented
from tightknit.tasks.regression.hooks import RealHooks
from tightknit.tasks.regression.predictor import RealPredictor


@documented
class Regressor(RegressorMixin, RealPredictor, Estimator):
    """Predicts one or several real numbers, or their quantiles.

    Numbers, categories, booleans, dates, text and missing values need no preparation, and no
    setting needs tuning.

    Parameters
    ----------
    {settings}

    Attributes
    ----------
    scores_ : dict or None
        The scores on held-out rows, with the keys of `evaluate`.
    baseline_scores_ : dict
        Those of the best constant and, after `fit(..., assess=True)`, of a linear model.
    held_out_predictions_ : ndarray or None
        For each training row, what `predict` gives from the members that held it out, or NaN.
        Model files and pickles leave it out.
    feature_importances_ : ndarray of shape (columns,)
        They add up to 1.
    columns_ : dict
        Each column's kind: "number", "boolean", "date", "category", "text", or "ignore" if it was
        left out.
    settings_ : dict
        The settings that were used, with the preset's choices.
    history_ : list of dict
        For each member and epoch, the losses and the seconds.
    networks_ : list of (Network, ndarray)
        Each member with its theta, if the members are plain.
    stop_reason_ : str
        "early_stopping", "interrupted", or one of `minimize`'s.
    target_names_ : tuple of str
    feature_names_in_ : ndarray of str
        Only if the columns had names.
    n_features_in_ : int

    Notes
    -----
    The preset fills in each setting that is left at None, from the table's size and types.

    - `kinds` maps a column's name, or an array's position, to one of the kinds in `columns_`.
    - `decimal` is "point" or "comma", `date_order` "dmy" or "mdy", and `date_format` a pattern for
      `strptime`. They and `missing` also take a dict, for single columns.
    - `hidden=()` gives a linear model. `activation` is relu, leaky_relu, elu, gelu, silu, softplus,
      tanh, sigmoid, exp, identity or a formula of your own.
    - `solver` is any of `minimize`'s, and `schedule` constant, linear, cosine, one_cycle, cycles
      or five_cycles.
    - `monotone` is a guarantee, for every target and quantile.
    - `metric` is rmse, mae, r2, deviance or quantile_loss. mae implies the absolute loss, except
      under `smooth`. It may also be a function `f(y, predicted, sample_weight)` or a scikit-learn
      scorer, which is added to the scores under the function's name.
    - With `exposure`, y is a total. The model learns a rate, and `predict` multiplies it by that
      column of its rows.
    - `C` turns the preset's dropout and weight decay off.
    - With `validation_fraction=0`, members train on all rows. Under a minibatch solver, a first run
      on part of them finds the number of epochs, unless `epochs` or `C` is given.
    - The same `random_state` and thread count give the same bits on the same CPU, unless
      `time_limit` cuts the run short.
    - `loss` is squared, absolute, huber, quantile, poisson, gamma, tweedie or a formula of your
      own. If it is unset, `quantiles` implies quantile, `delta` huber, and `power` tweedie. `delta`
      is in the target's units; unset, it is about the target's standard deviation. `power` is 1.5
      if unset.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tightknit import Regressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = Regressor(quantiles=(0.05, 0.5, 0.95), random_state=0).fit(X, y)
    >>> low, middle, high = model.predict(X).T
    >>> list(model.scores_)[:5]
    ['rows', 'rmse', 'mae', 'r2', 'quantile_loss']
    """

    _hooks_type = RealHooks

    def partial_fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Train for one epoch on these rows, at a constant learning rate.

        The first call (or `fit`) settles the encoder, the network and the targets' scale.

        Parameters
        ----------
        X : array, sparse matrix or data frame
        y : array-like of shape (rows,) or (rows, targets)
        sample_weight : array-like of shape (rows,), optional
        """
        return self._partial_fit(X, y, sample_weight)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return R^2 or, for quantile regression, the mean D^2 pinball score over the quantiles.

        D^2 is the fraction of the quantile loss that the model explains.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        y : array-like
            With `Files`, it may name the targets.
        sample_weight : array-like of shape (rows,), optional
        """
        predicted, truth, weights = self._predicted_and_true(X, y, sample_weight)
        # In the targets' own units, squares could overflow or vanish.
        unit = np.ldexp(0.5, np.frexp(np.fmax.reduce(np.abs(truth)))[1])
        outputs = predicted.reshape(*truth.shape, -1).transpose(2, 0, 1) / unit
        truth, quantiles = truth / unit, self._fitted.task.loss.quantiles
        metrics = [partial(d2_pinball_score, alpha=level) for level in quantiles] or [r2_score]
        scores = []
        is_known = ~np.isnan(truth) & (True if weights is None else weights[:, None] > 0)
        counts = is_known.sum(axis=0)
        for j in np.flatnonzero(counts >= min(2, counts.max())):
            rows = is_known[:, j]
            own = None if weights is None else weights[rows]
            pairs = zip(metrics, outputs[:, rows, j], strict=True)
            scores += [metric(truth[rows, j], z, sample_weight=own) for metric, z in pairs]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
