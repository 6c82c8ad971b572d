"""`xlaplug new`. In `templates`, NAME in a path and @@words@@ in a text are filled in."""
