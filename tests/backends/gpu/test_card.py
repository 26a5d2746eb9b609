"""A full card, and PyTorch's global settings."""

import pytest
import torch

from tightknit.backends.gpu.card import if_room, naming


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory."),
        getattr(torch, "AcceleratorError", RuntimeError)("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_each_sign_of_a_full_card_is_known(error):
    def fail():
        raise error

    assert if_room(fail, 1, torch.device("cpu")) is None
    with pytest.raises(MemoryError, match="Lower it, or use"), naming("Lower it"):
        fail()


def test_other_failures_are_not_called_that():
    with pytest.raises(RuntimeError, match="illegal"), naming("Lower it"):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


def test_tf32_is_off_during_our_work_alone(request):
    before = (products := torch.backends.cuda.matmul).fp32_precision
    request.addfinalizer(lambda: setattr(products, "fp32_precision", before))
    products.fp32_precision = "tf32"
    with naming("Lower it"):
        assert products.fp32_precision == "ieee"
    assert products.fp32_precision == "tf32"
