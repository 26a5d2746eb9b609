"""The estimator for classes and labels."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tightknit.core.arrays import Floats
from tightknit.core.formulas import is_formula
from tightknit.core.losses import LOSSES
from tightknit.estimators.estimator import Estimator
from tightknit.estimators.protocol import available_if, join_scikit_learn, with_bases
from tightknit.model.settings import ClassifierSettings
from tightknit.model.task import Classification
from tightknit.runtime.settings import documented
from tightknit.tables.targets import Targets, read_labels


def _gives_probabilities(estimator: "Classifier") -> bool:
    source = estimator._model.recipe if estimator.__sklearn_is_fitted__() else estimator
    if source.output is None and source.loss is None:
        return True
    implied = getattr(LOSSES.get(str(source.loss)), "output", None)
    output = source.output or ("sigmoid" if is_formula(source.loss) else implied)
    return output in ("softmax", "sigmoid")


@with_bases("ClassifierMixin")
@documented
class Classifier(ClassifierSettings, Estimator):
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
    feature_importances_ : ndarray of shape (n_features_in_,)
        They add up to 1.
    threshold_ : float
        Of two classes, the probability from which the second is predicted.
    columns_ : dict
        Each column's kind: "number", "boolean", "date", "category", "text", or "ignore" if it was
        left out.
    settings_ : dict
        The settings that were used, with the preset's choices.
    history_ : list of dict
        For each member and epoch, the losses and the seconds.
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
    - `decimal` is "point" or "comma", and `date_order` "dmy" or "mdy". They and `missing` also
      take a dict, for single columns.
    - `hidden=()` gives a linear model. `activation` is relu, silu, tanh, sigmoid, exp or identity.
    - `solver` is any of `minimize`'s, and `schedule` constant, linear, cosine, one_cycle or cycles.
    - `monotone` is a guarantee, for the second of two classes or for every label.
    - `metric` is accuracy, log_loss, auc, average_precision, f1 or balanced_accuracy. For two
      classes, accuracy and the last two also set `threshold_`. `threshold` overrules that, and
      may be set after the fit.
    - `C` turns the preset's dropout and weight decay off.
    - With `validation_fraction=0`, members train on all rows, once a first run has found how long.
    - The same `random_state` and thread count give the same bits on the same CPU.
    - `class_weight` is "balanced", or a dict from classes to weights.
    - `loss` is cross_entropy, logistic, hinge, squared_hinge or squared. The first two give
      probabilities. Under the others, `decision_function` takes the place of `predict_proba`.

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

    _has_classes = True

    def partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """One epoch on these rows, at a constant learning rate.

        The first call (or `fit`) settles the encoder, the network and the classes.

        Parameters
        ----------
        X : array, sparse matrix or data frame
        y : array-like of shape (rows,) or (rows, targets)
        sample_weight : array-like of shape (rows,), optional
        classes : array-like, optional
            All the classes, if the first call's rows do not show them.
        """
        if isinstance(self.class_weight, str):
            raise ValueError("partial_fit sees too few rows to balance classes; give a dict.")
        settled = classes is not None and self.__sklearn_is_fitted__()
        if settled and set(np.ravel(classes).tolist()) != set(self.classes_.tolist()):  # type: ignore[arg-type]
            raise ValueError(f"classes is {classes!r}, but the model's are {self.classes_!r}.")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> NDArray[Any]:
        """A label for each row or, for several labels, (rows, labels) of 0 and 1.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
            Columns are matched by name, if they have names and had them in training.
        """
        choices, task = self._decoder.choices(self._scores(X)), self._task
        return choices if task.multilabel else task.classes[choices]

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each class's probability.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
            Columns are matched by name, if they have names and had them in training.

        Returns
        -------
        ndarray of shape (rows, classes), in the order of `classes_`
        """
        if self._fitted.recipe.output == "softmax":
            return self._scores(X, softmax=True)
        return self._task.probabilities(self._scores(X))

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """The logarithms of `predict_proba`, which are always finite.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
            Columns are matched by name, if they have names and had them in training.
        """
        return self._fitted.decoder.log_probabilities(self._scores(X))

    @available_if(lambda self: not _gives_probabilities(self))
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """(rows, classes) of scores. For two classes, (rows,), positive for the second.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
            Columns are matched by name, if they have names and had them in training.
        """
        return self._predictions(self._scores(X), None)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows that are predicted rightly.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        y : array-like
            With `Files`, it may name the targets.
        sample_weight : array-like of shape (rows,), optional
        """
        predicted, truth, weights = self._predicted_and_true(X, y, sample_weight)
        if self._task.multilabel:
            is_right = (predicted == truth).all(axis=1)
        else:
            is_right = (self._task.places(predicted[:, None]) == truth) & (truth >= 0)
        return float(np.average(is_right, weights=weights))

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels in sorted order. For several labels a row, the columns' numbers."""
        return self._task.classes

    @property
    def threshold_(self) -> float:
        """Of two classes, the probability from which the second is predicted."""
        if not (decoder := self._decoder).has_threshold:
            raise AttributeError("threshold_ needs two classes, and a loss with probabilities.")
        return decoder.threshold or 0.5

    def __sklearn_tags__(self) -> Any:
        join_scikit_learn()
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _task(self) -> Classification:
        task = self._fitted.task
        assert isinstance(task, Classification)
        return task

    def _predictions(self, scores: Floats, exposures: Floats | None) -> Floats:
        if (decoder := self._fitted.decoder).gives_probabilities:
            return decoder.probabilities(scores)
        margins = decoder.margins(scores)
        return margins[:, 0] if decoder.is_binary else margins

    def _read_y(self, y: Any, name: str) -> Targets:
        return read_labels(y, name, may_be_fractions=self.classes_.dtype.kind == "f")
