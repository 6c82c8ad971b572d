"""Compares a plugin with a reference, and finds the operations on which the plugin is wrong."""
