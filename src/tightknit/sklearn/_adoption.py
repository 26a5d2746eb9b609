"""Converting a fitted scikit-learn MLP into tightknit's drop-in replacement."""

from copy import deepcopy
from typing import Any

from sklearn import neural_network
from sklearn.utils.validation import check_is_fitted

from tightknit.sklearn._classifier import MLPClassifier
from tightknit.sklearn._network import flattened
from tightknit.sklearn._regressor import MLPRegressor
from tightknit.sklearn._stochastic import Optimizer, new_optimizer


def from_sklearn(fitted: Any) -> MLPClassifier | MLPRegressor:
    """Return a copy of a fitted scikit-learn MLP that predicts the same and can train further.

    Parameters
    ----------
    fitted : sklearn.neural_network.MLPClassifier or MLPRegressor

    Returns
    -------
    MLPClassifier or MLPRegressor

    Examples
    --------
    >>> from sklearn.neural_network import MLPRegressor
    >>> from tightknit.sklearn import from_sklearn
    >>> theirs = MLPRegressor().partial_fit([[0.0], [1.0]], [0.0, 1.0])
    >>> from_sklearn(theirs).partial_fit([[2.0]], [2.0]).t_
    3
    """
    if not isinstance(fitted, neural_network.MLPClassifier | neural_network.MLPRegressor):
        raise TypeError(
            "from_sklearn takes scikit-learn's MLPClassifier or MLPRegressor; "
            f"got {type(fitted).__module__}.{type(fitted).__name__}."
        )
    check_is_fitted(fitted, "coefs_")
    theirs = deepcopy(vars(fitted))
    mlp = MLPClassifier() if isinstance(fitted, neural_network.MLPClassifier) else MLPRegressor()
    mlp.__dict__.update({name: v for name, v in theirs.items() if not name.startswith("_")})
    mlp._no_improvement_count = theirs.get("_no_improvement_count", 0)
    mlp._optimizer = _optimizer(mlp, theirs.get("_optimizer"))
    mlp._is_multilabel = mlp.out_activation_ == "logistic" and mlp.n_outputs_ > 1
    mlp._gives_sparse = getattr(theirs.get("_label_binarizer"), "sparse_input_", False)
    return mlp


def _optimizer(mlp: MLPClassifier | MLPRegressor, theirs: Any) -> Optimizer | None:
    """Convert scikit-learn's optimiser state to ours, or return None if it is not recognised.

    That state is private and may change. Given None, `partial_fit` starts a new optimiser.
    """
    n_layers = len(mlp.coefs_)

    def moment(arrays: list[Any]) -> Any:
        return flattened(arrays[:n_layers], arrays[n_layers:])

    match mlp.solver, getattr(theirs, "__dict__", None):
        case "adam", {"ms": means, "vs": squares, "t": n_steps}:
            state = {"moments": [moment(means), moment(squares)], "n_steps": n_steps}
        case "sgd", {"velocities": velocities, "learning_rate": rate}:
            state = {"moments": [moment(velocities) / -rate], "rate": rate}
        case _:
            return None
    return new_optimizer(mlp) | state
