"""Finding plugins and choosing one. Nothing here loads a library."""
