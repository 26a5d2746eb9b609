"""A list of kernel calls, as the compiled loop reads it."""

from functools import cached_property
from typing import Any

import numpy as np

from tightknit.backends.cpu.memory import Buffer, address_of
from tightknit.kernels.compiler import Kernel, compile_kernel, runtime_parameters
from tightknit.kernels.records import CALL
from tightknit.kernels.targets import Target


class Program:
    def __init__(self, target: Target, dtype: np.dtype[Any]) -> None:
        self._target, self._dtype = target, dtype
        self._calls: list[tuple[Any, tuple[Buffer | float, ...]]] = []

    def add(self, kernel: Kernel, *arguments: Buffer | float, **options: Any) -> None:
        """Appends a call. Each choice of options is compiled apart, on first use."""
        assert len(arguments) == len(runtime_parameters(kernel)), kernel.__name__
        options = (kernel.__kwdefaults__ or {}) | options
        self._calls.append(
            (compile_kernel(kernel, self._target, self._dtype, **options), arguments)
        )

    def extend(self, other: "Program") -> None:
        self._calls += other._calls

    @cached_property
    def address(self) -> int:
        """Where the finished program lies."""
        self._records = np.zeros(len(self._calls) + 1, CALL)
        for i, (compiled, arguments) in enumerate(self._calls):
            self._records["kernel"][i] = compiled.address
            self._records["arguments"][i, : len(arguments)] = [_slot(a) for a in arguments]
        return address_of(self._records)


def _slot(argument: Buffer | float) -> int:
    if isinstance(argument, Buffer):
        return argument.address
    if isinstance(argument, float):
        return int(np.float64(argument).view(np.int64))
    return argument
