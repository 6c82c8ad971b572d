"""Checks each package command before the doctor prints it, and runs them for `doctor --fix`."""
