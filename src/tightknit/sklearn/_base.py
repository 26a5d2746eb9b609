"""The base class of the drop-in MLPClassifier and MLPRegressor."""

import os
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from tightknit.core.array_checks import finite_array, is_finite
from tightknit.core.data import DataSet, compressed_if_faster
from tightknit.runtime.checks import require
from tightknit.runtime.stored_names import PickledByPublicName
from tightknit.sklearn import _network as network
from tightknit.sklearn._network import Layers
from tightknit.sklearn._objective import TrainingLoss, fit_lbfgs
from tightknit.sklearn._settings import check_parameters, hidden_widths
from tightknit.sklearn._stochastic import Optimizer, fit_stochastic, start_records

_EPOCHS_TO_REPAY_COMPRESSING = 5
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


@dataclass(repr=False, eq=False, kw_only=True)
class MLP(PickledByPublicName, BaseEstimator):
    """The base class of the drop-in MLPs, with their fitting logic and keyword-only parameters.

    Subclasses add the positional parameters.
    """

    _losses: ClassVar[tuple[str, ...]]

    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: int | float = 10
    max_fun: int = 15000

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the network, from new random weights or, with `warm_start`, the current ones.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
        y : array-like of shape (rows,) or (rows, outputs)
        sample_weight : array-like of shape (rows,), optional
        """
        return self._fit(X, y, sample_weight, incremental=False)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Export the network as an ONNX graph, which maps the matrix `X` to predictions.

        Parameters
        ----------
        path : path
            The file to write. Exporting needs `tightknit[onnx]`.
        """
        require("onnx")
        from tightknit.export.onnx.model import write_onnx

        write_onnx(path, self._as_model())

    def to_c(self, path: str | os.PathLike[str]) -> None:
        """Export the network as one C99 file, which needs only `math.h`.

        Parameters
        ----------
        path : path
            The file to write. For `price.c`, the C function is named `price_predict`.
        """
        from tightknit.export.c.model import write_c

        model = self._as_model()
        names = list(getattr(self, "feature_names_in_", model.encoder.schema.by_name()))
        write_c(path, model, names, range(len(names)))

    def _as_model(self) -> Any:
        from tightknit.sklearn._export import as_model

        check_is_fitted(self)
        backend = network.workshop_for(self, np.dtype(np.float32)).backend
        theta = network.flattened(self.coefs_, self.intercepts_).astype(backend.dtype)
        classes = getattr(self, "classes_", None)
        return as_model(backend.architecture, theta, backend.loss.name, classes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Any, y: Any, sample_weight: Any, incremental: bool) -> Self:
        check_parameters(self, self._losses)
        if incremental and self.early_stopping and self.solver != "lbfgs":
            raise ValueError("partial_fit does not support early_stopping=True")
        hidden = hidden_widths(self.hidden_layer_sizes)
        goes_on = self.warm_start or incremental
        is_new = not (goes_on and hasattr(self, "coefs_"))
        X, y = self._validated(X, y, is_new)
        targets, n_outputs, output = self._targets(y, goes_on)
        weights = _checked_weights(sample_weight, X.shape[0])
        generator = check_random_state(self.random_state)
        if is_new:
            self._start([X.shape[1], *hidden, n_outputs], output, generator, X.dtype)

        workshop = network.workshop_for(self, X.dtype)
        architecture, dtype = workshop.backend.architecture, workshop.backend.dtype
        if n_outputs != architecture.widths[-1]:
            raise ValueError(
                f"y needs {n_outputs} outputs; the network has {architecture.widths[-1]}."
            )
        weights = None if weights is None else weights.astype(dtype)
        features = workshop.features(X)
        if not incremental and self.max_iter >= _EPOCHS_TO_REPAY_COMPRESSING:
            features = compressed_if_faster(features)
        data = DataSet(features, np.require(targets, dtype, ["C", "A"]), weights)
        objective = TrainingLoss(workshop.backend, data, self.alpha)
        theta = network.flattened(self.coefs_, self.intercepts_)
        if self.solver == "lbfgs":
            theta = fit_lbfgs(self, objective, theta)
            # SciPy works in float64, and scikit-learn keeps what it gives.
            self.coefs_: Layers = [np.array(weights, np.float64) for weights in self.coefs_]
            self.intercepts_: Layers = [np.array(bias, np.float64) for bias in self.intercepts_]
        else:
            theta = fit_stochastic(self, objective, theta, workshop, generator, incremental)
        network.store(self, architecture, theta)
        if not is_finite(theta):
            raise ValueError(
                "Solver produced non-finite parameter weights. The input data may contain large "
                "values and need to be preprocessed."
            )
        return self

    def _start(
        self, widths: list[int], output: str, generator: np.random.RandomState, dtype: np.dtype[Any]
    ) -> None:
        self.n_iter_ = self.t_ = 0
        self._optimizer: Optimizer | None = None
        self.n_layers_, self.n_outputs_, self.out_activation_ = len(widths), widths[-1], output
        layers = network.random_layers(widths, self.activation, generator, dtype)
        self.coefs_, self.intercepts_ = layers
        if self.solver != "lbfgs":
            start_records(self)

    def _validated(self, X: Any, y: Any, is_new: bool) -> tuple[Any, Any]:
        if is_new or not (self._is_plain(X) and _is_plain_column(y, len(X))):
            X, y = validate_data(
                self,
                X,
                y,
                accept_sparse=["csr", "csc"],
                multi_output=True,
                y_numeric=self.loss != "log_loss",
                dtype=(np.float64, np.float32),
                reset=is_new,
            )
        return X, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y

    def _outputs(self, X: Any) -> NDArray[np.floating]:
        if not self._is_plain(X):
            check_is_fitted(self)
            X = validate_data(self, X, accept_sparse=["csr", "csc"], reset=False)
        return network.outputs_of(self, X)

    def _is_plain(self, X: Any) -> bool:
        """Return whether X is already a valid float array, and so can skip `validate_data`.

        That check takes longer than training on a small batch.
        """
        is_array = type(X) is np.ndarray and X.dtype in _FLOATS and X.size > 0
        fits = is_array and X.shape[1:] == (getattr(self, "n_features_in_", None),)
        return fits and not hasattr(self, "feature_names_in_") and is_finite(X)

    def _targets(self, y: Any, goes_on: bool) -> tuple[NDArray[Any], int, str]:
        """Return y as the targets of a `DataSet`, the number of outputs, and `out_activation_`.

        `goes_on` says whether this fit continues any earlier one, by `warm_start` or `partial_fit`.
        """
        raise NotImplementedError

    def _validation_score(self, outputs: NDArray[Any], data: DataSet) -> float:
        raise NotImplementedError


def _is_plain_column(y: Any, n_rows: int) -> bool:
    is_column = type(y) is np.ndarray and y.shape == (n_rows,) and y.dtype.kind in "biuf"
    return is_column and bool(np.isfinite(y).all())


def _checked_weights(sample_weight: Any, n_rows: int) -> NDArray[Any] | None:
    """Validate the sample weights. As in scikit-learn, they may be negative."""
    if sample_weight is None:
        return None
    given = np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = finite_array("sample_weight", given, np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}.")
    if not weights.any():
        raise ValueError("Every sample weight is zero; at least one must be non-zero.")
    return weights


def is_stochastic(mlp: MLP) -> bool:
    """Return True if the solver supports `partial_fit`, and otherwise raise AttributeError."""
    if mlp.solver not in ("sgd", "adam"):
        raise AttributeError(f"partial_fit needs solver='sgd' or 'adam', not {mlp.solver!r}.")
    return True
