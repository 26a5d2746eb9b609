"""The inputs of the members that hold out one fold, which owe nothing to that fold's targets."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.architecture import Architecture
from tightknit.core.problem import Vector
from tightknit.runtime.stored_names import stored


@stored("fold_inputs", "held_out start values dropped")
@dataclass(frozen=True)
class FoldInputs:
    """How one fold's inputs differ from those of the model's encoder, which is fitted on all rows.

    The fold has its own values of the supervised inputs, such as target encodings. It also lacks
    the inputs that its training rows gave no evidence for. Its members are trained without those,
    and get weights of zero for them in the model.
    """

    held_out: NDArray[np.bool_]
    start: int = 0  # the encoded matrix's first supervised column
    values: NDArray[np.floating] = field(default_factory=lambda: np.empty((0, 0)))
    dropped: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))  # columns

    def for_all_rows(self) -> "FoldInputs":
        """Return the inputs for a refit on all rows: the same columns, with the model's values."""
        return FoldInputs(np.zeros_like(self.held_out), dropped=self.dropped)

    def written(self, features: Any, rows: Any = slice(None)) -> Any:
        """Return some `rows` of the encoded matrix `features`, with this fold's values."""
        if not self.values.size:
            return features if isinstance(rows, slice) else features[rows]
        chosen = np.array(features[rows], order="C")
        chosen[:, self.start : self.start + self.values.shape[1]] = self.values[rows]
        return chosen

    def matrix(self, features: Any) -> Any:
        """Return the matrix that the fold's members are trained on, from the encoded `features`."""
        if not len(self.dropped):
            return self.written(features)
        return self.written(features).take(self._kept(features.shape[1]), axis=1)

    def architecture(self, whole: Architecture) -> Architecture:
        """Return the model's architecture `whole`, less the inputs that the fold lacks."""
        n_direct = int(np.sum(self.dropped < whole.n_direct))
        n_curves = whole.embeddings.n_curves - (len(self.dropped) - n_direct)
        embeddings = replace(whole.embeddings, n_curves=n_curves)
        widths = whole.n_direct - n_direct + embeddings.width, *whole.widths[1:]
        return replace(whole, widths=widths, embeddings=embeddings)

    def narrowed(self, theta: Vector, whole: Architecture) -> Vector:
        """Return the fold's part of the parameters `theta` of the model's architecture."""
        return theta[self._parameters(whole)] if len(self.dropped) else theta

    def widened(self, theta: Vector, whole: Architecture) -> Vector:
        """Return the fold's parameters `theta` in the model's architecture."""
        if not len(self.dropped):
            return theta
        wide = whole.spread({key: key[0] == "scale" for key in whole.parts}).astype(theta.dtype)
        wide[self._parameters(whole)] = theta
        return wide

    def _kept(self, n_columns: int) -> NDArray[np.intp]:
        return np.delete(np.arange(n_columns), self.dropped)

    def _parameters(self, whole: Architecture) -> NDArray[np.bool_]:
        """Return a mask of the parameters of `whole` that the fold's members have."""
        n_inputs = np.ones(whole.n_features, np.intp)  # of the first layer, from each column
        for lookup in whole.lookups:
            n_inputs[lookup.positions] = lookup.width
        is_used = np.repeat(~np.isin(np.arange(whole.n_features), self.dropped), n_inputs)
        views = whole.views(is_kept := np.ones(whole.n_parameters, bool))
        views["weights", 0][:] = is_used[:, None]
        if whole.scaled:
            views["scale", 0][:] = is_used
        if whole.embeddings.n_curves:
            views["curves", 0][:] = is_used[whole.lookups[0].inputs]
        return is_kept
