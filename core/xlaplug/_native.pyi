from collections.abc import Generator, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypeVar, final

import numpy as np
from numpy.typing import DTypeLike, NDArray

_Method = TypeVar("_Method")
_Value: TypeAlias = str | int | float | bool | list[int]
_Version: TypeAlias = tuple[int, int]
_Shapes: TypeAlias = Sequence[tuple[str, Sequence[int]] | None]

class Library:
    @property
    def api_version(self) -> tuple[int, int]: ...
    def initialize(self) -> None: ...
    def attributes(self) -> dict[str, _Value]: ...
    def extensions(self) -> list[tuple[int, int]]: ...

def load_library(path: bytes, /) -> Library: ...
def api_version() -> tuple[int, int]: ...
def table_size(address: int, /) -> int: ...
def log_calls_to(descriptor: int, /) -> None: ...

class Compiled:
    def name(self) -> str: ...
    def result_types(self) -> list[tuple[str, list[int]] | None] | None: ...
    def optimized_program(self) -> tuple[str, bytes] | None: ...
    def cost_analysis(self) -> dict[str, float] | None: ...
    def memory_use(self) -> dict[str, int] | None: ...
    def serialize(self) -> bytes: ...

class Topology:
    def __init__(self, library: Library, name: str, options: Mapping[str, _Value], /) -> None: ...
    def device_kinds(self) -> list[str]: ...
    def compile(self, format: str, code: bytes, compile_options: bytes, /) -> Compiled: ...

class Memory:
    """A memory space of a device. `Client.put` takes one in place of a device."""

    @property
    def id(self) -> int:
        """The plugin's number for this memory space."""
    @property
    def kind(self) -> str:
        """The plugin's name for this kind of memory, such as "device" or "pinned_host"."""

class Device:
    """One device of a client, from `Client.devices` or `Client.all_devices`."""

    @property
    def id(self) -> int:
        """The device's number, which is unique in `Client.all_devices`."""
    @property
    def kind(self) -> str:
        """The plugin's name for the hardware, such as "cpu" or "TPU v5 lite"."""
    @property
    def process_index(self) -> int:
        """The `Client.process_index` of the process that can address this device."""
    @property
    def local_hardware_id(self) -> int:
        """The hardware's own number on this host, such as a CUDA ordinal, or -1 if it has none."""
    @property
    def attributes(self) -> dict[str, _Value]:
        """What else the plugin says about the device. Each plugin has its own names."""
    @property
    def memories(self) -> list[Memory]:
        """The memory spaces that this device can address."""
    @property
    def default_memory(self) -> Memory:
        """The memory space in which arrays are put unless another is named."""
    def memory_stats(self) -> dict[str, int] | None:
        """Return the allocator's statistics, or None if the plugin keeps none, as on the CPU.

        There is always "bytes_in_use". Others, such as "bytes_limit", depend on the plugin.
        """

@final
class Buffer:
    """An array on a device, from `Client.put` or from a program.

    Its shape and dtype are known at once, even while its value is still being computed. It has a
    `len`, but it cannot be indexed or iterated. Each of these waits for the value, and raises the
    error of the work if that failed:

    - `np.asarray(buffer)` returns a new copy. With `copy=False` it returns a read-only view, which
      stays valid even after `delete`, or raises `SharingError` if the host cannot read the buffer.
    - `bool`, `int`, `float` and format specifiers read a buffer that has one element.
    - `torch.from_dlpack(buffer)` and similar functions share its memory. The memory is marked
      read-only, which PyTorch does not enforce.
    - `await buffer` returns the buffer. You can cancel it, or use `asyncio.timeout`.

    Reading a buffer that was deleted or donated raises `FailedPreconditionError`.

    Printing follows NumPy's print options, and raises no error. Where it cannot show the values, it
    shows `pending`, `deleted`, `donated`, `failed` with the error, or `too large to print`.

    - `print` and `str` wait for the value, and copy up to 128 MiB to the host. If the client spans
      processes, they wait only 10 s, because the value may need a rank that waits for this one.
    - `repr`, which debuggers call, waits 0.1 s and copies up to 4 MiB. If that wait was too short,
      no `repr` waits in the next second.
    - A larger buffer is printed in place if `np.asarray(buffer, copy=False)` can read it.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the elements."""
    @property
    def ndim(self) -> int:
        """The number of dimensions."""
    @property
    def size(self) -> int:
        """The number of elements."""
    @property
    def device(self) -> Device:
        """The device that holds the array."""
    @property
    def nbytes(self) -> int:
        """The bytes that the array would take in NumPy. The device may use more or fewer."""
    @property
    def memory(self) -> Memory:
        """The memory space that holds the array."""
    def is_ready(self) -> bool:
        """Return whether the work that computes the value has ended, even if it failed.

        Raises:
            FailedPreconditionError: The buffer was deleted or donated.
        """
    def block_until_ready(self, timeout: float | None = None) -> Self:
        """Wait for the value, and return this buffer. Neither a timeout nor Ctrl-C stops the work.

        Args:
            timeout: The most seconds to wait. None means no limit.

        Raises:
            DeadlineExceededError: The value is not ready after `timeout` seconds.
            Error: The work that computes the value failed.
        """
    def delete(self) -> None:
        """Free the device memory once no work uses it. This does not wait for that work."""
    def is_deleted(self) -> bool:
        """Return whether the buffer was deleted, or donated to a program."""
    def item(self, /, *index: int | tuple[int, ...]) -> Any:
        """Wait for the value, and return the only element, or that at `index`, as a Python number.

        Raises:
            InvalidArgumentError: There is no index, and the size is not 1.
        """
    def tolist(self) -> Any:
        """Wait for the value, and return it as nested lists of Python numbers."""
    def __len__(self) -> int: ...
    def __format__(self, specifier: str, /) -> str: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __await__(self) -> Generator[Any, None, Self]: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

class Client:
    def __init__(
        self,
        library: Library,
        options: Mapping[str, _Value],
        bridge: object,
        allocator_options: str = "",
        dlpack_device_type: int = 0,
    ) -> None: ...
    def platform_name(self) -> str: ...
    def platform_version(self) -> str: ...
    def process_index(self) -> int: ...
    def devices(self) -> list[Device]: ...
    def all_devices(self) -> list[Device]: ...
    def check_ffi_support(self) -> None: ...
    def register_ffi_handler(self, name: str, handler: int, /) -> None: ...
    def ffi_versions(self, handler: int, /) -> tuple[_Version | None, _Version | None]: ...

def gather(
    steps: tuple[object, ...],
    tree: object,
    held: tuple[Any, ...],
    ready: type,
    copies: list[list[Any]],
    /,
) -> tuple[tuple[Any, ...], list[int]] | None: ...
def build_tree(steps: tuple[object, ...], arrays: Sequence[Any], /) -> Any: ...
def capsule_address(capsule: object, /) -> int: ...
def plain_put(devices: tuple[Device, ...], /) -> object: ...
def with_plain_put(put: _Method, /) -> _Method: ...
def put(array: NDArray[Any], device: Device, memory: Memory | None, /) -> Buffer: ...
def share(array: NDArray[Any], device: Device, memory: Memory | None, /) -> Buffer: ...
def copy(buffer: Buffer, device: Device, memory: Memory | None, /) -> Buffer: ...
def type_text(buffer: Buffer, /) -> str: ...
def was_donated(buffer: Buffer, /) -> bool: ...
def spans_processes(device: Device, /) -> bool: ...
def dlpack_device(buffer: Buffer, /) -> tuple[int, int]: ...
def export_dlpack(buffer: Buffer, versioned: bool, is_copy: bool, /) -> object: ...
def import_host_dlpack(capsule: object, /) -> NDArray[Any]: ...
def import_device_dlpack(capsule: object, device: Device, stream: int, /) -> tuple[Buffer, int]: ...
def external_stream(device: Device, /) -> int | None: ...

class ReadyQueue:
    def __init__(self) -> None: ...
    def fileno(self) -> int: ...
    def push_when_ready(self, buffer: Buffer, ticket: int, /) -> bool: ...
    def take_ready(self) -> list[int]: ...

class LaunchIds:
    def __init__(self, first: int) -> None: ...

class LoadedExecutable:
    def devices(self) -> list[Device]: ...
    def compiled(self) -> Compiled: ...
    def device_assignment(self) -> bytes: ...
    def set_launch_ids(self, ids: LaunchIds, /) -> None: ...
    def set_signature(self, parameters: _Shapes, results: _Shapes, donates: bool, /) -> None: ...

def compile(
    devices: Sequence[Device], format: str, code: bytes, compile_options: bytes, /
) -> LoadedExecutable: ...
def deserialize(
    devices: Sequence[Device], serialized: bytes, compile_options: bytes, /
) -> LoadedExecutable: ...

class Relay:
    def __init__(self) -> None: ...
    def join(self, one: int, other: int, /) -> None: ...
    def stop(self) -> None: ...

def add_exit_report(socket: int, linger_seconds: float, /) -> None: ...

class Callable:
    def __init__(self, loaded: LoadedExecutable) -> None: ...
    def __call__(self, *arguments: object) -> tuple[Buffer, ...]:
        """Start the program with one argument for each parameter, and return its results.

        An argument must have exactly the parameter's dtype and shape. It is one of these:

        - A buffer of this client.
        - A NumPy array or scalar, or anything with `__array__`. It is copied, and never cast.
        - A Python number, or a list of them. It takes the parameter's dtype if it fits, but a
          float is never converted to an integer.

        The call usually returns before the device has finished. An error during the run is raised
        when you wait for a result.

        Raises:
            InvalidArgumentError: The arguments do not match the parameters.
            FailedPreconditionError: A buffer was deleted or donated.
            RankFailedError: The program spans processes, and one of them has failed.
        """
    def run_per_device(self, *arguments: Sequence[object]) -> tuple[tuple[Buffer, ...], ...]: ...
