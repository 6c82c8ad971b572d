"""`xlaplug new`. In `templates`, it replaces NAME in paths and @@placeholders@@ in files."""
