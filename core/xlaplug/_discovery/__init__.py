"""Finds plugins and chooses one. Nothing here loads a library."""
