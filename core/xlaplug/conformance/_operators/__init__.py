"""`xlaplug check --operators`, which runs JAX's cases on a plugin and on a reference."""
