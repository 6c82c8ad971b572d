"""Reads, checks and rewrites programs, and builds the options that they are compiled with."""
