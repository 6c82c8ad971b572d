"""Holds every use of JAX's private names."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from operator import attrgetter
from typing import Any

from xlaplug._base.log import logger
from xlaplug._base.text import setting
from xlaplug.errors import FailedPreconditionError

# JAX reserves these names, but registers them only when it starts.
GPU_PLATFORMS = ("cuda", "rocm")
_OLDEST, _NEWEST = (0, 10), (0, 12)
_OVERRIDE = "XLAPLUG_ALLOW_UNKNOWN_JAX"


def check_version() -> None:
    version = import_module("jax").__version__
    known = "JAX {}.{} to {}.{}".format(*_OLDEST, *_NEWEST)
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if not _OLDEST <= release <= _NEWEST and setting(_OVERRIDE) in (None, "0"):
        raise FailedPreconditionError(
            f"xlaplug supports {known}, and this is JAX {version}.",
            hint=f"Install a supported JAX, upgrade xlaplug, or set {_OVERRIDE}=1 to try anyway.",
            requirement=f"jax>={_OLDEST[0]}.{_OLDEST[1]},<{_NEWEST[0]}.{_NEWEST[1] + 1}",
        )


def has_platform(name: str) -> bool:
    """Return False if JAX lacks the private name. Starting the platform then reports that."""
    with suppress(FailedPreconditionError):
        return name in _find("xla_bridge", "_backend_factories")
    return False


def backend_factory(name: str) -> Callable[[], object]:
    factory: Callable[[], object] = _find("xla_bridge", "_backend_factories")[name].factory
    return factory


def platforms_before_cpu() -> list[str]:
    """Return the platforms that JAX prefers to the CPU, if they start."""
    return [name for name, x in _find("xla_bridge", "_backend_factories").items() if x.priority > 0]


def cpu_device_count() -> int:
    """Return the number of devices that JAX's own CPU backend would have."""
    configured: int = import_module("jax").config.jax_num_cpu_devices
    flags = os.environ.get("XLA_FLAGS", "")
    counts = re.findall(r"--xla_force_host_platform_device_count=(\d{1,9})", flags)
    return configured if configured >= 0 else int(counts[-1]) if counts else 1


def callback_primitive(name: str) -> object:
    return _find("debugging" if name.startswith("debug") else "callback", f"{name}_p")


def unorder_debug_effects() -> None:
    ordered = _find("effects", "ordered_effects._effect_types")
    ordered.discard(_find("debugging", "OrderedDebugEffect"))


def rank_and_size() -> tuple[int, int]:
    state = _find("distributed", "global_state")
    return (state.process_id, state.num_processes) if is_distributed() else (0, 1)


def has_started() -> bool:
    return bool(_find("xla_bridge", "_backends"))


def is_distributed() -> bool:
    return _find("distributed", "global_state.client") is not None


def set_job(client: object, rank: int, size: int, address: str) -> None:
    state = _find("distributed", "global_state")
    state.client, state.coordinator_address = client, address
    state.process_id, state.num_processes = rank, size

    def leave() -> None:
        del state.shutdown
        state.client = None

    # JAX's own shutdown would disconnect the client, which belongs to the coordinator.
    state.shutdown = leave


def lower_for_stablehlo(newest: tuple[int, ...]) -> None:
    """Make JAX avoid its newest operations if the plugin is older. This affects every backend."""
    own = _find("lib.mlir.dialects", "hlo.get_current_version")()
    if newest < tuple(map(int, own.split("."))):
        logger.debug("JAX avoids its newest operations, since the plugin has StableHLO %s.", newest)
        _find("xla_bridge", "FORCE_FORWARD_COMPAT_LOWERING_RUNTIMES").add("pjrt_ifrt")


def allow_donation(platform: str) -> None:
    """JAX marks donated parameters only for the platforms in a list of its own."""
    if platform not in (platforms := _find("interpreters.mlir", "_platforms_with_donation")):
        platforms.append(platform)


def physical_type(aval: Any) -> Any:
    """Return the abstract value of the array that holds an extended dtype, such as a PRNG key."""
    return _find("core", "physical_aval")(aval)


def make_client(name: str, table: object, options: Mapping[str, Any]) -> Any:
    def xla(function: str) -> Any:
        return _find("lib", f"xla_client.{function}")

    if not xla("pjrt_plugin_loaded")(name):
        xla("load_pjrt_plugin_with_c_api")(name, table)
        for callback in _find("xla_bridge", "_plugin_callbacks"):
            callback(c_api=table)
    if not xla("pjrt_plugin_initialized")(name):
        xla("initialize_pjrt_plugin")(name)
    # xla_bridge is bypassed, since it adds node_id and num_nodes even if the plugin rejects them.
    distributed_client = _find("distributed", "global_state.client")
    return xla("make_c_api_client")(name, dict(options), distributed_client)


def register_profiler(table: object) -> None:
    _find("lib", "_profiler.register_plugin_profiler")(table)


def plugin_tables() -> list[object]:
    """Return the function tables of the plugins that JAX itself has loaded."""
    return [x.c_api for x in _find("xla_bridge", "_backend_factories").values() if x.c_api]


def _find(module: str, path: str) -> Any:
    try:
        return attrgetter(path)(import_module(f"jax._src.{module}"))
    except (ImportError, AttributeError):
        raise FailedPreconditionError(
            f"JAX {import_module('jax').__version__} has no jax._src.{module}.{path}, which "
            "xlaplug needs.",
            hint="Install another release of JAX, or upgrade xlaplug.",
        ) from None
