"""Training a model. `plan/` resolves the settings into a `FitPlan`, and `fit.py` runs it."""
