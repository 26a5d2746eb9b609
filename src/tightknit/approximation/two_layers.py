"""A network of two hidden layers, for functions with too many inputs for one layer."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from tightknit.core.arrays import Floats
from tightknit.mathematics.network import Network

_ACTIVATIONS = "sin(s)", "tanh"


@dataclass(frozen=True)
class TwoLayers:
    """A growable network whose second hidden layer is half as wide as its first.

    It has the same interface as `Units`.
    """

    n_inputs: int
    width: int = 0
    theta: Floats = field(default_factory=lambda: np.empty(0))

    # The size of the L2 penalty, as a fraction of the loss. More would pull both layers to zero,
    # where neither has a gradient.
    penalty = 1e-4

    @property
    def network(self) -> Network:
        return self._network(self.width)

    def n_parameters(self, width: int) -> int:
        return width * (self.n_inputs + 1) + (width + 2) * -(-width // 2) + 1

    def at(self, theta: Floats) -> "TwoLayers":
        return replace(self, theta=theta)

    def grown(
        self, count: int, points: Floats, values: Floats, generator: Generator
    ) -> "TwoLayers":
        """Return the network widened by `count` random units.

        Weights from new units to existing ones start at zero, so the function is unchanged.
        """
        network = self._network(self.width + count)
        layers = network.unpack(theta := np.zeros(network.n_parameters))
        old = self.network.unpack(self.theta) if self.width else []
        for m, (weights, biases) in enumerate(layers):
            assert biases is not None
            weights[:] = generator.normal(scale=len(weights.T) ** -0.5, size=weights.shape)
            biases[:] = generator.normal(scale=1 if m == 0 else 0.3, size=len(biases))
            for kept, kept_biases in old[m : m + 1]:
                weights[: len(kept)] = 0
                weights[: len(kept), : len(kept.T)], biases[: len(kept)] = kept, kept_biases
        return TwoLayers(self.n_inputs, self.width + count, theta)

    def _network(self, width: int) -> Network:
        return Network([self.n_inputs, width, -(-width // 2), 1], _ACTIVATIONS)
