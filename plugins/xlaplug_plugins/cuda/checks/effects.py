"""The findings that each kind of fault causes."""

from xlaplug_plugins.cuda.checks.upstream import NO_GPUS

ON_JAX = ("jax-failed", "jax-not-on-accelerator")
WITHOUT_A_CLIENT = ("initialize-failed", "client-failed", *ON_JAX)
WITHOUT_A_GPU = ("no-chips", "plugin-misconfigured", *WITHOUT_A_CLIENT)
WITHOUT_NVML = tuple(f"{name}:{NO_GPUS}" for name in ("client-failed", *ON_JAX))
ON_PROGRAMS = ("client-failed", "program-failed", *ON_JAX)
