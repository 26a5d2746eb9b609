"""A network's shape, and where each of its arrays lies in the flat parameter vector."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tightknit.core.activations import check_activation
from tightknit.core.arrays import Array
from tightknit.runtime.caching import cached_property
from tightknit.runtime.checks import (
    check_count,
    check_flag,
    check_limit,
    refuse_setting,
)
from tightknit.runtime.stored_names import stored

Role = Literal["weights", "bias", "curves", "levels", "scale", "mix"]
Key = tuple[Role, int]  # a parameter array's role and its layer's index


class Lookup(NamedTuple):
    """The feature columns that index one embedding table, and the layer inputs that it fills.

    `role` is "curves" for the table of numeric features, or "levels" for that of categorical ones.
    """

    role: Literal["curves", "levels"]
    positions: slice  # the columns of the feature matrix that index the table
    inputs: slice  # the first layer's inputs that receive the embeddings
    width: int  # the embedding's dimension


@stored("embeddings", "n_curves curve_width n_knots n_categories category_width n_levels")
@dataclass(frozen=True)
class Embeddings:
    """The sizes of the learned embeddings of numeric features (curves) and categorical ones.

    A row of features ends with one *position* for each curve, and then one for each categorical
    feature. A position p selects row p of an embedding table, and a fractional one interpolates
    linearly between the two neighbouring rows. Each curve has its own columns of the table
    `basis @ theta["curves"]`. Each categorical feature has its own rows of the table
    `theta["levels"]`. The first layer receives the embeddings in place of the positions.
    """

    n_curves: int = 0
    curve_width: int = 4
    n_knots: int = 2
    n_categories: int = 0
    category_width: int = 8
    n_levels: int = 2  # the total over all categorical features

    @property
    def n_positions(self) -> int:
        return self.n_curves + self.n_categories

    @property
    def width(self) -> int:
        return self.n_curves * self.curve_width + self.n_categories * self.category_width

    @property
    def basis(self) -> NDArray[np.float64]:
        return _basis(self.n_knots)

    def lookups(self, n_direct: int) -> list[Lookup]:
        """Return a `Lookup` for each embedding table in use.

        `n_direct` is the number of features at the start of a row that have no embedding.
        """
        position, column = n_direct + self.n_curves, n_direct + self.n_curves * self.curve_width
        stops = n_direct + self.n_positions, n_direct + self.width
        curves = slice(n_direct, position), slice(n_direct, column), self.curve_width
        levels = slice(position, stops[0]), slice(column, stops[1]), self.category_width
        both = Lookup("curves", *curves), Lookup("levels", *levels)
        return [lookup for lookup in both if lookup.positions.stop > lookup.positions.start]


@cache
def _basis(n_knots: int) -> NDArray[np.float64]:
    """Return the basis of the piecewise-linear numeric embeddings, of shape (n_knots, n_knots - 1).

    Each column is a centred step function that rises between two neighbouring knots, so each
    parameter is the embedding's rise from one knot to the next. Every parameter then learns from
    all rows, and weight decay pulls the embedding towards a flat line, not towards zero at each
    knot.
    """
    gaps = np.arange(1, n_knots)
    steps = (np.arange(n_knots)[:, None] >= gaps) - (1 - gaps / n_knots)
    return steps / np.sqrt(np.mean(np.sum(steps * steps, axis=1)))


def _he(generator: np.random.Generator, n_inputs: int, n_outputs: int) -> Callable[..., Array]:
    """Return the sampler of He et al. (2015): normal, with a variance of 2 / inputs."""
    return partial(generator.normal, scale=np.sqrt(2 / n_inputs))


def _glorot(generator: np.random.Generator, n_inputs: int, n_outputs: int) -> Callable[..., Array]:
    """Return the sampler of Glorot and Bengio (2010): uniform, of variance 2 / (in + out)."""
    bound = np.sqrt(6 / (n_inputs + n_outputs))
    return partial(generator.uniform, -bound, bound)


INITIALISERS = {"he": _he, "glorot": _glorot}


class Part(NamedTuple):
    """The offset and shape of one row-major array within the flat parameter vector theta."""

    start: int
    rows: int
    columns: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.rows * self.columns)


@stored("architecture", "widths activations output bias embeddings scaled mixed")
@dataclass(frozen=True)
class Architecture:
    """A network's layer sizes and activations, and the layout of its flat parameter vector.

    It holds no weights. A layer's weights have the shape (inputs, outputs), and its bias (1,
    outputs).
    """

    widths: tuple[int, ...]
    activations: tuple[str, ...]  # one for each hidden layer
    output: str = "identity"
    bias: bool = True
    # Embeddings and scaling precede the first layer. widths[0] counts that layer's inputs.
    embeddings: Embeddings = field(default_factory=Embeddings)
    scaled: bool = False  # whether each input is multiplied by its own learned scale
    # Whether each hidden unit outputs s + mix * (activation(s) - s), with its own learned mix.
    mixed: bool = False

    @classmethod
    def checked(cls, widths: Any, activation: Any, output: Any, bias: Any) -> "Architecture":
        """Validate a user's arguments and return the architecture that they describe."""
        if np.ndim(widths) != 1 or len(widths) < 2:
            raise ValueError(
                f"widths must list the inputs, any hidden layers and the outputs; got {widths!r}."
            )
        widths = tuple(check_count("each width", width) for width in widths)
        n_parameters = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
        check_limit("parameters in one network", n_parameters, "Use narrower layers.")
        n_hidden = len(widths) - 2
        if np.ndim(activation) == 0:
            activation = [check_activation("activation", activation)] * n_hidden
        if len(activation) != n_hidden:
            rule = f"be one name, or one for each of the {n_hidden} hidden layers"
            refuse_setting("activation", rule, len(activation))
        return cls(
            widths,
            tuple(check_activation("activation", name) for name in activation),
            check_activation("output", output),
            check_flag("bias", bias),
        )

    @property
    def n_layers(self) -> int:
        return len(self.widths) - 1

    @property
    def n_features(self) -> int:
        return self.n_direct + self.embeddings.n_positions

    @property
    def n_direct(self) -> int:
        """The number of leading features that reach the first layer without an embedding."""
        return self.widths[0] - self.embeddings.width

    @property
    def is_plain(self) -> bool:
        """Whether it has weights and biases alone: no embeddings, input scales or mixes."""
        return not (self.lookups or self.scaled or self.mixed)

    @cached_property
    def lookups(self) -> list[Lookup]:
        return self.embeddings.lookups(self.n_direct)

    @cached_property
    def parts(self) -> dict[Key, Part]:
        """The offset and shape of each parameter array within the flat parameter vector.

        The keys are pairs of the array's kind and its layer, such as ("weights", 0).
        """
        shapes: dict[Key, tuple[int, int]] = {}
        for layer, (n_inputs, n_outputs) in enumerate(pairwise(self.widths)):
            shapes["weights", layer] = n_inputs, n_outputs
            if self.bias:
                shapes["bias", layer] = 1, n_outputs
            if self.mixed and layer < self.n_layers - 1:
                shapes["mix", layer] = 1, n_outputs
        embeddings = self.embeddings
        if embeddings.n_curves:
            n_terms = embeddings.basis.shape[1]
            shapes["curves", 0] = n_terms, embeddings.n_curves * embeddings.curve_width
        if embeddings.n_categories:
            shapes["levels", 0] = embeddings.n_levels, embeddings.category_width
        if self.scaled:
            shapes["scale", 0] = 1, self.widths[0]
        parts, start = {}, 0
        for key, (rows, columns) in shapes.items():
            parts[key] = Part(start, rows, columns)
            start += rows * columns
        return parts

    @cached_property
    def n_parameters(self) -> int:
        return sum(part.rows * part.columns for part in self.parts.values())

    def row_work(self, density: float = 1.0) -> int:
        """Estimate the cost of one row's forward pass, in multiply-adds.

        `density` is the fraction of a row's features that are stored, which is below 1 for sparse
        data. Each unit adds a fixed cost of 20 multiply-adds.
        """
        widths = round(self.widths[0] * density), *self.widths[1:]
        return sum(inputs * outputs for inputs, outputs in pairwise(widths)) + 20 * sum(widths)

    def views(self, theta: NDArray[Any]) -> dict[Key, Array]:
        """Return each parameter array as a two-dimensional view of theta."""
        return {
            key: theta[part.span].reshape(part.rows, part.columns)
            for key, part in self.parts.items()
        }

    def spread(self, per_part: dict[Key, float]) -> NDArray[np.float64]:
        """Return a vector like theta, where each parameter has its array's number in `per_part`."""
        sizes = [part.rows * part.columns for part in self.parts.values()]
        return np.repeat([per_part[key] for key in self.parts], sizes).astype(np.float64)

    def random_theta(
        self, generator: np.random.Generator, dtype: DTypeLike = float, scheme: str = "he"
    ) -> Array:
        """Return parameters with random weights, from one of `INITIALISERS`, and zero biases."""
        theta = np.zeros(self.n_parameters, dtype)
        for (role, _), view in self.views(theta).items():
            if role == "weights":
                draw = INITIALISERS[scheme](generator, *view.shape)
                # Drawing in chunks gives both precisions the same numbers with no large copy.
                for rows in np.array_split(view, 1 + view.size // 1_000_000):
                    rows[:] = draw(size=rows.shape)
        return theta
