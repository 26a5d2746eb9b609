"""The mathematics in plain array code: the oracle for every kernel. Start at `network.py`."""
