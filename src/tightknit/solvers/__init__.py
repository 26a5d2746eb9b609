"""Solvers and the one loop that drives them. They know no back end."""
