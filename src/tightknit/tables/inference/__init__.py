"""Type inference for a training table's columns, and the choice of which ones are features."""
