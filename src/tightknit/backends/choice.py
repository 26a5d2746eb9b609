"""Choosing a back end, a device and MPI ranks from the user's settings."""

import re
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tightknit.backends.mpi import Communicator
from tightknit.backends.reference.backend import Reference
from tightknit.core.architecture import Architecture
from tightknit.core.backend import Backend
from tightknit.core.losses import Loss
from tightknit.runtime.checks import check_choice, refuse_setting, require
from tightknit.runtime.diagnostics import InputError, advice, option
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.runtime.threads import resolve_threads


class Hardware(NamedTuple):
    n_jobs: int | None = None
    device: str = "cpu"


def make_backend(
    architecture: Architecture,
    loss: Loss,
    dtype: np.dtype[Any],
    n_jobs: int | None = None,
    device: str = "cpu",
    name: str | None = None,
) -> Backend:
    n_threads = resolve_threads(n_jobs)
    if name is not None:
        check_choice("backend", name, ("cpu", "reference"))
    if (card := check_device(device)) is not None:
        if name == "cpu":
            raise ValueError(f"backend='cpu' cannot run on device={device!r}. Leave it unset.")
        from tightknit.backends.gpu.backend import Gpu

        return Gpu(architecture, loss, dtype, device=card)
    if name == "reference":
        return Reference(architecture, loss, dtype)
    from tightknit.backends.cpu.engine import Engine  # loads LLVM

    return Engine(architecture, loss, dtype, n_threads)


def check_device(device: Any) -> Any:
    """Return the `torch.device`, or None for the CPU. Raise an error if it cannot be used."""
    if not (isinstance(device, str) and re.fullmatch(r"cpu|cuda(:[0-9]+)?", device)):
        refuse_setting("device", "be cpu, cuda or one GPU, as in cuda:1", device)
    if device == "cpu":
        return None
    require("gpu", f"device={device!r}")
    from tightknit.backends.gpu import card

    return card.find_card(device)


def unpickled_device(device: str) -> str:
    """Return the device that an unpickled object should use.

    That is its stored `device` if available, and otherwise "cpu", with a warning. An error would be
    no help, since a user cannot change the device before unpickling.
    """
    try:
        check_device(device)
    except (ModuleNotFoundError, ValueError) as error:
        warnings.warn(f"What was unpickled now has device='cpu'. {error}", stacklevel=3)
        return "cpu"
    return device


def ranks_of(comm: Any) -> Ranks:
    """Return the `Ranks` for an mpi4py communicator, or the single process for None."""
    if comm is None or isinstance(comm, Ranks):
        return comm or ALONE
    if not isinstance(comm, getattr(sys.modules.get("mpi4py.MPI"), "Intracomm", ())):
        raise TypeError(f"comm must be an mpi4py communicator, like MPI.COMM_WORLD; got {comm!r}.")
    ranks = Communicator(comm, working_clock)
    return ranks if ranks.size > 1 else ALONE


def clock_of(ranks: Ranks) -> Callable[[], float]:
    """Return the clock for time limits, which is synchronised across ranks under MPI."""
    return ranks.clock if isinstance(ranks, Communicator) else working_clock


def check_bfloat16(device: str) -> None:
    from tightknit.kernels.targets import current_target, has_bfloat16

    asked, other = option("precision", "bfloat16"), advice("precision", "float32")
    if device != "cpu":
        raise InputError(f"{asked} is for the CPU. On a GPU, use {other}.")
    if not has_bfloat16(current_target()):
        raise InputError(
            f"{asked} needs a CPU with the AVX512-BF16 instructions, as AMD's have since Zen 4. "
            f"Here they are missing or switched off; use {other}."
        )


def has_quick_bfloat16(device: str) -> bool:
    from tightknit.kernels.targets import bfloat16_is_quicker, current_target, has_bfloat16

    return device == "cpu" and has_bfloat16(current_target()) and bfloat16_is_quicker()


def bfloat16_pays(architecture: Architecture, batch_size: int) -> bool:
    """Return whether bfloat16 would speed up training on this CPU.

    Small matrix products do not repay the cost of rounding their operands.
    """
    return has_quick_bfloat16("cpu") and batch_size >= 32 and max(architecture.widths[1:]) >= 64


def working_clock() -> float:
    """Return a clock reading in seconds that excludes the time spent compiling kernels.

    Time limits use this clock, so that compilation does not shorten a first run.
    """
    from tightknit.kernels.compiler import seconds_compiling

    return time.time() - seconds_compiling()
