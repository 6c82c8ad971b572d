"""The classes that the author of a Python plugin extends."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from xlaplug.errors import UnimplementedError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from xlaplug.sdk._program import Program
    from xlaplug.sdk._sharding import Sharding
    from xlaplug.sdk._store import Store


class JobDevice(NamedTuple):
    """A device of any process of the job, for `Backend.job_devices`.

    Attributes:
        id: The number by which frameworks and `Program.device_ids` name the device.
        process_index: The index of the process that has it.
    """

    id: int
    process_index: int


class Executable:
    """An optional base for what `Backend.compile` returns, which can say more than a function."""

    parameter_shardings: "Sequence[Sharding] | None" = None
    """How the compiler split each parameter over the partitions. None means as in the program."""

    result_shardings: "Sequence[Sharding] | None" = None
    """How the compiler split each result over the partitions. None means as in the program."""

    optimized_hlo: bytes | None = None
    """The HloModuleProto that each device runs, if the compiler is XLA. It has the shardings."""

    code_bytes: int = 0
    """The size of the generated code, which `memory_use()` reports."""

    temporary_bytes: int = 0
    """The memory that one device needs for intermediate values, which `memory_use()` reports."""

    costs: Mapping[str, float] = MappingProxyType({})
    """Estimates for one device, such as "flops", which `cost_analysis()` reports."""

    def __call__(self, *arguments: Any) -> Any:
        """Run the program, as `Backend.compile` describes. A subclass must define this."""
        raise UnimplementedError(f"{type(self).__name__} cannot run.", hint="Define __call__().")

    def serialize(self) -> bytes:
        """Return the bytes for `Backend.deserialize`. This needs `Backend.platform_version`."""
        raise UnimplementedError("This plugin cannot serialize executables.")


class Backend:
    """Compiles and runs the programs of one client. A subclass must define `compile`.

    Each client gets one backend, created as `Backend(options, store)`. A `device` is an index among
    this process's devices. Frameworks read `supports_donation`, `stablehlo_version` and
    `attributes` before there is a client, so set those on the class. The constructor may set the
    names and the devices.

    An exception reaches the caller as a PJRT error with its traceback, and a class from
    `xlaplug.errors` chooses the status.

    Attributes:
        options: The create options, checked and typed by the plugin's `option_schema`.
        store: The job's key-value store if the plugin `requires_xla_coordinator`, or None if the
            client has none.
    """

    stablehlo_version: ClassVar[str | None] = None
    """The newest version of StableHLO that the compiler reads, such as "1.9.0".

    Programs are converted to it, and JAX lowers for it. None means jaxlib's version.
    """

    supports_donation: ClassVar[bool] = False
    """If True, the arguments that `Program.donated` lists are writable, and JAX donates too."""

    is_thread_safe: ClassVar[bool] = False
    """If True, several threads may be in its methods and functions at once. If not, only one is."""

    attributes: ClassVar[Mapping[str, str | int | float | bool | Sequence[int]]] = MappingProxyType(
        {}
    )
    """Further attributes of the plugin, which `xlaplug info` shows."""

    platform_name: str | None = None
    """The name that frameworks see. None means the plugin's name."""

    platform_version: str = "unversioned"
    """The version of the compiler. Saving executables needs it.

    Change it whenever the generated code changes, so that older executables are refused.
    """

    device_kind: str | None = None
    """The model of the devices. None means the platform's name."""

    device_count: int = 1
    """The number of devices in this process.

    `compile` runs for each device that a program is used on, and `program.devices` says which.
    """

    process_index: int = 0
    """The index of this process in the job."""

    job_devices: Sequence[JobDevice] = ()
    """The devices of all processes, with this one's in their order. Empty for a lone process."""

    def __init__(self, options: Mapping[str, Any], store: "Store | None") -> None:
        self.options = options
        self.store = store

    def compile(self, program: "Program") -> Callable[..., Any]:
        """Return a function, or an `Executable`, that runs a program for one device.

        The function takes an array for each parameter, and must not change one that is not donated.
        It returns a list with an array for each result, or a lone array. A result of the wrong
        dtype or shape is an error, and is never cast.

        The function may return a `concurrent.futures.Future` of the list instead. The call then
        returns at once, and NumPy results are copied when the future has them. A call waits for its
        arguments.

        Raises:
            NotImplementedError: The compiler lacks something that the program needs. `xlaplug
                check` counts that as unsupported.
        """
        raise UnimplementedError(
            f"{type(self).__name__} has no compiler.", hint="Define compile()."
        )

    def compile_multi_device(self, program: "Program") -> Callable[..., Any]:
        """Return a function that runs a program on all of its devices in this process.

        Each argument and each result is a list, with a shard for each of `program.devices`. One
        call serves all devices, so a host that starts them one at a time, as torch_xla's threads
        do, gets an error. Replicas that never communicate do not come here, but go to `compile` for
        each device.
        """
        raise UnimplementedError(
            f"The program is for {program.replicas * program.partitions} devices, and "
            f"{type(self).__name__} compiles only for one.",
            hint="Run it on one device, or define compile_multi_device().",
        )

    def deserialize(self, program: "Program", data: bytes) -> Callable[..., Any]:
        """Return what compiling `program` would, from the bytes of `Executable.serialize`."""
        raise UnimplementedError("This plugin cannot deserialize executables.")

    def to_device(self, array: "NDArray[Any]", device: int) -> Any:
        """Return the backend's own array with this value. It may keep `array`.

        With this and `to_host`, compiled functions take and return such arrays, and not NumPy's.
        They have no address, so DLPack cannot export them. A result without a NumPy `dtype` is
        checked when it is read. The SDK cannot see inside them, so the backend must keep two rules:

        - It must not change an array that it has returned, unless that array is donated to it.
        - With donation, a result must be an argument itself or have memory of its own, and must not
          be a view. The SDK copies a result that is also another result, or an argument that was
          not donated.
        """
        return array

    def to_host(self, array: Any) -> Any:
        """Return the value of one of the backend's own arrays, as a NumPy array."""
        return array

    def memory_stats(self, device: int) -> Mapping[str, int]:
        """Return "bytes_in_use", which is required, and any other of PJRT's figures for `device`.

        An example of the others is "bytes_limit".
        """
        raise UnimplementedError("This plugin has no memory statistics.")

    def close(self) -> None:
        """Release the devices when the client is destroyed. It may not be called at exit."""
