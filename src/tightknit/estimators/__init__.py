"""Classifier and Regressor, in the conventions of scikit-learn."""
