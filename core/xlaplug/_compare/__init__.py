"""Compares a plugin with a reference, and finds the operations on which they differ."""
