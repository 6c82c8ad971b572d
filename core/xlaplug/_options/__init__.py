"""Create options: their five types, a plugin's schema, and the precedence of their sources."""
