"""The drop-in replacement for scikit-learn's MLPClassifier."""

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
    """Return the sorted classes of y.

    `LabelBinarizer` takes as long as a small fit, so it is skipped for integer labels with few
    distinct values.
    """
    if y.ndim == 1 and y.dtype.kind in "iu" and 2 * len(classes := np.unique(y)) < len(y):
        return np.asarray(classes)
    return np.asarray(LabelBinarizer().fit(y).classes_)


@dataclass(repr=False, eq=False)
class MLPClassifier(ClassifierMixin, MLP):
    """A drop-in replacement for `sklearn.neural_network.MLPClassifier`.

    It follows the same training steps, on tightknit's engine. docs/from-scikit-learn.md lists the
    differences.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(100,)
    activation : {"identity", "logistic", "tanh", "relu"}, default="relu"
    solver : {"adam", "sgd", "lbfgs"}, default="adam"
    alpha : float, default=0.0001
        The strength of the L2 penalty on the weights.
    batch_size : int or "auto", default="auto"
        The number of rows in a mini-batch. "auto" means min(200, rows).
    learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
        The learning-rate schedule, for solver="sgd".
    learning_rate_init, power_t : float, default=0.001, 0.5
        The initial learning rate, and the exponent of its decay under "invscaling".
    max_iter, max_fun : int, default=200, 15000
        The maximum number of epochs or iterations, and of loss evaluations under lbfgs.
    shuffle : bool, default=True
    random_state : int or RandomState, optional
    tol, n_iter_no_change : float and int, default=1e-4, 10
        Training stops when more than `n_iter_no_change` epochs in a row improve by less than `tol`.
        The "adaptive" schedule lowers its rate first. For lbfgs, `tol` is the gradient's tolerance.
    verbose : bool, default=False
    warm_start : bool, default=False
        Whether `fit` continues from the current weights.
    momentum, nesterovs_momentum : float and bool, default=0.9, True
        The momentum for solver="sgd", and whether it is Nesterov's.
    early_stopping, validation_fraction : bool and float, default=False, 0.1
        Whether to stop early on a validation set's score, and the fraction of rows in that set.
    beta_1, beta_2, epsilon : float, default=0.9, 0.999, 1e-8
        The decay rates of Adam's two moments, and its constant for numerical stability.

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        Each layer's weights, as (inputs, outputs), and biases. They may be edited.
    loss_, best_loss_, loss_curve_, validation_scores_, best_validation_score_
        The training loss and the validation scores, as in scikit-learn.
    n_iter_, t_ : int
        The number of epochs or lbfgs iterations in the last call, and the total number of training
        rows that sgd or adam has seen.
    n_layers_, n_outputs_, out_activation_, n_features_in_, feature_names_in_
        The network's shape, and its inputs.
    classes_ : ndarray

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from tightknit.sklearn import MLPClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> MLPClassifier(early_stopping=True).fit(X, y).predict(X).shape
    (1797,)
    """

    loss = "log_loss"
    _losses = (loss,)
    _is_multilabel = False
    _gives_sparse = False  # multilabel predictions are sparse if y was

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
        """Train for one epoch on these rows. The first call must list every class in `classes`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
        y : array-like of shape (rows,) or (rows, outputs)
        sample_weight : array-like of shape (rows,), optional
        classes : array-like, optional
        """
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
        """Predict each row's class or, if multilabel, a (rows, labels) matrix of 0 and 1.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
        """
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
        """Return class probabilities, of shape (rows, classes), in the order of `classes_`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
        """
        outputs = self._outputs(X)
        return np.concatenate([1 - outputs, outputs], 1) if outputs.shape[1] == 1 else outputs

    def predict_log_proba(self, X: Any) -> NDArray[np.floating]:
        """Return the logarithms of the probabilities from `predict_proba`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
        """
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
