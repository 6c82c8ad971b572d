"""This module is imported whenever plugins are listed, so it leaves the backend for later."""

from collections.abc import Collection, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import xlaplug
import xlaplug_plugins
from xlaplug import Option, errors, sdk
from xlaplug_plugins.cpu import CpuPlugin


class JaxlibPlugin(sdk.PythonPlugin):
    """The plugin `jaxlib`: the installed JAX's own CPU client, which can span a job.

    It has linear algebra, and the handlers that `jax.ffi` registers for the CPU. It is never the
    default, and the doctor starts it only when it is named. docs/hardware.md has its limits.
    """

    priority = -1
    can_be_default = False
    is_accelerator = False
    flag_variables = ("XLA_FLAGS",)
    collective_limits = CpuPlugin.collective_limits
    option_schema = (
        Option(
            "cpu_device_count",
            int,
            "How many devices to split the processor into. The default is 4, or 1 in a job.",
            minimum=1,
            maximum=2048,
            env=CpuPlugin.option_schema[0].env,
        ),
        Option("node_id", int, "This process's rank in the job.", minimum=0),
        Option(
            "num_nodes",
            int,
            "The number of processes in the job. With 1, the client stays in this process.",
            minimum=1,
            maximum=2**20,
        ),
        Option(
            "network_interface",
            str,
            "The interface for collectives between hosts. The default is the one towards rank 0. "
            "A job on one host always uses loopback.",
            env="GLOO_SOCKET_IFNAME",
        ),
    )

    @property
    def backend(self) -> type[sdk.Backend]:  # type: ignore[override]
        backend: type[sdk.Backend] = import_module(f"{__package__}.backend").JaxlibBackend
        return backend

    def library_path(self) -> str:
        # An editable install has two folders. Under `doctor --python`, neither is on the path.
        for folder in xlaplug_plugins.__path__:
            if (library := Path(folder, "libpjrt_jaxlib.so")).is_file():
                return str(library.resolve())
        return super().library_path()

    def requires_xla_coordinator(self) -> bool:
        """Return whether the job has several processes."""
        return xlaplug.World.from_env().size > 1

    def client_create_options(self) -> dict[str, Any]:
        world = xlaplug.World.from_env()
        return {"node_id": world.rank, "num_nodes": world.size} if world.size > 1 else {}

    def validate_options(self, options: Mapping[str, Any]) -> None:
        rank, size = options.get("node_id", 0), options.get("num_nodes", 1)
        if rank >= size > 1:
            raise errors.InvalidArgumentError(
                f"node_id is {rank} and num_nodes is {size}.",
                hint="Give a node_id below num_nodes.",
                options=["node_id", "num_nodes"],
            )
        if size > 1 and (interface := options.get("network_interface")):
            import_module(f"{__package__}.job.network").address_of(interface)

    def validate_without_store(self, options: Mapping[str, Any]) -> None:
        if options.get("num_nodes", 1) > 1:
            raise missing_store_error()

    def probe_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"node_id": 0, "num_nodes": 1} if self.requires_xla_coordinator() else {}

    def machine_features(self) -> Collection[str]:
        return CpuPlugin().machine_features()


def missing_store_error() -> errors.Error:
    return errors.InvalidArgumentError(
        "num_nodes is above 1, and the client has no key-value store to find the other processes.",
        hint="Leave num_nodes out, and start the job with `xlaplug launch`.",
        options=["num_nodes"],
    )
