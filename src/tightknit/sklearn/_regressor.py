"""The drop-in replacement for scikit-learn's MLPRegressor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from tightknit.core.data import DataSet, dense
from tightknit.sklearn._base import MLP, is_stochastic


@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, MLP):
    """A drop-in replacement for `sklearn.neural_network.MLPRegressor`.

    It follows the same training steps, on tightknit's engine. docs/from-scikit-learn.md lists the
    differences.

    Parameters
    ----------
    loss : {"squared_error", "poisson"}, default="squared_error"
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

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tightknit.sklearn import MLPRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> MLPRegressor(early_stopping=True).fit(X, y).predict(X).shape
    (442,)
    """

    _losses = "squared_error", "poisson"

    loss: str = "squared_error"
    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str = "relu"

    @available_if(is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Train for one epoch on these rows, keeping the optimiser's state from the last call.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
        y : array-like of shape (rows,) or (rows, outputs)
        sample_weight : array-like of shape (rows,), optional
        """
        return self._fit(X, y, sample_weight, incremental=True)

    def predict(self, X: Any) -> NDArray[np.floating]:
        """Return predictions, of shape (rows,) for one target and otherwise (rows, targets).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
        """
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _targets(self, y: Any, goes_on: bool) -> tuple[NDArray[Any], int, str]:
        targets = dense(y).reshape(y.shape[0], -1)
        if targets.dtype.kind in "SU":
            raise TypeError(f"y must hold numbers; it has the dtype {targets.dtype}.")
        return targets, targets.shape[1], "exp" if self.loss == "poisson" else "identity"

    def _validation_score(self, outputs: NDArray[Any], data: DataSet) -> float:
        if not np.isfinite(outputs).all():
            return np.nan
        return float(r2_score(data.targets, outputs, sample_weight=data.weights))
