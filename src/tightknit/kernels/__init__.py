"""Vector code for the CPU, and the means to compile and run it."""
