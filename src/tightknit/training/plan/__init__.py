"""Resolving settings into a `FitPlan`. Start with `planner.py`."""
