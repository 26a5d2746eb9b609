"""Process-level utilities for every layer: threads, signals, files, memory and diagnostics."""
