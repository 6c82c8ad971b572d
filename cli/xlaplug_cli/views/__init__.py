"""Renders each command's result as text."""
