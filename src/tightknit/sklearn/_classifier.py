"""The drop-in for classes and labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from tightknit.core.data import DataSet, dense, is_sparse
from tightknit.sklearn._base import MLP, is_stochastic


def _classes_of(y: Any) -> NDArray[Any]:
    """`LabelBinarizer` takes as long as a small fit, and a few whole numbers need no checks."""
    if y.ndim == 1 and y.dtype.kind in "iu" and 2 * len(classes := np.unique(y)) < len(y):
        return np.asarray(classes)
    return np.asarray(LabelBinarizer().fit(y).classes_)


@dataclass(repr=False, eq=False)
class MLPClassifier(ClassifierMixin, MLP):
    """`sklearn.neural_network.MLPClassifier` on tightknit's engine. Its documentation applies."""

    loss = "log_loss"
    _losses = (loss,)
    _is_multilabel = False
    _gives_sparse = False  # predictions of several labels are sparse if y was

    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str = "relu"

    @available_if(is_stochastic)
    def partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """One epoch on these rows. The first call needs `classes`, which lists them all."""
        known = getattr(self, "classes_", None)
        if known is None:
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            self.classes_: NDArray[Any] = unique_labels(classes)
            self._gives_sparse = is_sparse(y)
            self._is_multilabel = type_of_target(y) == "multilabel-indicator"
        elif not (classes is None or np.array_equal(known, np.unique(classes))):
            raise ValueError(f"classes is {classes!r}, but on the last call it was {known!r}.")
        return self._fit(X, y, sample_weight, incremental=True)

    def predict(self, X: Any) -> Any:
        """A label for each row or, for several labels, (rows, labels) of 0 and 1."""
        outputs = self._outputs(X)
        if outputs.shape[1] == 1:
            return self.classes_.take(outputs[:, 0] > 0.5, mode="clip")  # there may be one class
        if not self._is_multilabel:
            return self.classes_[outputs.argmax(axis=1)]
        chosen = (outputs > 0.5).astype(int)
        if not self._gives_sparse:
            return chosen
        wants_array = get_config().get("sparse_interface") == "sparray"
        return csr_array(chosen) if wants_array else csr_matrix(chosen)

    def predict_proba(self, X: Any) -> NDArray[np.floating]:
        """(rows, classes), in the order of `classes_`."""
        outputs = self._outputs(X)
        return np.concatenate([1 - outputs, outputs], 1) if outputs.shape[1] == 1 else outputs

    def predict_log_proba(self, X: Any) -> NDArray[np.floating]:
        """The logarithms of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _targets(self, y: Any, goes_on: bool) -> tuple[NDArray[Any], int, str]:
        if not (goes_on and hasattr(self, "classes_")):
            self.classes_, self._gives_sparse = _classes_of(y), is_sparse(y)
            self._is_multilabel = y.ndim == 2
        if y.ndim == 2:
            if not self._is_multilabel:
                raise ValueError("The object was not fitted with multilabel input.")
            if type_of_target(y) != "multilabel-indicator":
                raise ValueError("A y of several columns must hold only 0 and 1.")
            self._check_classes(np.arange(y.shape[1]))
            return np.where(dense(y), 1, -1), y.shape[1], "logistic"
        labels, inverse = np.unique(y, return_inverse=True)
        self._check_classes(labels)
        place = {label: i for i, label in enumerate(self.classes_.tolist())}
        indices = np.array([place[label] for label in labels.tolist()])[inverse, None]
        if self._is_multilabel:
            return np.where(indices == np.arange(len(place)), 1, -1), len(place), "logistic"
        if len(self.classes_) > 2:
            return indices, len(self.classes_), "softmax"
        return 2 * indices - 1, 1, "logistic"

    def _check_classes(self, labels: NDArray[Any]) -> None:
        given, known = set(labels.tolist()), set(self.classes_.tolist())
        if self.warm_start and given != known:
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {self.classes_}, `y` has {labels}"
            )
        if not given <= known:
            raise ValueError(
                f"`y` has classes not in `self.classes_`, {self.classes_}: {given - known}."
            )

    def _validation_score(self, outputs: NDArray[Any], data: DataSet) -> float:
        if self.out_activation_ == "softmax":
            is_right = outputs.argmax(axis=1) == data.targets[:, 0]
        else:
            is_right = ((outputs > 0.5) == (data.targets > 0)).all(axis=1)
        return float(np.average(is_right, weights=data.weights))
