import pytest
import torch

from tightknit.backends.gpu import card


@pytest.fixture
def on_card(request, monkeypatch):
    """Makes device="cuda" work: on a real card under --card, and otherwise on CPU tensors.

    A tensor that is made without naming its device then has no values, and fails where it is used.
    """
    if request.config.getoption("--card"):
        card.find_card("cuda")
    else:
        monkeypatch.setattr(card, "find_card", lambda name: torch.device("cpu"))
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.device("meta"):
        yield
    torch.set_num_threads(n_threads)
