"""Create options: their five types, a plugin's schema, and which source wins."""
