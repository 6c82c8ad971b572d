"""The arrays of a call as files: reading and writing them, and matching them with parameters."""
