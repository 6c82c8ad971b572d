"""Runs a program under the layer, and reads the calls that the layer recorded."""
