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
    """A device of any process of the job. Frameworks name it by `id`."""

    id: int
    process_index: int


class Executable:
    """An optional base for what `Backend.compile` returns, which can say more than a function."""

    parameter_shardings: "Sequence[Sharding] | None" = None
    """How each parameter is split over the partitions. None means as in the program."""

    result_shardings: "Sequence[Sharding] | None" = None
    """How each result is split over the partitions. None means as in the program."""

    optimized_hlo: bytes | None = None
    """The HloModuleProto that each device runs, if the compiler is XLA. It has the shardings."""

    code_bytes: int = 0
    """The size of the generated code."""

    temporary_bytes: int = 0
    """The memory that one device needs for intermediate values."""

    costs: Mapping[str, float] = MappingProxyType({})
    """Estimates for one device, such as "flops"."""

    def __call__(self, *arguments: Any) -> Any:
        """Run the program, as `Backend.compile` describes."""
        raise UnimplementedError(f"{type(self).__name__} cannot run.", hint="Define __call__().")

    def serialize(self) -> bytes:
        """Return the bytes for `Backend.deserialize`."""
        raise UnimplementedError("This plugin cannot serialize executables.")


class Backend:
    """Compiles and runs the programs of one client. A subclass must define `compile`.

    An exception reaches the caller as a PJRT error with its traceback, and a class from
    `xlaplug.errors` chooses the status. A `device` is an index among this process's devices.

    Attributes:
        options: The create options, with the types that the plugin's `option_schema` declares.
        store: The job's key-value store, or None if the client has none.
    """

    stablehlo_version: ClassVar[str | None] = None
    """The newest version that the compiler reads, such as "1.9.0". Programs are converted to it."""

    supports_donation: ClassVar[bool] = False
    """If True, a call may overwrite the arguments that `Program.donated` lists."""

    is_thread_safe: ClassVar[bool] = False
    """If True, several threads may be in its methods and functions at once. If not, only one is."""

    attributes: ClassVar[Mapping[str, str | int | float | bool | Sequence[int]]] = MappingProxyType(
        {}
    )
    """Further attributes of the plugin, which `xlaplug info` shows."""

    platform_name: str | None = None
    """The name that frameworks see. None means the plugin's name."""

    platform_version: str = "unversioned"
    """Saving executables needs this. Change it whenever the generated code changes."""

    device_kind: str | None = None
    """The model of the devices. None means the platform's name."""

    device_count: int = 1
    """The number of devices in this process."""

    process_index: int = 0
    """The index of this process in the job."""

    job_devices: Sequence[JobDevice] = ()
    """The devices of all processes, with this one's in their order. Empty for a lone process."""

    def __init__(self, options: Mapping[str, Any], store: "Store | None") -> None:
        self.options = options
        self.store = store

    def compile(self, program: "Program") -> Callable[..., Any]:
        """Return a function that runs a program for one device.

        The function takes an array for each parameter, and must not change them. It returns a list
        with an array for each result, or a `concurrent.futures.Future` of that list.
        """
        raise UnimplementedError(
            f"{type(self).__name__} has no compiler.", hint="Define compile()."
        )

    def compile_multi_device(self, program: "Program") -> Callable[..., Any]:
        """Return a function that runs a program on all of its devices in this process.

        Each argument and each result is a list, with an array for each of `program.devices`.
        Replicas that never communicate do not come here, but go to `compile` for each device.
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
        The SDK cannot see inside them, so change one only if it is donated. With donation, a result
        must not be a view of another array.
        """
        return array

    def to_host(self, array: Any) -> Any:
        """Return the value of one of the backend's own arrays, as a NumPy array."""
        return array

    def memory_stats(self, device: int) -> Mapping[str, int]:
        """Return "bytes_in_use", and any other of PJRT's figures, such as "bytes_limit"."""
        raise UnimplementedError("This plugin has no memory statistics.")

    def close(self) -> None:
        """Release the devices when the client is destroyed. It may not be called at exit."""
