"""The low-level public API: `Network`, `Objective` and `minimize`.

It exposes the optimisation problem itself, for users who study it or need it exactly.
"""
