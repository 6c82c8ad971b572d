"""A compiled program as the generic library sees it. The library reads its attributes by name."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from xlaplug._programs import signature
from xlaplug._programs.array_type import ArrayType
from xlaplug.errors import InvalidArgumentError
from xlaplug.sdk import _results
from xlaplug.sdk._backend import Backend, Executable
from xlaplug.sdk._options import to_native
from xlaplug.sdk._program import Program
from xlaplug.sdk._sharding import Sharding

Types = Sequence[ArrayType]


class LoadedProgram:
    """`own_arrays` is the backend if it keeps its own arrays, and None if it takes NumPy's."""

    def __init__(
        self,
        program: Program,
        function: Callable[..., Any],
        own_arrays: Backend | None,
        serialize: Callable[[], bytes],
    ) -> None:
        self._function, self._own_arrays, self.serialize = function, own_arrays, serialize
        self._devices, self._is_multi_device = program.devices, len(program.device_ids) > 1
        details = function if isinstance(function, Executable) else Executable()
        self.name, self.donated = to_native(program.name), program.donated
        self.optimized_hlo = details.optimized_hlo or b""
        self.code_bytes, self.temporary_bytes = details.code_bytes, details.temporary_bytes
        self.costs = tuple((to_native(name), float(x)) for name, x in details.costs.items())

        parameters: Types = program.parameter_types
        results: Types = program.result_types
        self.parameter_shardings = self.result_shardings = tuple[bytes, ...]()
        if program.partitions > 1 and self.optimized_hlo:
            parameters, results = _types_in_hlo(self.optimized_hlo, program)
        elif program.partitions > 1:
            inputs = details.parameter_shardings or program.parameter_shardings
            outputs = details.result_shardings or program.result_shardings
            parameters = _shard_types("parameter", parameters, inputs, program.partitions)
            results = _shard_types("result", results, outputs, program.partitions)
            self.parameter_shardings = tuple(to_native(str(x)) for x in inputs)
            self.result_shardings = tuple(to_native(str(x)) for x in outputs)
        self.parameters = tuple((to_native(x.dtype_name), x.shape) for x in parameters)
        self.results = tuple((to_native(x.dtype_name), x.shape) for x in results)

        # These list the arrays of each device in turn, as the library does.
        copies = max(len(program.devices), 1)
        self._shapes = [x.shape for x in parameters] * copies
        self._dtypes = [x.dtype for x in parameters] * copies
        self._expected = [(x.dtype, x.shape, x) for x in results] * copies

    def run(self, devices: tuple[int, ...], *arguments: Any) -> tuple[bool, Any]:
        """Return False and the results, or True and a function that subscribes to them."""
        if devices != self._devices and (self._is_multi_device or self._own_arrays):
            raise InvalidArgumentError(
                f"The program was compiled for the devices {list(self._devices)}, and cannot run "
                f"on {list(devices)}.",
                hint="Compile it for the devices that it must run on.",
            )
        returned = self._call(arguments)
        if isinstance(returned, Future):
            return True, partial(self._subscribe, returned, arguments)
        # This drops the backend's own list, so that `take` sees whether anything else has a result.
        returned = self._checked(returned, arguments)
        if self._own_arrays:
            return False, tuple(returned)
        return False, tuple([_results.take(returned, i, arguments) for i in range(len(returned))])

    def _call(self, arguments: Sequence[Any]) -> Any:
        if not self._own_arrays:
            arguments = list(map(np.ndarray, self._shapes, self._dtypes, arguments))
        if self._is_multi_device:
            count = len(self.parameters)
            arguments = [list(arguments[index::count]) for index in range(count)]
        return self._function(*arguments)

    def _subscribe(
        self, future: Future[Any], arguments: Sequence[Any], complete: Callable[[Any], object]
    ) -> None:
        def collect(done: Future[Any]) -> tuple[Any, ...]:
            results = self._checked(done.result(), held.pop())
            return tuple(x if self._own_arrays else np.asarray(x, order="C") for x in results)

        # The future keeps its callback for as long as it lives, but must not keep the arguments.
        held = [arguments]
        future.add_done_callback(lambda done: complete(partial(collect, done)))

    def _checked(self, returned: Any, arguments: Sequence[Any]) -> list[Any]:
        """Return the results of each device in turn."""
        count = len(self.results)
        results = _results.as_list(returned, count, "result(s)")
        if self._is_multi_device:
            columns = [
                _results.as_list(x, len(self._devices), f"array(s) for result {index}")
                for index, x in enumerate(results)
            ]
            results = [array for row in zip(*columns, strict=True) for array in row]
        for index, (dtype, shape, wanted) in enumerate(self._expected):
            array = results[index]
            if self._own_arrays:
                # The others are checked when they are read.
                if not isinstance(getattr(array, "dtype", None), np.dtype):
                    continue
            elif type(array) is not np.ndarray:
                array = results[index] = np.asarray(array)
            if array.dtype != dtype or array.shape != shape:
                _results.check_type(array, wanted, f"The backend's result {index % count}")
        if self._own_arrays and self._own_arrays.supports_donation:
            self._separate(self._own_arrays, results, arguments)
        return results

    def _separate(self, backend: Backend, results: list[Any], arguments: Sequence[Any]) -> None:
        """Copy a result that another buffer also has, since donating one would change the other."""
        count = len(self.parameters)
        taken = {id(x) for i, x in enumerate(arguments) if i % count not in self.donated}
        for index, array in enumerate(results):
            if id(array) in taken:
                device = self._devices[index // len(self.results)]
                results[index] = backend.to_device(np.array(backend.to_host(array)), device)
            taken.add(id(array))


def _shard_types(kind: str, types: Types, shardings: Sequence[Sharding], partitions: int) -> Types:
    stated = [(x.shape, len(x.tiles)) for x in shardings if isinstance(x, Sharding)]
    if stated != [(x.shape, partitions) for x in types]:
        raise InvalidArgumentError(
            f"The executable's {kind}_shardings do not fit the program.",
            hint=f"Give a Sharding for each {kind}, with its whole shape and {partitions} tiles.",
        )
    return [x._replace(shape=y.shard_shape) for x, y in zip(types, shardings, strict=True)]


def _types_in_hlo(module: bytes, program: Program) -> tuple[Types, Types]:
    found = signature.from_hlo("hlo", module) or signature.Signature(())
    parameters, results = ([x for x in side if x] for side in (found.parameters, found.results))
    if (len(parameters), len(results)) != (len(program.parameter_types), len(program.result_types)):
        raise InvalidArgumentError(
            "The executable's optimized_hlo does not have the program's parameters and results.",
            hint="Give the HloModuleProto that each device runs, or None.",
        )
    return parameters, results
