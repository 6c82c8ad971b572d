"""What a rule works with: the plugin, its client, and ways to move arrays and run programs."""

import ctypes
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from xlaplug.conformance.raw import Api, NamedValues, PluginError, Unsupported, expect, make_struct
from xlaplug.options.values import Value
from xlaplug.plugins.choice import Choice
from xlaplug.programs import compile_options
from xlaplug.programs.array_type import BY_MLIR_NAME
from xlaplug.programs.compile_options import Flags, Spread

Array = NDArray[Any]
_T = TypeVar("_T")

# PJRT_Buffer_Type, by position.
TYPES = [
    "-",
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
    "bfloat16",
    "complex64",
    "complex128",
    "float8_e5m2",
    "float8_e4m3fn",
    "-",
    "-",
    "-",
    "int4",
    "uint4",
]
X = np.arange(8, dtype=np.float32) - 2.5
_MLIR_NAMES = {name: mlir for mlir, name in BY_MLIR_NAME.items()}


def tensor(array: Array) -> str:
    return f"tensor<{''.join(f'{n}x' for n in array.shape)}{_MLIR_NAMES[array.dtype.name]}>"


def make_program(
    body: str, inputs: Sequence[Array], outputs: Sequence[Array], mark: str = ""
) -> str:
    """Parameters are %a, %b..., results %0, %1... and their types $a and $0. `mark` is on %a."""
    letters, numbers = "abcdefgh"[: len(inputs)], [str(n) for n in range(len(outputs))]
    parameters = ", ".join(f"%{x}: ${x} {mark * (x == 'a')}" for x in letters)
    values, types = (", ".join(sign + n for n in numbers) for sign in "%$")
    text = f"func.func @main({parameters}) -> ({types}) {{\n{body}\n"
    text += f"return {values} : {types} }}" if outputs else "return }"
    for name, array in zip([*letters, *numbers], [*inputs, *outputs], strict=True):
        text = text.replace(f"${name}", tensor(array))
    return text


DOUBLE = make_program("%0 = stablehlo.add %a, %a : $a", [X], [X])


def expect_same(actual: Array, wanted: Array, subject: str, tolerance: float = 0) -> None:
    if tolerance and wanted.dtype.kind in "fc":
        same = np.allclose(actual, wanted, tolerance, tolerance, equal_nan=True)
    else:
        same = actual.tobytes() == wanted.tobytes()
    shown = (np.array2string(x.ravel(), 200, threshold=10) for x in (actual, wanted))
    expect(
        same,
        "{} ({}) is {}, not {}.".format(subject, wanted.dtype.name, *shown) if not same else "",
    )


class Harness:
    def __init__(
        self, choice: Choice, api: Api, options: Mapping[str, Value], flags: Flags
    ) -> None:
        self.choice, self.api, self.options, self.flags = choice, api, options, flags
        self.client = 0
        self._owned: list[tuple[str, int]] = []
        self._lent: list[object] = []

    def own(self, kind: str, handle: int) -> int:
        """It is destroyed when the rule ends."""
        expect(handle, f"The plugin reported success but gave a null {kind}.")
        self._owned.append((kind, handle))
        return handle

    def destroy(self, handle: int) -> None:
        kind = next(kind for kind, owned in self._owned[::-1] if owned == handle)
        self._owned.remove((kind, handle))
        field = {
            "LoadedExecutable": "executable",
            "TopologyDescription": "topology",
            "ExecuteContext": "context",
        }
        self.api(f"{kind}_Destroy", **{field.get(kind, kind.lower()): handle})

    def clean_up(self) -> None:
        while self._owned:
            with suppress(Unsupported):
                self.destroy(self._owned[-1][1])

    def create_client(self, options: Mapping[str, Value]) -> int:
        values = NamedValues(options)
        client = int(self.api("Client_Create", options=values.array, count=values.count).client)
        values.overwrite()
        self.keep_alive(values)
        expect(client, "PJRT_Client_Create reported success but gave no client.")
        return client

    def second_client(self) -> int:
        try:
            return self.own("Client", self.create_client(self.options))
        except PluginError as error:
            raise Unsupported(f"There can be only one client. {error}") from None

    @property
    def devices(self) -> list[int]:
        devices = self.api.handles("Client_AddressableDevices", client=self.client)
        expect(devices, "The client has no addressable device.")
        return devices

    def several_devices(self) -> list[int]:
        if len(self.devices) < 2:
            raise Unsupported("The client has one device.")
        return self.devices

    def description_of(self, device: int) -> int:
        description = int(self.api("Device_GetDescription", device=device).description)
        expect(description, "A device has a null description.")
        return description

    def id_of(self, device: int) -> int:
        return int(self.api("DeviceDescription_Id", description=self.description_of(device)).id)

    def wait(self, event: int) -> None:
        self.api("Event_Await", event=self.own("Event", event))

    def ready(self, buffer: int) -> int:
        self.wait(self.api("Buffer_ReadyEvent", buffer=buffer).event)
        return buffer

    def start_put(self, array: Array, *, strided: bool = False, **fields: Any) -> Any:
        self.keep_alive(array)
        if strided:
            fields |= {"strides": np.array(array.strides, np.int64), "stride_count": array.ndim}
        if "memory" not in fields and "device" not in fields:
            fields["device"] = self.devices[0]
        described = {"dims": np.array(array.shape, np.int64), "rank": array.ndim}
        fields = {
            "client": self.client,
            "type": TYPES.index(array.dtype.name),
            **described,
            **fields,
        }
        answer = self.api("Client_BufferFromHostBuffer", data=array, **fields)
        fields["dims"][...] = 1
        self.own("Buffer", answer.buffer)
        return answer

    def put(self, array: Array, **fields: Any) -> int:
        answer = self.start_put(array, **fields)
        if answer.done:
            self.own("Event", answer.done)
        return int(answer.buffer)

    def start_read(self, buffer: int, into: Array, order: Sequence[int]) -> int:
        self.keep_alive(into)
        axes = np.array(order, np.int64)
        layout = make_struct("Buffer_MemoryLayout", tiled_size=56, order=axes, rank=len(order))
        fields = {"layout": layout, "data": into, "size": into.nbytes}
        return int(self.api("Buffer_ToHostBuffer", buffer=buffer, **fields).event)

    def read(self, buffer: int, like: Array) -> Array:
        whole = np.full(like.nbytes + 32, 0xAB, np.uint8)
        self.wait(self.start_read(buffer, whole[: like.nbytes], range(like.ndim)[::-1]))
        expect((whole[like.nbytes :] == 0xAB).all(), "A read wrote beyond its destination.")
        return whole[: like.nbytes].view(like.dtype).reshape(like.shape)

    def expect_value(self, buffer: int, wanted: Array, subject: str, tolerance: float = 0) -> None:
        expect_same(self.read(buffer, wanted), wanted, subject, tolerance)

    def program_fields(self, code: bytes, kind: bytes, spread: Spread, ids: Sequence[int]) -> Any:
        program = make_struct(
            "Program",
            code=code + b"junk",
            code_size=len(code),
            format=kind + b"junk",
            format_size=len(kind),
        )
        options = compile_options.serialize(spread, ids, self.flags)
        return {"program": program, "options": options, "options_size": len(options)}

    def compile(
        self,
        code: str | bytes = DOUBLE,
        devices: Sequence[int] = (),
        *,
        partitioned: bool = False,
        kind: bytes = b"mlir",
    ) -> int:
        ids = list(map(self.id_of, devices or self.devices[:1]))
        spread = Spread(1, len(ids)) if partitioned else Spread(len(ids), 1)
        fields = self.program_fields(
            code.encode() if isinstance(code, str) else code, kind, spread, ids
        )
        return self.own(
            "LoadedExecutable", self.api("Client_Compile", client=self.client, **fields).executable
        )

    def executable_of(self, loaded: int) -> int:
        return self.own(
            "Executable", self.api("LoadedExecutable_GetExecutable", loaded=loaded).executable
        )

    def run_on_each(
        self,
        loaded: int,
        rows: Sequence[Sequence[int]],
        count: int = 1,
        *,
        options: Any = None,
        **fields: Any,
    ) -> list[list[int]]:
        """`count` is the number of results."""
        inputs = [np.array(row, np.uintp) for row in rows]
        outputs = [np.zeros(count + 4, np.uintp) for _ in rows]
        self.api(
            "LoadedExecutable_Execute",
            executable=loaded,
            options=options or make_struct("ExecuteOptions"),
            arguments=np.array([row.ctypes.data for row in inputs], np.uintp),
            outputs=np.array([row.ctypes.data for row in outputs], np.uintp),
            device_count=len(rows),
            argument_count=len(rows[0]),
            **fields,
        )
        expect(not any(row[count:].any() for row in outputs), "It gave more results than it has.")
        return [[self.own("Buffer", int(handle)) for handle in row[:count]] for row in outputs]

    def run(self, loaded: int, *inputs: int, count: int = 1, **fields: Any) -> list[int]:
        return self.run_on_each(loaded, [inputs], count, **fields)[0]

    def expect_results(
        self, body: str, inputs: Sequence[Array], outputs: Sequence[Array], tolerance: float = 0
    ) -> None:
        loaded = self.compile(make_program(body, inputs, outputs))
        results = self.run(loaded, *map(self.put, inputs), count=len(outputs))
        for number, (result, wanted) in enumerate(zip(results, outputs, strict=True)):
            self.expect_value(result, wanted, f"Result {number}", tolerance)

    def for_each_supported(self, cases: Sequence[Any], check: Callable[[Any], object]) -> None:
        """Unsupported only if every case is."""
        skipped = []
        for case in cases:
            try:
                check(case)
            except Unsupported as reason:
                skipped.append(reason)
        if len(skipped) == len(cases):
            raise skipped[0]

    def keep_alive(self, lent: _T) -> _T:
        """For good, so that a plugin which wrongly uses it later does not take the process down."""
        self._lent.append(lent)
        return lent

    def on_ready(self, event: int, then: Callable[[], object] = lambda: None) -> list[int]:
        """Grows by the error, or 0, at each call of the callback; by -1 for a wrong argument."""
        calls: list[int] = []

        def callback(error: int, user_arg: int) -> None:
            then()
            calls.append(error if user_arg == 0x5EED else -1)

        pointer = self.keep_alive(
            ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)(callback)
        )
        self.api("Event_OnReady", event=event, callback=pointer, user_arg=0x5EED)
        return calls

    def poll_until(self, condition: Callable[[], object]) -> None:
        """Gives another thread some time to make it true."""
        end = time.monotonic() + 2
        while not condition() and time.monotonic() < end:
            time.sleep(0.0002)
