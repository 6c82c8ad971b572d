"""Implements `xlaplug bench`. Start at `session.py`."""
