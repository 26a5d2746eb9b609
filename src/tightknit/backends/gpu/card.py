"""Selecting the GPU, copying arrays to it, and handling out-of-memory errors."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import DTypeLike

from tightknit.runtime.diagnostics import InputError, advice, option

T = TypeVar("T")


def find_card(name: str) -> torch.device:
    """Return the device for "cuda" or "cuda:N", or raise an error that says why it is unusable."""
    number, n_cards = name.partition(":")[2], torch.cuda.device_count()
    if not torch.backends.cuda.is_built():
        reason = f"PyTorch {torch.__version__} was built without CUDA. Install a CUDA build"
    elif not torch.cuda.is_available():
        reason = "PyTorch finds no NVIDIA GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    elif number and int(number) >= n_cards:
        reason = f"the last GPU is cuda:{n_cards - 1}. Name one of them"
    else:
        return torch.device("cuda", int(number) if number else torch.cuda.current_device())
    remedy = f"{reason}, or use {advice('device', 'cpu')}"
    raise InputError(f"{option('device', name)} cannot be used: {remedy}.")


def sent(values: Any, dtype: DTypeLike, device: torch.device) -> torch.Tensor:
    """Copy an array to the GPU as a tensor of this dtype."""
    array = np.ascontiguousarray(values, dtype)
    # NumPy counts a single reversed row as contiguous, but PyTorch rejects negative strides.
    return torch.tensor(array.copy() if min(array.strides) < 0 else array, device=device)


def if_room(make: Callable[[], T], spare_bytes: int, device: torch.device) -> T | None:
    """Return `make()`, or None if it would not leave `spare_bytes` of GPU memory free."""
    try:
        _spare = torch.empty(spare_bytes, dtype=torch.uint8, device=device)
        return make()
    except RuntimeError as error:
        if not _is_full(error):
            raise
        return None


@contextmanager
def naming(cure: str) -> Iterator[None]:
    """Wrap GPU work: disable TF32, and turn out-of-memory errors into a MemoryError.

    The error's message suggests `cure`. All work on the GPU should run in this context.
    """
    try:
        with _FULL_PRECISION:
            yield
    except RuntimeError as error:
        if not _is_full(error):
            raise
        raise MemoryError(f"The GPU's memory is full. {cure}, or use device='cpu'.") from error


def _is_full(error: RuntimeError) -> bool:
    """Return whether an error means that the GPU is out of memory.

    The driver and cuBLAS allocate outside PyTorch's pool, and fail with messages of their own.
    """
    signs = "out of memory", "CUBLAS_STATUS_ALLOC_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


class _FullPrecision:
    """A context without TF32 matrix products, even if the user's program enabled them.

    The setting belongs to the whole process, so the last thread to leave puts it back.
    """

    def __init__(self) -> None:
        self._lock, self._n_inside, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        products = torch.backends.cuda.matmul
        with self._lock:
            if not hasattr(products, "fp32_precision"):  # PyTorch 2.9+ rejects mixing the two APIs.
                if products.allow_tf32:
                    before = torch.get_float32_matmul_precision()
                    self._undo.callback(torch.set_float32_matmul_precision, before)
                    products.allow_tf32 = False
            elif products.fp32_precision == "tf32":
                self._undo.callback(setattr, products, "fp32_precision", _own_precision())
                products.fp32_precision = "ieee"
            self._n_inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_inside -= 1
            if not self._n_inside:
                self._undo.close()


_FULL_PRECISION = _FullPrecision()


def _own_precision() -> str:
    """Return the setting of CUDA's matrix products themselves, which is "none" if they inherit it.

    PyTorch reports only the setting in force, so the two above it are cleared for a moment.
    """
    cuda = torch.backends.cudnn  # Despite its name, this holds the setting for all of CUDA.
    with torch.backends.flags(fp32_precision="none"):
        before, cuda.fp32_precision = cuda.fp32_precision, "none"
        own, cuda.fp32_precision = torch.backends.cuda.matmul.fp32_precision, before
    return str(own)
