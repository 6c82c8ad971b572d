"""This module is imported whenever plugins are listed, so it leaves the backend for later."""

from collections.abc import Collection
from importlib import import_module

from xlaplug import Option, host, sdk
from xlaplug_plugins.cpu import CpuPlugin


class JaxlibPlugin(sdk.PythonPlugin):
    """The installed JAX's own CPU runtime, which has linear algebra."""

    priority = -1
    can_be_default = False
    is_accelerator = False
    flag_variables = ("XLA_FLAGS",)
    collective_limits = CpuPlugin.collective_limits
    option_schema = (
        Option(
            "cpu_device_count",
            int,
            "How many devices to split the processor into. The default is 4.",
            minimum=1,
            maximum=2048,
            env=CpuPlugin.option_schema[0].env,
        ),
    )

    @property
    def backend(self) -> type[sdk.Backend]:  # type: ignore[override]
        backend: type[sdk.Backend] = import_module(f"{__package__}.backend").JaxlibBackend
        return backend

    def library_path(self) -> str:
        for library in host.find_installed("xlaplug_plugins/libpjrt_jaxlib.so"):
            return str(library)
        # An editable install may keep its libraries elsewhere.
        return super().library_path()

    def machine_features(self) -> Collection[str]:
        return CpuPlugin().machine_features()
