"""Models that a framework has exported, described without the framework and without a client."""
