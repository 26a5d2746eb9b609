"""The GPU back end: the reference code on PyTorch tensors. Its modules all import PyTorch."""
