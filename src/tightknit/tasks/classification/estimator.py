"""The estimator for classes and labels."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from tightknit.estimators.estimator import Estimator
from tightknit.runtime.settings import documented
from tightknit.tasks.classification.decision_settings import is_tuned_for_costs, with_costs
from tightknit.tasks.classification.hooks import ClassHooks
from tightknit.tasks.classification.predictor import ClassPredictor
from tightknit.training.conflicts import Conflict


@documented
class Classifier(ClassifierMixin, ClassPredictor, Estimator):
    """Predicts one of two or more classes or, given columns of 0 and 1, several labels at once.

    Numbers, categories, booleans, dates, text and missing values need no preparation, and no
    setting needs tuning.

    Parameters
    ----------
    {settings}

    Attributes
    ----------
    classes_ : ndarray
        The labels in sorted order. For several labels a row, the columns' numbers.
    scores_ : dict or None
        The scores on held-out rows, with the keys of `evaluate`.
    baseline_scores_ : dict
        Those of the best constant and, after `fit(..., assess=True)`, of a linear model.
    held_out_predictions_ : ndarray or None
        For each training row, what `predict_proba` gives from the members that held it out, or NaN.
        Model files and pickles leave it out.
    feature_importances_ : ndarray of shape (columns,)
        They add up to 1.
    positive_ : object
        Of two classes, the one that scores, the threshold, directions and reasons are about.
    threshold_ : float
        Of two classes, the probability from which the positive one is predicted.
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
    - `positive` is by default the affirmative one of a pair such as no and yes, or the last of an
      ordered categorical. Otherwise it is the clearly rarer class, or else the second. Where that
      gives the first of `classes_`, `monotone`, `threshold` and `costs` need `positive`.
    - `monotone` is a guarantee, for the positive one of two classes or for every label.
    - `metric` is accuracy, log_loss, auc, average_precision, f1, balanced_accuracy or, for
      several labels, label_accuracy. For two classes, accuracy, f1 and balanced_accuracy also set
      `threshold_`. `threshold` overrules that, and may be set after the fit.
    - `metric` may also be a function `f(y, predicted, sample_weight)` of the predicted classes, or
      a scikit-learn scorer. It is added to the scores under the function's name.
    - `costs`, such as `{"false_positive": 1, "false_negative": 20}`, sets `threshold_` to
      1 / (1 + 20), and adds the mean `cost` to the scores. It may be set after the fit. It
      overrules the threshold of `metric`, and `threshold` overrules it. With `metric="cost"` or
      `class_weight`, the threshold is tuned on the held-out rows.
    - `C` turns the preset's dropout and weight decay off.
    - With `validation_fraction=0`, members train on all rows. Under a minibatch solver, a first run
      on part of them finds the number of epochs, unless `epochs` or `C` is given.
    - The same `random_state` and thread count give the same bits on the same CPU, unless
      `time_limit` cuts the run short.
    - `class_weight` is "balanced", or a dict from classes to weights.
    - `loss` is cross_entropy, logistic, hinge, squared_hinge, squared or a formula of your own. The
      first two give probabilities, and so does a formula by default. Without probabilities,
      `decision_function` takes the place of `predict_proba`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from tightknit import Classifier
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = Classifier(random_state=0).fit(X, y)
    >>> model.predict_proba(X.head()).shape
    (5, 3)
    >>> model.scores_["accuracy"] > 0.9
    True
    """

    _hooks_type = ClassHooks

    def partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch on these rows, at a constant learning rate.

        The first call (or `fit`) settles the encoder, the network and the classes.

        Parameters
        ----------
        X : array, sparse matrix or data frame
        y : array-like of shape (rows,) or (rows, targets)
        sample_weight : array-like of shape (rows,), optional
        classes : array-like, optional
            All the classes, if the first call's rows do not show them.
        """
        settled = classes is not None and self.__sklearn_is_fitted__()
        if settled and set(np.ravel(classes).tolist()) != set(self.classes_.tolist()):  # type: ignore[arg-type]
            raise ValueError(f"classes is {classes!r}, but the model's are {self.classes_!r}.")
        reason = "partial_fit sees too few rows to balance the classes, and takes only a dict"
        is_balanced = isinstance(self.class_weight, str)
        conflicts = [Conflict("class_weight", "partial_fit", reason)] if is_balanced else []
        needs_tuning = self.costs and self.class_weight is not None and self.threshold is None
        task: Any = self._model.task if self.__sklearn_is_fitted__() else None
        if needs_tuning and not (task and is_tuned_for_costs(with_costs(task, self.costs))):
            reason = "partial_fit holds out no rows, which costs need under class weights"
            conflicts.append(Conflict("class_weight", "costs", reason))
        return self._partial_fit(X, y, sample_weight, conflicts, listed=classes)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy: the share of rows that are predicted rightly.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        y : array-like
            With `Files`, it may name the targets.
        sample_weight : array-like of shape (rows,), optional
        """
        predicted, truth, weights = self._predicted_and_true(X, y, sample_weight)
        if self._task.multilabel:
            is_right = ((predicted == truth) | np.isnan(truth)).all(axis=1)
        else:
            is_right = (self._task.places(predicted[:, None]) == truth) & (truth >= 0)
        return float(np.average(is_right, weights=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
