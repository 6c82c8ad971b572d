import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from xlaplug.distributed.world import World
from xlaplug.errors import UnimplementedError
from xlaplug.options.schema import Option

if TYPE_CHECKING:
    from xlaplug import Client
    from xlaplug.checks import Check


class TopologySpec(NamedTuple):
    """The name and options that a library makes a topology from, and each device's bytes."""

    name: str
    options: Mapping[str, Any] = MappingProxyType({})
    device_memory: int | None = None


class DevicePlugin:
    """Describes a PJRT library. Only `library_path` is required; defaults mean one local device.

    `library_path`, `library_candidates` and `physical_chip_count` run whenever plugins are listed,
    so they should be quick and load nothing.
    """

    priority: int = 100
    """Of the plugins that have chips, the highest is the default. CPU is 0, CUDA 200, TPU 300."""

    is_accelerator: bool = True
    """False for a plugin that runs on the host's processor, which all ranks share."""

    option_schema: Sequence[Option] = ()
    """The create options. Once any is declared, other names are refused."""

    aliases: Sequence[str] = ()
    """Further names, in lower case, by which the plugin can be chosen."""

    library_patterns: Sequence[str] = ()
    """Globs for the library's file name. A match that arrives by path gets this class's checks."""

    flag_variables: Sequence[str] = ("XLA_FLAGS",)
    """Variables whose bad flags make the library exit. When set, a child tries them first."""

    probe_topology: tuple[str, Mapping[str, Any]] | None = None
    """A topology's name and options, to try flags by compiling for it and not on the hardware."""

    package_patterns: Sequence[str] = ()
    """Globs for the packages of its runtime, whose versions and files the doctor then checks."""

    other_variables: Sequence[str] = ()
    """Variables that it reads beside its options', so that the doctor can spot a misspelling."""

    allocator_defaults: Mapping[str, Any] = MappingProxyType({})
    """The options that govern memory, with the library's defaults, for out-of-memory errors."""

    process_wide_options: Sequence[str] = ()
    """Options that the library takes from a process's first client, and ignores after that."""

    collective_limits: Mapping[str, int] = MappingProxyType({})
    """By platform name: how many programs with collectives may be queued without a deadlock."""

    known_failures: Mapping[str, str] = MappingProxyType({})
    """The rules of `xlaplug check` that the library is known to break, each with the reason."""

    dlpack_device_type: int | None = None
    """DLPack's number for this kind of device. Buffers in host memory need none."""

    def library_path(self) -> str | os.PathLike[str]:
        """The PJRT library. Raise `errors.NotFoundError` with the remedy if it is not installed."""
        raise UnimplementedError(
            f"{type(self).__name__} does not say where its library is.",
            hint="Define library_path().",
        )

    def physical_chip_count(self) -> int:
        """The chips on this host that a process can use."""
        return 1

    def client_create_options(self) -> Mapping[str, Any]:
        """Called each time a client is created. An option whose value is None is left out."""
        return {}

    def requires_xla_coordinator(self) -> bool:
        """Whether the job's coordinator must be running before the client is created."""
        return False

    def host_index(self) -> int:
        """This host's position among the job's hosts."""
        return 0

    def configure_single_process(self) -> None:
        """Prepare this process to be the job's only one."""

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        """Prepare this process to take its share of the host's chips."""

    def configure_process(self, world: World) -> None:
        """Called before each client is created, to pick one of the two hooks above."""
        if world.size > 1:
            self.configure_multiprocess(world.local_rank, world.local_size)
        else:
            self.configure_single_process()

    def assigned_chip(self, world: World) -> int | str | None:
        """The chip that this process has been configured to use, for display. None means all."""
        if world.local_size == 1:
            return None
        return world.local_rank % (self.physical_chip_count() or world.local_size)

    def library_candidates(self) -> Mapping[str, str | os.PathLike[str]]:
        """Every library that `library_path` chooses among, by origin, so that `list` shows them."""
        return {}

    def validate_options(self, options: Mapping[str, Any]) -> None:
        """Raise `errors.InvalidArgumentError` for options that are wrong together, or here."""

    def validate_without_store(self, options: Mapping[str, Any]) -> None:
        """Likewise for options that need a key-value store. Called when the client gets none."""

    def validate_client(self, client: "Client") -> None:
        """Raise an error if a new client is not what its options asked for."""

    def probe_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Changes to `options` for a short-lived client, such as the doctor's."""
        return {}

    def probe_variables(self) -> Mapping[str, str]:
        """Variables for the doctor's children, JAX among them, that keep those harmless."""
        return {}

    def doctor_checks(self) -> "Sequence[Check]":
        """Functions from a `checks.Checkup` to `checks.Finding`s. They run even without chips."""
        return ()

    def before_load(self, library: Path) -> None:
        """Called before each use of the library, the first included: preload, set variables."""

    def compile_flags(self, library: Path) -> Mapping[str, str | bool | int | float]:
        """XLA flags to set in every compile, named without the leading dashes."""
        return {}

    def known_failures_of(self, library: Path) -> Mapping[str, str]:
        """`known_failures`, for a class whose libraries break different rules in each release."""
        return self.known_failures

    def describe_topology(self, name: str) -> TopologySpec:
        """Translates the name that a user gives to hardware that is absent."""
        return TopologySpec(name)

    def machine_features(self) -> Collection[str]:
        """What compiled code may rely on here and the library does not check when it loads any."""
        return ()
