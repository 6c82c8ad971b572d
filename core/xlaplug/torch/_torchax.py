"""Imports torchax and JAX, and undoes the side effects of torchax's import."""

import os
from importlib import import_module
from typing import Any

from xlaplug._base.isolation.environment import temporary_variables

_TELEMETRY = "ENABLE_RUNTIME_UPTIME_TELEMETRY"


def _import_torchax() -> Any:
    try:
        # The import turns on telemetry, unless its variable is already set.
        with temporary_variables({_TELEMETRY: os.environ.get(_TELEMETRY, "0")}):
            module: Any = import_module("torchax")
            import_module("torchax.ops.jaten")
            import_module("torchax.decompositions")
    except (ImportError, AttributeError) as failure:
        raise ImportError(
            f"The xlaplug backend needs torchax ({failure}).\n"
            "Run: pip install 'torchax>=0.0.14.dev0'"
        ) from failure
    # torchax claims to be an accelerator, so torch.compile would ask it for streams and fail.
    module.device_module.is_available = lambda: False
    return module


torchax = _import_torchax()
jax: Any = import_module("jax")
jnp = jax.numpy


def torchax_function(target: Any) -> Any:
    """Return the JAX function that torchax has for an ATen operator, or None."""
    known = torchax.ops.ops_registry.all_aten_ops
    found = known.get(target) or known.get(target.overloadpacket)
    return found.func if found and found.is_jax_function and not found.needs_env else None
