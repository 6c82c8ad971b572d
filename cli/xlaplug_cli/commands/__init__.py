"""The commands: each reads its arguments, calls the core and picks a view."""
