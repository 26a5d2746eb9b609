"""Growing a network of one hidden layer, by greedily adding the units that help most."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from tightknit.core.arrays import Floats
from tightknit.mathematics.network import Network

_N_CANDIDATES = 256
_MOST_POINTS = 4000
_RIDGE = 1e-11  # keeps units from cancelling each other with huge weights


@dataclass(frozen=True)
class Units:
    """A network of one hidden layer: tanh(x @ slopes + offsets) @ heights + level."""

    slopes: Floats  # (inputs, units)
    offsets: Floats
    heights: Floats
    level: float

    penalty = 0.1  # the size of the L2 penalty in training, as a fraction of the loss

    @classmethod
    def none(cls, n_inputs: int) -> "Units":
        """Return a network with no hidden units yet."""
        return cls(np.empty((n_inputs, 0)), np.empty(0), np.empty(0), 0.0)

    def at(self, theta: Floats) -> "Units":
        """Return a network of the same shape, with the parameters theta."""
        (slopes, offsets), (heights, level) = self.network.unpack(theta)
        assert offsets is not None and level is not None
        return Units(slopes.T, offsets, heights[0], level.item())

    def grown(self, count: int, points: Floats, values: Floats, generator: Generator) -> "Units":
        """Return the network with `count` more hidden units, chosen greedily.

        Each is the random candidate that lowers the squared error most, with a handicap for steep
        ones. Candidates are centred where the error is large. All output weights are then refitted.
        """
        rows = generator.permutation(len(points))[: max(_MOST_POINTS, 8 * len(self.offsets))]
        points, values = points[rows], values[rows]
        basis = np.linalg.qr(_columns(points, self.slopes, self.offsets))[0]
        misses = values - basis @ (basis.T @ values)
        n_candidates = max(_N_CANDIDATES, 4 * count)
        slopes, offsets = _candidates(self, n_candidates, points, misses, generator)
        columns = np.tanh(points @ slopes + offsets)
        columns -= basis @ (basis.T @ columns)
        # A steep unit helps a little anywhere but is hard to train, so it must gain much more
        # to be chosen.
        usual = 3 * np.median(self.steepness) if len(self.offsets) else 3
        favour = np.minimum(1, usual / np.linalg.norm(slopes, axis=0))
        ridge, chosen = _RIDGE * len(points), list[int]()
        for _ in range(count):
            squares = np.einsum("ij,ij->j", columns, columns) + ridge
            gains = favour * np.square(misses @ columns) / squares
            gains[chosen] = -1
            chosen.append(int(gains.argmax()))
            direction = columns[:, chosen[-1]] / squares[chosen[-1]] ** 0.5
            misses = misses - direction * (direction @ misses)
            columns -= np.outer(direction, direction @ columns)

        slopes = np.hstack([self.slopes, slopes[:, chosen]])
        offsets = np.append(self.offsets, offsets[chosen])
        columns = _columns(points, slopes, offsets)
        start = np.array([self.level, *self.heights, *[0] * count])
        normal = columns.T @ columns + ridge * np.eye(len(start))
        fitted = start + np.linalg.solve(normal, columns.T @ (values - columns @ start))
        return Units(slopes, offsets, fitted[1:], fitted[0])

    def n_parameters(self, width: int) -> int:
        return width * (len(self.slopes) + 2) + 1

    @property
    def width(self) -> int:
        return len(self.offsets)

    @property
    def network(self) -> Network:
        return Network([*self.slopes.shape, 1], "tanh")

    @property
    def steepness(self) -> Floats:
        """The norm of each hidden unit's input weights."""
        return np.asarray(np.linalg.norm(self.slopes, axis=0))

    @property
    def theta(self) -> Floats:
        return np.concatenate([self.slopes.ravel(), self.offsets, self.heights, [self.level]])


def _columns(points: Floats, slopes: Floats, offsets: Floats) -> Floats:
    return np.column_stack([np.ones(len(points)), np.tanh(points @ slopes + offsets)])


def _candidates(
    units: Units, count: int, points: Floats, misses: Floats, generator: Generator
) -> tuple[Floats, Floats]:
    """Return the input weights and biases of `count` random candidate hidden units.

    The units tend to be centred near points whose residuals, `misses`, are large.
    """
    chances = np.square(misses) + 1e-300
    centres = points[generator.choice(len(points), count, p=chances / chances.sum())]
    steepest = 4 * units.steepness.max(initial=2.0)
    slopes = generator.normal(size=centres.T.shape)
    slopes *= 0.5 * (2 * steepest) ** generator.random(count) / np.linalg.norm(slopes, axis=0)
    return slopes, 0.5 * generator.normal(size=count) - np.sum(slopes * centres.T, axis=0)
