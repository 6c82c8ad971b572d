"""Saved executables and the compile cache."""
