"""Compiles ahead of time, for hardware that need not be present."""

from collections.abc import Iterable, Mapping
from typing import Any

from xlaplug import _native
from xlaplug._discovery.base import TopologySpec
from xlaplug._discovery.hooks import call_hook, wrong_result
from xlaplug._discovery.lookup import PluginSpec
from xlaplug._discovery.selection import select
from xlaplug._options.resolution import Resolver, layer_of, values_of
from xlaplug._options.source import CALL, Source, SourceKind
from xlaplug._programs.compile_options import Flags
from xlaplug._programs.dumps.siblings import naming_source
from xlaplug._programs.request import read_request
from xlaplug._programs.source import ProgramSource
from xlaplug._runtime import startup
from xlaplug._runtime.compiled import CompiledProgram
from xlaplug._runtime.compiler import Compiler, with_signature
from xlaplug.errors import Error, InvalidArgumentError, UnimplementedError


class Topology:
    """A description of hardware to compile for, as in `Topology("tpu", "v5e:2x2")`.

    Args:
        plugin: As for `create_client`.
        name: The name of the hardware. Each plugin has its own names.
        options: Options that the plugin receives with the name.

    Raises:
        UnimplementedError: The plugin cannot compile for absent hardware.
        Error: The plugin cannot be found or loaded, or it rejects the name or the options.
    """

    def __init__(
        self, plugin: PluginSpec | None, name: str, options: Mapping[str, Any] | None = None
    ) -> None:
        if not isinstance(name, str) or not name.isprintable():
            raise InvalidArgumentError(
                f"{name!r} is not a valid topology name.",
                hint="Give a string of printable characters.",
            )
        choice = select(plugin)
        spec = call_hook(choice.hardware_plugin.describe_topology, name.strip())
        if not isinstance(spec, TopologySpec):
            raise wrong_result("describe_topology", spec, "an xlaplug.TopologySpec")
        source = Source(SourceKind.PLUGIN, "describe_topology()")
        settings = Resolver(f"{choice.name} topology", {}, closed=False).resolve(
            layer_of(options, CALL), {}, lambda: layer_of(spec.options, source)
        )
        for hooks in choice.hook_sources:
            call_hook(hooks.before_load, choice.library)
        library = startup.load(choice, {})
        self._compiler = Compiler(choice, library, {})
        try:
            with self._compiler.state.reading_flags():
                self._native = _native.Topology(library, spec.name, values_of(settings))
        except UnimplementedError as error:
            raise error._with_context(
                f"The plugin {choice.name} cannot compile for absent hardware. ",
                hint="Name the plugin of that hardware, as in `--plugin cuda` or `--plugin tpu`, "
                "or compile without a topology.",
            ) from None
        except Error as error:
            raise error._with_context(
                f"The plugin {choice.name} cannot create the topology {name}. ",
                hint="Check the name and its options.",
            ) from None
        self._name = name
        self._memory = spec.device_memory
        self._kinds = self._native.device_kinds()

    @property
    def device_count(self) -> int:
        """The number of devices."""
        return len(self._kinds)

    @property
    def device_kind(self) -> str:
        """The kind of the first device, such as "TPU v5 lite"."""
        return self._kinds[0] if self._kinds else ""

    @property
    def device_memory(self) -> int | None:
        """The bytes of memory on each device, or None if the plugin's class does not know."""
        return self._memory

    def compile(
        self,
        program: ProgramSource,
        *,
        replicas: int | None = None,
        partitions: int | None = None,
        donate: int | Iterable[int] = (),
        flags: Flags | None = None,
    ) -> CompiledProgram:
        """Compile a program that can be inspected, and saved for `Client.load`, but not called.

        The arguments and the errors are the same as for `Client.compile`.
        """
        request = read_request(program, replicas, partitions, donate, flags)
        with naming_source(request.path):
            prepared = self._compiler.prepare(request)
        spread = prepared.spread
        if spread.size > self.device_count:
            raise InvalidArgumentError(
                f"The program has {spread}, so it needs {spread.size} devices, and {self._name} "
                f"has {self.device_count}.",
                hint="Choose a larger topology.",
            )
        manifest = self._compiler.plan(prepared, request.flags)
        ids = range(spread.size)
        native = self._compiler.compile(prepared, manifest, ids, self._native.compile)
        manifest = with_signature(manifest, native, prepared)
        return CompiledProgram(self._compiler, native, manifest)

    def __repr__(self) -> str:
        return f"<xlaplug.Topology {self._name}, {self.device_count} device(s)>"
