"""The methods of a fitted classifier that need no scikit-learn."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tightknit.core.formulas import is_formula
from tightknit.core.losses import LOSSES
from tightknit.prediction.assessing import AssessingPredictor
from tightknit.prediction.batches import Predicted, named_columns
from tightknit.prediction.optional_methods import available_if
from tightknit.tables.table import Table
from tightknit.tasks.classification.decision_settings import with_positive
from tightknit.tasks.classification.settings import ClassifierSettings
from tightknit.tasks.classification.task import Classification


def _gives_probabilities(predictor: "ClassPredictor") -> bool:
    if predictor.__sklearn_is_fitted__():
        return predictor._model.task.gives_probabilities
    if predictor.output is None and predictor.loss is None:
        return True
    implied = getattr(LOSSES.get(str(predictor.loss)), "output", None)
    output = predictor.output or ("sigmoid" if is_formula(predictor.loss) else implied)
    return output in ("softmax", "sigmoid")


class ClassPredictor(ClassifierSettings, AssessingPredictor):
    """The prediction methods of `Classifier`, which work without scikit-learn."""

    _settings_type, _task_type = ClassifierSettings, Classification

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the predicted class of each row.

        A multilabel model returns 0s and 1s, of shape (rows, labels).

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
            Columns are matched by name, if they have names and had them in training.
        """
        choices = (task := self._task).choices(self._scores(X)[0])
        return choices if task.multilabel else task.classes[choices]

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return each class's probability.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
            Columns are matched by name, if they have names and had them in training.

        Returns
        -------
        ndarray of shape (rows, classes), in the order of `classes_`
        """
        if (task := self._fitted.task).head.output == "softmax":
            return self._scores(X, softmax=True)[0]
        return task.predict(self._scores(X)[0])

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the logarithms of `predict_proba`, which are always finite.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
            Columns are matched by name, if they have names and had them in training.
        """
        return self._task.log_probabilities(self._scores(X)[0])

    @available_if(lambda self: not _gives_probabilities(self))
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return each class's decision value, with shape (rows, classes).

        A binary model returns only the margin of `classes_[1]`, with shape (rows,), whichever class
        is the positive one.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
            Columns are matched by name, if they have names and had them in training.
        """
        return self._fitted.task.predict(self._scores(X)[0])

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes in sorted order. For a multilabel model, the indices of the label columns."""
        return cast(Classification, self._fitted.task).classes

    @property
    def positive_(self) -> Any:
        """The one of two classes that scores, the threshold, directions and reasons are about."""
        if not (task := cast(Classification, self._fitted.task)).is_binary:
            raise AttributeError("positive_ needs two classes.")
        label = task.classes[with_positive(task, self.positive).positive]
        return label.item() if task.classes.dtype.kind in "biufUS" else label

    @property
    def threshold_(self) -> float:
        """The decision threshold: the least probability at which `positive_` is predicted."""
        if not (task := self._task).has_threshold:
            raise AttributeError("threshold_ needs two classes, and a loss with probabilities.")
        return task.threshold or 0.5

    @property
    def _task(self) -> Classification:
        return cast(Classification, self._fitted.task).with_settings(self)

    def _check_flags_rows(self) -> None:
        if not self._task.is_binary:
            super()._check_flags_rows()

    def _batch_columns(self, table: Table, proba: bool, std: bool) -> Predicted:
        task, scores = self._task, self._scores(table)[0]
        predicted = choices = task.choices(scores)
        if not task.multilabel:
            predicted = task.written_classes[choices]
        columns = named_columns(task.names, predicted)
        if proba:
            names = task.names if task.multilabel else task.written_classes
            columns += named_columns([f"p_{name}" for name in names], task.predict(scores))
        # Of many classes, only the predicted one's reasons are shown.
        explained = None if task.multilabel or task.is_binary else choices
        return Predicted(columns, explained, choices == task.positive if task.is_binary else None)
