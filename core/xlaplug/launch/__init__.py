"""Starting one process for each chip, and making sure that all of them end."""
