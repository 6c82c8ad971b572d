"""Groups of finding ids for `explains`. Each group has the findings that one fault can cause."""

from xlaplug_plugins.cuda.checks.upstream import NO_GPUS

JAX_FAILURES = ("jax-failed", "jax-not-on-accelerator")
CLIENT_FAILURES = ("initialize-failed", "client-failed", *JAX_FAILURES)
NO_GPU_FAILURES = ("no-chips", "plugin-misconfigured", *CLIENT_FAILURES)
NO_NVML_FAILURES = tuple(f"{name}:{NO_GPUS}" for name in ("client-failed", *JAX_FAILURES))
RUN_FAILURES = ("client-failed", "program-failed", *JAX_FAILURES)
COLLECTIVE_FAILURES = ("collective-failed",)
