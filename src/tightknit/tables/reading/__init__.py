"""Reading of a whole in-memory table, either for training or against a fitted model's schema."""
