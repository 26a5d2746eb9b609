"""Ways to compute the mathematics: plain array code, and the compiled engine."""
