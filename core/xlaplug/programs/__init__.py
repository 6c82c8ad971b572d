"""Programs as bytes: reading them, their signatures and versions, and compile options."""
