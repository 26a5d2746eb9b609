"""Explaining a fitted model: Shapley values, feature importances and derivatives."""
