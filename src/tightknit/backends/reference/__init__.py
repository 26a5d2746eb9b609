"""The reference back end, in plain array code, against which every kernel is tested.

Start reading at `network.py`.
"""
