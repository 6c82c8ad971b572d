"""The base class that a vendor extends to describe a PJRT library."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from xlaplug._distributed.world import World
from xlaplug._options.schema import Option
from xlaplug.errors import UnimplementedError

if TYPE_CHECKING:
    from xlaplug import Client
    from xlaplug.checks import Check, Checkup, Finding


class TopologySpec(NamedTuple):
    """What `DevicePlugin.describe_topology` returns.

    Attributes:
        name: The name that the library knows the topology by.
        options: The options that the library needs to create the topology.
        device_memory: The bytes of memory on each device, or None if that is unknown.
    """

    name: str
    options: Mapping[str, Any] = MappingProxyType({})
    device_memory: int | None = None


class DevicePlugin:
    """Describes a PJRT library to xlaplug, JAX and PyTorch.

    A subclass must define `library_path`. The other defaults describe one local device.
    `library_path`, `library_candidates` and `physical_chip_count` run whenever plugins are listed,
    so they should be quick and load nothing. A hook reports a problem by raising a class from
    `xlaplug.errors`. Any other exception reaches the caller as an `InternalError`.
    """

    priority: int = 100
    """The default plugin has chips and the highest priority. CPU is 0, CUDA 200 and TPU 300."""

    # Whether another process can use the library by its path, even if it cannot find this class.
    _library_works_alone = True

    can_be_default: bool = True
    """False for a plugin that is used only when it is asked for by name."""

    is_accelerator: bool = True
    """False for a plugin that runs on the host's processor, which all ranks share."""

    option_schema: Sequence[Option] = ()
    """The create options. If any are declared, all other names are refused."""

    aliases: Sequence[str] = ()
    """Other names, in lower case, by which the plugin can be chosen."""

    library_patterns: Sequence[str] = ()
    """Globs for the library's file name. This class also checks a match that is given by path."""

    flag_variables: Sequence[str] = ("XLA_FLAGS",)
    """Variables in which a bad flag makes the library exit. A child process tries them first."""

    probe_topology: tuple[str, Mapping[str, Any]] | None = None
    """A topology's name and options. Flags are then tried on it, without using the hardware."""

    package_patterns: Sequence[str] = ()
    """Globs for the names of the runtime's packages. The doctor checks their versions and files."""

    other_variables: Sequence[str] = ()
    """Variables that the plugin reads but no option declares. The doctor finds misspelled ones."""

    allocator_defaults: Mapping[str, Any] = MappingProxyType({})
    """The memory options and the library's defaults for them. Out-of-memory errors show these."""

    process_wide_options: Sequence[str] = ()
    """Options that the library takes from a process's first client, and ignores after that."""

    collective_limits: Mapping[str, int] = MappingProxyType({})
    """For each platform name, how many programs with collectives can be queued without deadlock."""

    max_flat_parameters: int | None = None
    """A program with more parameters than this is compiled to take them as one tuple."""

    known_failures: Mapping[str, str] = MappingProxyType({})
    """The rules and operations of `xlaplug check` that are known to fail, each with the reason."""

    dlpack_device_type: int | None = None
    """DLPack's number for this kind of device. Buffers in host memory need none."""

    def library_path(self) -> str | os.PathLike[str]:
        """Return the library's path, or raise `errors.NotFoundError` if it is not installed."""
        raise UnimplementedError(
            f"{type(self).__name__} does not say where its library is.",
            hint="Define library_path().",
        )

    def physical_chip_count(self) -> int:
        """Return the number of usable chips on this host. With 0, the plugin is not a default."""
        return 1

    def client_create_options(self) -> Mapping[str, Any]:
        """Return the options for a new client. An option whose value is None is not sent."""
        return {}

    def requires_xla_coordinator(self) -> bool:
        """Return whether the client needs the key-value store of the job's coordinator."""
        return False

    def host_index(self) -> int:
        """Return the index of this host among the job's hosts."""
        return 0

    def configure_single_process(self) -> None:
        """Prepare this process to be the only process of the job."""

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        """Prepare this process to use its share of the host's chips. This must be idempotent.

        The host runs `local_world_size` processes, and `local_rank` is the index of this one.
        """

    def configure_process(self, world: World) -> None:
        """Call the configure hook that fits `world`. This runs before each client is created."""
        if world.size > 1:
            self.configure_multiprocess(world.local_rank, world.local_size)
        else:
            self.configure_single_process()

    def assigned_chip(self, world: World) -> int | str | None:
        """Return the chip that this rank of `world` uses, or None for all. It is only displayed."""
        if world.local_size == 1:
            return None
        return world.local_rank % (self.physical_chip_count() or world.local_size)

    def library_candidates(self) -> Mapping[str, str | os.PathLike[str]]:
        """Return the libraries that `library_path` chooses from, by origin, for `xlaplug list`."""
        return {}

    def validate_options(self, options: Mapping[str, Any]) -> None:
        """Raise `errors.InvalidArgumentError` if the options conflict or do not suit this host."""

    def validate_without_store(self, options: Mapping[str, Any]) -> None:
        """Raise an error if the options need a key-value store. This runs if there is none."""

    def validate_client(self, client: "Client") -> None:
        """Raise an error if the new client is not what its options asked for."""

    def probe_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the changes to `options` for a short-lived client, such as the doctor's."""
        return {}

    def probe_variables(self) -> Mapping[str, str]:
        """Return environment variables that keep the doctor's child processes harmless."""
        return {}

    def doctor_checks(self) -> "Sequence[Check]":
        """Return functions that take a `checks.Checkup` and yield `checks.Finding` objects.

        The doctor runs them even if the host has no chips.
        """
        return ()

    def explain_failure(self, checkup: "Checkup", output: str) -> "Iterable[Finding]":
        """Return findings for the causes that `output` names. Only the doctor calls this.

        `output` is what the library said, in its error and its log, when it failed in the doctor's
        probe or in a framework.
        """
        return ()

    def before_load(self, library: Path) -> None:
        """Preload dependencies and set variables for `library`. This must be idempotent."""

    def compile_flags(self, library: Path) -> Mapping[str, str | bool | int | float]:
        """Return the XLA flags for every compile with `library`, without the leading dashes."""
        return {}

    def jax_lowerings(self) -> Mapping[Any, Any]:
        """Return this platform's own lowering rules for JAX, by primitive. Import JAX only here."""
        return {}

    def known_failures_of(self, library: Path) -> Mapping[str, str]:
        """Return the known failures of `library`. Override this if they differ between releases."""
        return self.known_failures

    def describe_topology(self, name: str) -> TopologySpec:
        """Translate the user's `name` for absent hardware into the library's name and options."""
        return TopologySpec(name)

    def machine_features(self) -> Collection[str]:
        """Return the features of this machine that compiled code may use, such as instructions.

        A saved executable loads only on a machine that has all of them. List only the features
        that the library does not check itself.
        """
        return ()
