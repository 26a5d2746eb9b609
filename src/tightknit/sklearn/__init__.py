"""Drop-in replacements for scikit-learn's MLP classes. See docs/from-scikit-learn.md."""

from tightknit.sklearn._adoption import from_sklearn
from tightknit.sklearn._classifier import MLPClassifier
from tightknit.sklearn._regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor", "from_sklearn"]
