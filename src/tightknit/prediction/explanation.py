"""The result of `explain`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.checks import require


@dataclass(frozen=True, eq=False)
class Explanation:
    """Shapley values. A row's values and its base value add up to its prediction.

    For a classifier, they add up to the log-odds or, if it gives no probabilities, to the decision
    value.

    Attributes
    ----------
    values : ndarray of shape (rows, columns) or (rows, columns, outputs)
    base_values : ndarray of shape (rows,) or (rows, outputs)
        The mean prediction on the background.
    data : ndarray of shape (rows, columns)
        The cells as they were read: numbers, or objects if there are labels or dates.
    feature_names : list of str
    output_names : list of str
        What each output is about. Of two classes, that is the positive one.
    """

    values: Floats
    base_values: Floats
    data: NDArray[Any]
    feature_names: list[str]
    output_names: list[str]

    def to_shap(self) -> Any:
        """Return the values as a `shap.Explanation`, for shap's plots. This needs shap."""
        require("shap")
        import shap

        # shap colours and places points by `data`, so categories become their ranks. It
        # prints `labels`, which must be numbers or text.
        numbers, labels = self.data, None
        if self.data.dtype == object:
            numbers = np.column_stack(list(map(_as_numbers, self.data.T)))
            labels = np.where(np.equal(self.data, np.array(None)), "missing", self.data)
        outputs = self.output_names if self.values.ndim == 3 else None
        parts = self.values, self.base_values, numbers, labels
        return shap.Explanation(*parts, feature_names=self.feature_names, output_names=outputs)


def _as_numbers(cells: NDArray[np.object_]) -> Floats:
    if all(isinstance(cell, float) for cell in cells):
        return cells.astype(np.float64)
    ranks = np.unique(cells.astype(str), return_inverse=True)[1]
    return np.where([cell is None for cell in cells], np.nan, ranks)
