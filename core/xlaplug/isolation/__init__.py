"""Runs a function in a child process, where a plugin may crash or hang at no cost."""
