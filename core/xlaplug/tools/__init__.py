"""The commands `info`, `run` and `compile`. Each loads the plugin in a child process."""
