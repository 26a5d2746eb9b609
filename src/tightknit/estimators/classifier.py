"""The estimator for classes and labels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from tightknit.core.losses import LOSSES
from tightknit.estimators.base import Estimator
from tightknit.models.rows import Rows
from tightknit.models.tasks import Classification
from tightknit.tables.targets import Given, read_labels


def _gives_probabilities(estimator: "Classifier") -> bool:
    source = estimator._model.recipe if estimator.__sklearn_is_fitted__() else estimator
    if source.output is None and source.loss is None:
        return True
    output = source.output or getattr(LOSSES.get(str(source.loss)), "output", None)
    return output in ("softmax", "sigmoid")


@dataclass(repr=False, eq=False, kw_only=True)
class Classifier(ClassifierMixin, Estimator):
    """Predicts one of two or more classes or, given columns of 0 and 1, several labels at once.

    Numbers, categories, booleans, dates and missing values need no preparation, and no setting
    needs tuning. A setting left at None is filled in by the preset, and `settings_` shows what
    was chosen. docs/estimators.md explains each one.

    >>> model = Classifier(random_state=0).fit(table, labels)  # doctest: +SKIP
    >>> model.predict_proba(new_rows)  # doctest: +SKIP
    """

    class_weight: dict[Any, float] | str | None = None

    def partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """One epoch on these rows, at a constant learning rate.

        The first call (or `fit`) settles the encoder, the network and the classes. Give it
        `classes` if its own rows do not show them all.
        """
        if isinstance(self.class_weight, str):
            raise ValueError("partial_fit sees too few rows to balance classes; give a dict.")
        settled = classes is not None and self.__sklearn_is_fitted__()
        if settled and set(np.ravel(classes).tolist()) != set(self.classes_.tolist()):  # type: ignore[arg-type]
            raise ValueError(f"classes is {classes!r}, but the model's are {self.classes_!r}.")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> NDArray[Any]:
        """A label for each row or, for several labels, (rows, labels) of 0 and 1."""
        choices, task = self._fitted.choices(self._scores(X)), self._task
        return choices if task.multilabel else task.classes[choices]

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """(rows, classes), in the order of `classes_`."""
        if self._fitted.recipe.output == "softmax":
            return self._scores(X, softmax=True)
        return self._task.probabilities(self._scores(X))

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """The logarithms of `predict_proba`, which are always finite."""
        return self._fitted.log_probabilities(self._scores(X))

    @available_if(lambda self: not _gives_probabilities(self))
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """(rows, classes) of scores. For two classes, (rows,), positive for the second."""
        outputs = self._fitted.decisions(self._scores(X))
        if len(self.classes_) == 2 and not self._task.multilabel:
            return outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0]
        return outputs

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows that are predicted rightly."""
        from sklearn.metrics import accuracy_score

        return float(
            accuracy_score(*self._truth_and_predictions(X, y), sample_weight=sample_weight)
        )

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels in sorted order. For several labels a row, the columns' numbers."""
        return self._task.classes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _task(self) -> Classification:
        task = self._fitted.task
        assert isinstance(task, Classification)
        return task

    def _read_y(self, y: Any, name: str) -> Given:
        return read_labels(y, name)

    def _find_classes(self, rows: Rows, listed: ArrayLike | None) -> Classification:
        names, labels, _ = rows.y
        if len(names) > 1:
            return Classification(names, np.arange(len(names)))
        classes = np.unique(labels if listed is None else read_labels(listed, "classes").values)
        if len(classes) < 2:
            raise ValueError(
                f"y holds only one class, {classes.tolist()[0]!r}; it needs two or more."
            )
        return Classification(names, classes)
