"""The kernel calls that corrupt a block's rows, once they have been gathered."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tightknit.backends.cpu.memory import Buffer, Layout
from tightknit.core.corruption import Corruption, Jitter, Masking, Swapping
from tightknit.kernels import corruption as kernels


class Corrupter:
    """A builder of the kernel calls for one corruption. With None, it adds none."""

    def __init__(self, kind: Corruption | None, layout: Layout, add: Callable[..., None]) -> None:
        self._kind, self._layout, self._add = kind, layout, add

    def inputs(self, block: Buffer, source: Buffer) -> None:
        """Add the calls for a block of features, which was gathered from `source`."""
        if isinstance(kind := self._kind, Masking):
            rows = map(self._row, (kind.input_columns, kind.hidden_inputs, [kind.most_rate]))
            self._add(kernels.overwrite, block, *rows, if_chosen=True)
        elif isinstance(kind, Swapping):
            columns, rate = self._row(kind.input_columns), self._row([kind.most_rate])
            self._add(kernels.swap, block, columns, source, rate)
        elif isinstance(kind, Jitter):
            self._add(kernels.jitter, block, self._row(np.log([kind.least, kind.most])))

    def targets(self, block: Buffer) -> None:
        width = block.array.shape[1]
        if isinstance(kind := self._kind, Masking) and kind.target_columns is not None:
            rows = map(self._row, (kind.target_columns, np.full(width, np.nan), [kind.most_rate]))
            self._add(kernels.overwrite, block, *rows, if_chosen=False)
        elif isinstance(kind, Swapping):
            rows = map(self._row, (np.arange(width), np.ones(width), [kind.most_rate]))
            self._add(kernels.overwrite, block, *rows, if_chosen=True)
        elif isinstance(kind, Jitter):
            self._add(kernels.compare_intensity, block)

    def _row(self, values: Any) -> Buffer:
        (row := self._layout.matrix(1, len(values)))[:] = values
        return Buffer(row)
