"""Metrics and their confidence intervals, whatever the task."""
