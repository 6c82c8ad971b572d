"""The files that XLA and JAX dump: the programs among them, and what to say of the others."""
