"""Starts one process for each chip, and makes sure that all of them end."""
