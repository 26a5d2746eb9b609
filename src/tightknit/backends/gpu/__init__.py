"""The reference code on PyTorch's tensors. Importing any module here imports PyTorch."""
