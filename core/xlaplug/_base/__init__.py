"""Files, text, child processes and logging, which every other package uses."""
