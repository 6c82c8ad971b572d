"""Calls a backend's compiled function, with the arrays that it takes, and checks its results."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from xlaplug._base.text import short_repr
from xlaplug._programs import signature
from xlaplug._programs.array_type import ArrayType
from xlaplug.errors import InvalidArgumentError
from xlaplug.sdk import _results
from xlaplug.sdk._backend import Backend, Executable
from xlaplug.sdk._program import Program
from xlaplug.sdk._sharding import Sharding

Types = Sequence[ArrayType]
_view: Callable[..., Any] = np.ndarray


class Runner:
    """`own_arrays` is the backend if it keeps its own arrays, and None if it takes NumPy's.

    `parameters` and `results` are one device's types.
    """

    def __init__(self, program: Program, function: Any, own_arrays: Backend | None) -> None:
        if not callable(function):
            raise InvalidArgumentError(
                f"The backend compiled the program to {short_repr(function)}.",
                hint="Make it return a function that runs the program.",
            )
        self._function, self._own_arrays = function, own_arrays
        self._is_multi_device = len(program.device_ids) > 1
        self.name, self.devices, self.donated = program.name, program.devices, program.donated
        self.details = details = function if isinstance(function, Executable) else Executable()

        self.parameters: Types = program.parameter_types
        self.results: Types = program.result_types
        self.parameter_shardings: Sequence[Sharding] = ()
        self.result_shardings: Sequence[Sharding] = ()
        if program.partitions > 1 and details.optimized_hlo:
            self.parameters, self.results = _types_in_hlo(details.optimized_hlo, program)
        elif (count := program.partitions) > 1:
            inputs = details.parameter_shardings or program.parameter_shardings
            outputs = details.result_shardings or program.result_shardings
            self.parameter_shardings, self.result_shardings = inputs, outputs
            self.parameters = _shard_types("parameter", self.parameters, inputs, count)
            self.results = _shard_types("result", self.results, outputs, count)

        # These list the arrays of each device in turn, as the library does.
        self._shapes = [x.shape for x in self.parameters] * len(self.devices)
        self._dtypes = [x.dtype for x in self.parameters] * len(self.devices)
        self._expected = [(x.dtype, x.shape, x) for x in self.results] * len(self.devices)

    def run(self, arguments: tuple[Any, ...]) -> tuple[bool, Any]:
        """Return False and the results, or True and a function that subscribes to them."""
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
            arguments = list(map(_view, self._shapes, self._dtypes, arguments))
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
                _results.as_list(x, len(self.devices), f"array(s) for result {index}")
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
                device = self.devices[index // len(self.results)]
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
