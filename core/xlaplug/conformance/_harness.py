"""The test harness: a plugin's client, with helpers that move arrays and run programs."""

import ctypes
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from xlaplug._discovery.choice import Choice
from xlaplug._options.values import Value
from xlaplug._programs import compile_options
from xlaplug._programs.array_type import hlo_name, mlir_type
from xlaplug._programs.compile_options import Flags, Spread
from xlaplug.conformance import _abi
from xlaplug.conformance._expect import Destination, PluginError, Unsupported, expect, expect_equal
from xlaplug.conformance._raw import Api, NamedValues, array_at, bytes_at, make_struct, tiled_layout

Array = NDArray[Any]
_T = TypeVar("_T")

X = np.arange(8, dtype=np.float32) - 2.5
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)


def buffer_type(dtype_name: str) -> int:
    return _abi.enum_values("Buffer_Type")[hlo_name(dtype_name).upper()]


def make_program(
    body: str,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    attributes: Mapping[str, str] | None = None,
) -> str:
    """Wrap `body` in a main function.

    The parameters are %a, %b and so on, and the results are %0, %1. $a and $0 are their types, and
    "a" and "0" are their keys in `attributes`.
    """
    letters, numbers = "abcdefgh"[: len(inputs)], [str(n) for n in range(len(outputs))]
    declared = {x: f"${x} {(attributes or {}).get(x, '')}" for x in [*letters, *numbers]}
    parameters = ", ".join(f"%{x}: {declared[x]}" for x in letters)
    results = ", ".join(declared[n] for n in numbers)
    values, types = (", ".join(sign + n for n in numbers) for sign in "%$")
    text = f"func.func @main({parameters}) -> ({results}) {{\n{body}\n"
    text += f"return {values} : {types} }}" if outputs else "return }"
    for name, array in zip([*letters, *numbers], [*inputs, *outputs], strict=True):
        text = text.replace(f"${name}", mlir_type(array.dtype.name, array.shape))
    return text


DOUBLE = make_program("%0 = stablehlo.add %a, %a : $a", [X], [X])


def for_each_supported(cases: Sequence[_T], check: Callable[[_T], object]) -> None:
    """Check each case. The rule is unsupported only if every case is."""
    skipped = []
    for case in cases:
        try:
            check(case)
        except Unsupported as reason:
            skipped.append(reason)
    if len(skipped) == len(cases):
        raise skipped[0]


def poll_until(condition: Callable[[], object]) -> None:
    """Give another thread up to two seconds to make the condition true."""
    end = time.monotonic() + 2
    while not condition() and time.monotonic() < end:
        time.sleep(0.0002)


class Harness:
    """What a rule is given. Clients, buffers and the other PJRT objects are integer handles."""

    def __init__(
        self, choice: Choice, api: Api, options: Mapping[str, Value], flags: Flags
    ) -> None:
        self.choice, self.api, self.options, self.flags = choice, api, options, flags
        self.client = 0
        self._owned: list[tuple[str, int]] = []
        self._kept_alive: list[object] = []

    def own(self, kind: str, handle: int) -> int:
        """Return the handle, and destroy it when the rule ends."""
        expect(handle, f"The plugin reported success but gave a null {kind}.")
        self._owned.append((kind, handle))
        return handle

    def destroy(self, handle: int) -> None:
        kind = next(kind for kind, owned in self._owned[::-1] if owned == handle)
        self._owned.remove((kind, handle))
        self.api(f"{kind}_Destroy", handle)

    def clean_up(self) -> None:
        while self._owned:
            with suppress(Unsupported):
                self.destroy(self._owned[-1][1])

    def keep_alive(self, memory: _T) -> _T:
        """Never free this, so that a plugin which wrongly uses it later does not crash."""
        self._kept_alive.append(memory)
        return memory

    def callback(self, function: Callable[[int, int], object]) -> object:
        return self.keep_alive(_CALLBACK(function))

    def create_client(self, options: Mapping[str, Value], **fields: Any) -> int:
        values = self.keep_alive(NamedValues(options))
        fields |= {"create_options": values.array, "num_options": values.count}
        args = self.api("Client_Create", **fields)
        values.overwrite()
        expect(args.client, "PJRT_Client_Create reported success but gave no client.")
        return int(args.client)

    def second_client(self) -> int:
        try:
            return self.own("Client", self.create_client(self.options))
        except PluginError as error:
            raise Unsupported(f"The plugin allows only one client. {error}") from None

    @property
    def devices(self) -> list[int]:
        devices = self.api.handles("Client_AddressableDevices", self.client)
        expect(devices, "The client has no addressable device.")
        return devices

    def several_devices(self) -> list[int]:
        if len(self.devices) < 2:
            raise Unsupported("The client has only one device.")
        return self.devices

    def description_of(self, device: int) -> int:
        description = int(self.api("Device_GetDescription", device).device_description)
        expect(description, "A device has a null description.")
        return description

    def id_of(self, device: int) -> int:
        return int(self.api("DeviceDescription_Id", self.description_of(device)).id)

    def shape_of(self, buffer: int) -> tuple[int, ...]:
        args = self.api("Buffer_Dimensions", buffer, num_dims=99)
        return tuple(array_at(args.dims, args.num_dims, ctypes.c_int64))

    def expect_type(self, buffer: int, wanted: Array, subject: str) -> None:
        """Require the dimensions and the element type, as far as the plugin can state them."""
        subject = subject[0].lower() + subject[1:]
        with suppress(Unsupported):
            expect_equal(self.shape_of(buffer), wanted.shape, f"The shape of {subject}")
        with suppress(Unsupported):
            names = {number: name for name, number in _abi.enum_values("Buffer_Type").items()}
            found = self.api("Buffer_ElementType", buffer).type
            name = hlo_name(wanted.dtype.name).upper()
            expect_equal(names.get(found, found), name, f"The element type of {subject}")

    def wait(self, event: int) -> None:
        self.api("Event_Await", self.own("Event", event))

    def ready(self, buffer: int) -> int:
        """Wait until the buffer is ready, and return it."""
        self.wait(self.api("Buffer_ReadyEvent", buffer).event)
        return buffer

    def start_put(
        self, array: Array, semantics: str = "kImmutableOnlyDuringCall", **fields: Any
    ) -> tuple[int, int]:
        """Return the buffer, and the event that says when the host memory may be reused."""
        fields["host_buffer_semantics"] = _abi.enum_values("HostBufferSemantics")[semantics]
        if "memory" not in fields and "device" not in fields:
            fields["device"] = self.devices[0]
        dims = np.array(array.shape, np.int64)
        fields |= {"data": self.keep_alive(array), "type": buffer_type(array.dtype.name)}
        fields |= {"dims": dims, "num_dims": array.ndim}
        args = self.api("Client_BufferFromHostBuffer", self.client, **fields)
        dims[...] = 1  # The plugin must have copied them.
        return self.own("Buffer", args.buffer), args.done_with_host_buffer

    def put(self, array: Array, **fields: Any) -> int:
        buffer, done = self.start_put(array, **fields)
        if done:
            self.own("Event", done)
        return buffer

    def deleted_buffer(self) -> int:
        buffer = self.ready(self.put(X))
        self.api("Buffer_Delete", buffer)
        return buffer

    def start_read(self, buffer: int, into: Array, minor_to_major: Sequence[int] | None) -> int:
        """Start a copy to the host, and return its event. None asks for the buffer's own layout."""
        layout = 0 if minor_to_major is None else tiled_layout(minor_to_major)
        fields = {"host_layout": layout, "dst": self.keep_alive(into), "dst_size": into.nbytes}
        return int(self.api("Buffer_ToHostBuffer", buffer, **fields).event)

    def expect_value(self, buffer: int, wanted: Array, subject: str, tolerance: float = 0) -> None:
        self.expect_type(buffer, wanted, subject)
        target = Destination(wanted)
        self.wait(self.start_read(buffer, target.data, range(wanted.ndim)[::-1]))
        target.expect_written(subject, tolerance)

    def compile(
        self, code: str | bytes = DOUBLE, devices: Sequence[int] = (), **settings: Any
    ) -> int:
        """Return a loaded executable. The settings are those of `compile_fields`."""
        fields = self.compile_fields(code, devices, **settings)
        args = self.api("Client_Compile", self.client, **fields)
        return self.own("LoadedExecutable", args.executable)

    def compile_fields(
        self,
        code: str | bytes = DOUBLE,
        devices: Sequence[int] = (),
        *,
        partitioned: bool = False,
        kind: bytes = b"mlir",
        options: bytes | None = None,
    ) -> dict[str, Any]:
        """Return a program and its options. Junk follows the code and the name of its format."""
        ids = list(map(self.id_of, devices or self.devices[:1]))
        spread = Spread(1, len(ids)) if partitioned else Spread(len(ids), 1)
        options = options or compile_options.serialize(spread, ids, self.flags)
        code = code.encode() if isinstance(code, str) else code
        sizes = {"code_size": len(code), "format_size": len(kind)}
        program = make_struct("Program", code=code + b"junk", format=kind + b"junk", **sizes)
        return {
            "program": program,
            "compile_options": options,
            "compile_options_size": len(options),
        }

    def deserialize(self, data: bytes) -> int:
        """Return a loaded executable, and overwrite the bytes that it was made from."""
        copy = self.keep_alive(np.frombuffer(bytearray(data), np.uint8))
        fields = {"serialized_executable": copy, "serialized_executable_size": len(data)}
        args = self.api("Executable_DeserializeAndLoad", self.client, **fields)
        copy[:] = 0
        return self.own("LoadedExecutable", args.loaded_executable)

    @property
    def topology(self) -> int:
        topology = int(self.api("Client_TopologyDescription", self.client).topology)
        expect(topology, "The client's topology is null.")
        return topology

    def executable_of(self, loaded: int) -> int:
        return self.own("Executable", self.api("LoadedExecutable_GetExecutable", loaded).executable)

    def optimized_program(self, executable: int) -> tuple[str, bytes]:
        """Return its format and its code."""
        program = make_struct("Program")
        self.api("Executable_OptimizedProgram", executable, program=program)
        expect(0 < program.code_size < 2**28, f"The program's size is {program.code_size}.")
        target = np.zeros(program.code_size + 8, np.uint8)
        program.code = target.ctypes.data
        self.api("Executable_OptimizedProgram", executable, program=program)
        expect(target.any() and not target[-8:].any(), "The plugin wrote no code, or too much.")
        name = bytes_at(program.format, program.format_size).decode(errors="replace")
        return name, target[:-8].tobytes()

    def run_on_each(
        self, loaded: int, rows: Sequence[Sequence[int]], count: int = 1, **fields: Any
    ) -> list[list[int]]:
        """Run with a row of arguments for each device, and return `count` results for each."""
        inputs = [np.array(row, np.uintp) for row in rows]
        outputs = [np.zeros(count + 4, np.uintp) for _ in rows]
        self.api(
            "LoadedExecutable_Execute",
            loaded,
            argument_lists=np.array([row.ctypes.data for row in inputs], np.uintp),
            output_lists=np.array([row.ctypes.data for row in outputs], np.uintp),
            num_devices=len(rows),
            num_args=len(rows[0]),
            **{"options": make_struct("ExecuteOptions"), **fields},
        )
        expect(not any(row[count:].any() for row in outputs), "The call gave too many results.")
        return [[self.own("Buffer", int(handle)) for handle in row[:count]] for row in outputs]

    def run(self, loaded: int, *inputs: int, **fields: Any) -> int:
        return self.run_on_each(loaded, [inputs], **fields)[0][0]

    def expect_doubles(self, loaded: int, **fields: Any) -> None:
        self.expect_value(self.run(loaded, self.put(X), **fields), X + X, "The result")

    def expect_results(
        self, body: str, inputs: Sequence[Array], outputs: Sequence[Array], tolerance: float = 0
    ) -> None:
        loaded = self.compile(make_program(body, inputs, outputs))
        (results,) = self.run_on_each(loaded, [list(map(self.put, inputs))], len(outputs))
        for number, (result, wanted) in enumerate(zip(results, outputs, strict=True)):
            source = re.search(rf'%{number} = "?(stablehlo\.\w+)', body)
            subject = f"The result of {source[1]}" if source else f"Result {number}"
            self.expect_value(result, wanted, subject, tolerance)
