"""Runs a program under the layer, and reads what that recorded."""
