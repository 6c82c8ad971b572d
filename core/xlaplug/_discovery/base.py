"""The base class that a vendor extends to describe a PJRT library."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import xlaplug
from xlaplug._options.schema import Option
from xlaplug.errors import UnimplementedError

if TYPE_CHECKING:
    from xlaplug import Client
    from xlaplug.checks import Check, Checkup, Finding


class TopologySpec(NamedTuple):
    """Hardware that is absent, in the library's terms. `DevicePlugin.describe_topology` gives one.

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
    so they should be quick and load nothing.

    `create_client` calls `library_path`, `configure_process`, `client_create_options`,
    `validate_options`, `before_load` and `requires_xla_coordinator`, in that order. It then loads
    the library and joins the coordinator.

    A hook reports a problem by raising a class from `xlaplug.errors`. Any other exception reaches
    the caller as an `InternalError`, with the original as its cause.
    """

    priority: int = 100
    """The default plugin has chips and the highest priority. CPU is 0, CUDA 200 and TPU 300."""

    # Whether another process can use the library by its path, even if it cannot find this class.
    _library_works_alone = True

    can_be_default: bool = True
    """False for a plugin that is used, and examined by the doctor, only when it is named."""

    is_accelerator: bool = True
    """False for a plugin that runs on the host's processor.

    Ranks may then share it, and the doctor does not expect JAX to pick it. `priority = 0` does not
    have this effect, so a class that relied on that must set this attribute.
    """

    option_schema: Sequence[Option] = ()
    """The create options. If any are declared, all other names are refused."""

    aliases: Sequence[str] = ()
    """Other names, in lower case, by which the plugin can be chosen."""

    library_patterns: Sequence[str] = ()
    """Globs for the library's file name.

    A matching library that is given by its path, or by another class, also gets this class's checks
    and `before_load`.
    """

    flag_variables: Sequence[str] = ("XLA_FLAGS",)
    """Variables in which a bad flag makes the library exit. A child process tries them first."""

    probe_topology: tuple[str, Mapping[str, Any]] | None = None
    """A topology's name and options, for trying flags without using the hardware.

    A child process then tries flags by compiling for it. `xlaplug check` creates it too.
    """

    package_patterns: Sequence[str] = ()
    """Globs for the names of the runtime's packages. The doctor checks their versions and files."""

    other_variables: Sequence[str] = ()
    """Variables that the plugin reads but no option declares.

    The doctor uses them to find misspelled names.
    """

    allocator_defaults: Mapping[str, Any] = MappingProxyType({})
    """The memory options and the library's defaults for them.

    An out-of-memory error shows these options, or all options if this is empty.
    """

    process_wide_options: Sequence[str] = ()
    """Options that the library takes from a process's first client, and ignores after that.

    A later client with other values is refused.
    """

    collective_limits: Mapping[str, int] = MappingProxyType({})
    """For each platform name, how many programs with collectives can be queued without deadlock.

    The CPU plugin has `{"cpu": 16}`. On a client with that `platform_name`, a program that has
    collectives and runs on several local devices changes in two ways:

    - Each call first waits for its arguments and raises their errors. Otherwise a device with a
      failed argument would skip the program, and the others would wait for it forever.
    - Every 16th call also waits for its results, and other threads' calls wait too.

    The key is the platform name because a file name does not identify a library that was renamed or
    is behind the layer. The chosen plugin's class is asked first, and then every other known class.
    """

    max_flat_parameters: int | None = None
    """A StableHLO program with more parameters than this is compiled to take them as one tuple.

    The library builds the tuple in each call. TPU has 2,000, and None means no limit.
    """

    known_failures: Mapping[str, str] = MappingProxyType({})
    """The rules and operations of `xlaplug check` that are known to fail, each with the reason.

    A key is written as in a `--known` file: a rule (`"devices-3"`), a group of rules, an operation
    (`"stablehlo.sine"` or `"sine"`), or an operation on one dtype (`"sine/bf16"`). A key that names
    none of these gives a warning.
    """

    dlpack_device_type: int | None = None
    """DLPack's number for this kind of device. Buffers in host memory need none."""

    def library_path(self) -> str | os.PathLike[str]:
        """Return the path of the library. A subclass must define this.

        Raises:
            NotFoundError: The library is not installed. Give the error a `hint`.
        """
        raise UnimplementedError(
            f"{type(self).__name__} does not say where its library is.",
            hint="Define library_path().",
        )

    def physical_chip_count(self) -> int:
        """Return the number of usable chips on this host. With 0, the plugin is not a default."""
        return 1

    def client_create_options(self) -> Mapping[str, Any]:
        """Return the plugin's own create options. An option whose value is None is not sent.

        This runs when each client is created, and never earlier.
        """
        return {}

    def requires_xla_coordinator(self) -> bool:
        """Return whether the client needs the key-value store of the job's coordinator.

        If it does, `create_client` joins the job and gives the library that store. By default it
        does not.
        """
        return False

    def host_index(self) -> int:
        """Return the index of this host among the job's hosts. The default is 0."""
        return 0

    def configure_single_process(self) -> None:
        """Prepare this process to be the only process of the job."""

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        """Prepare this process to use its share of the host's chips.

        This runs in the launcher and again for each client, so it must be idempotent.

        Args:
            local_rank: The index of this process on its host.
            local_world_size: The number of processes on the host.
        """

    def configure_process(self, world: "xlaplug.World") -> None:
        """Call the configure hook that fits `world`. This runs before each client is created.

        That is `configure_multiprocess` if it has several ranks. torch_xla calls
        `configure_single_process` only to debug, so if a ported version of that hook hides chips,
        override this one.
        """
        if world.size > 1:
            self.configure_multiprocess(world.local_rank, world.local_size)
        else:
            self.configure_single_process()

    def assigned_chip(self, world: "xlaplug.World") -> int | str | None:
        """Return the chip that this rank of `world` uses, or None for all.

        It is only displayed, by `xlaplug launch --dry-run`. By default, a host's only process has
        all chips, and each of several has the chip of its local rank.
        """
        if world.local_size == 1:
            return None
        return world.local_rank % (self.physical_chip_count() or world.local_size)

    def library_candidates(self) -> Mapping[str, str | os.PathLike[str]]:
        """Return the libraries that `library_path` chooses from, by origin, for `xlaplug list`."""
        return {}

    def validate_options(self, options: Mapping[str, Any]) -> None:
        """Refuse options that conflict with each other, or that do not suit this host.

        Raises:
            InvalidArgumentError: The options cannot be used. If its `options` names them, the error
                says where each value came from.
        """

    def validate_without_store(self, options: Mapping[str, Any]) -> None:
        """Refuse options that need a key-value store. This runs if the client gets none.

        It reports a problem as `validate_options` does.
        """

    def validate_client(self, client: "Client") -> None:
        """Raise an error if the new client is not what its options asked for, as in its devices."""

    def probe_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the changes to `options` for a short-lived client, such as the doctor's."""
        return {}

    def probe_variables(self) -> Mapping[str, str]:
        """Return environment variables that keep the doctor's child processes harmless.

        The children that start JAX get them too.
        """
        return {}

    def doctor_checks(self) -> "Sequence[Check]":
        """Return functions that take a `checks.Checkup` and yield `checks.Finding` objects.

        The doctor runs them in a child process before it starts the plugin, even if the host has no
        chips. A check that raises, crashes or hangs becomes a single finding.
        """
        return ()

    def explain_failure(self, checkup: "Checkup", output: str) -> "Iterable[Finding]":
        """Return findings for the causes that `output` names. Only the doctor calls this.

        Args:
            checkup: The examined environment.
            output: What the library said, in its error and its log, when it failed in the doctor's
                probe or in a framework. It is blank after a silent hang.
        """
        return ()

    def before_load(self, library: Path) -> None:
        """Preload dependencies and set variables for `library`.

        This runs for each client, so it must be idempotent.
        """

    def compile_flags(self, library: Path) -> Mapping[str, str | bool | int | float]:
        """Return the XLA flags for every compile with `library`, without the leading dashes."""
        return {}

    def jax_lowerings(self) -> Mapping[Any, Any]:
        """Return this platform's own lowering rules for JAX, by primitive.

        The library must report the plugin's name as its platform. Import JAX only inside this hook.
        """
        return {}

    def known_failures_of(self, library: Path) -> Mapping[str, str]:
        """Return `known_failures`. Override this if they differ between releases of `library`."""
        return self.known_failures

    def describe_topology(self, name: str) -> TopologySpec:
        """Translate the user's `name` for absent hardware into the library's name and options.

        By default, the library gets the name as it is.
        """
        return TopologySpec(name)

    def machine_features(self) -> Collection[str]:
        """Return the features of this machine that compiled code may use, such as instructions.

        A saved executable loads only on a machine that has all of them. List only the features
        that the library does not check itself.
        """
        return ()
