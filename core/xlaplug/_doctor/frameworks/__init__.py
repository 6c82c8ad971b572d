"""Starts JAX and PyTorch/XLA in the examined Python, and finds the cause of a failure."""
