"""The solvers, and the driver loop that runs them. They are independent of the back end."""
