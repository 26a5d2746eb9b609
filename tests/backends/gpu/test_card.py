"""A full card, and PyTorch's global settings."""

import itertools
from contextlib import ExitStack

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


@pytest.fixture
def levels():
    """The settings for everything, for CUDA and for its products. Each inherits from the last."""
    yield (levels := (torch.backends, torch.backends.cudnn, torch.backends.cuda.matmul))
    for level in levels:
        level.fp32_precision = "none"


@pytest.mark.parametrize("given", list(itertools.product(["none", "tf32", "ieee"], repeat=3)))
def test_later_settings_act_as_if_we_had_never_run(given, levels):
    def seen_later(work):
        for level, value in zip(levels, given, strict=True):
            level.fp32_precision = value
        work()
        watched, seen = (*levels, torch.backends.cudnn.conv), []
        for level, value in itertools.product(levels[:2], ["ieee", "tf32", "none"]):
            seen.append([each.fp32_precision for each in watched])
            level.fp32_precision = value
        return seen

    def ours():
        with naming("Lower it"):
            assert levels[2].fp32_precision != "tf32"

    assert seen_later(ours) == seen_later(lambda: None)


def test_tf32_stays_off_until_the_last_of_two_overlapping_fits_ends(levels):
    levels[0].fp32_precision = "tf32"
    with ExitStack() as first:
        first.enter_context(naming("Lower it"))
        with naming("Lower it"):
            first.close()
            assert levels[2].fp32_precision == "ieee"
    assert levels[2].fp32_precision == "tf32"
