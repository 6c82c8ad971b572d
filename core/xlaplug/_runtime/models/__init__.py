"""Runs exported models on a client, with one executable for each shape of their inputs."""
