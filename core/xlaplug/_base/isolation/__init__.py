"""Runs a function in a child process, so that a plugin that crashes or hangs does no harm."""
