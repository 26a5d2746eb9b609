"""The base class of the estimators, which adds training to a predictor."""
