"""The predictor: a fitted model's methods, which need neither scikit-learn nor training."""
