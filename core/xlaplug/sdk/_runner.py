"""Calls a backend's compiled function, with the arrays that it takes, and checks its results."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from xlaplug._base.text import short_repr
from xlaplug._programs import hlo, signature
from xlaplug._programs.array_type import ArrayType
from xlaplug.errors import InvalidArgumentError
from xlaplug.sdk import _results
from xlaplug.sdk._backend import Executable
from xlaplug.sdk._guarded import GuardedBackend, read_attribute
from xlaplug.sdk._pending import PendingResults
from xlaplug.sdk._program import Program
from xlaplug.sdk._sharding import Sharding

Types = Sequence[ArrayType]
_view: Callable[..., Any] = np.ndarray


class Runner:
    """`parameters` and `results` are one device's types."""

    def __init__(self, program: Program, function: Any, backend: GuardedBackend) -> None:
        if not callable(function):
            raise InvalidArgumentError(
                f"The backend compiled the program to {short_repr(function)}.",
                hint="Make it return a function that runs the program.",
            )
        self._function, self._backend, self.own_arrays = function, backend, backend.has_own_arrays
        self._must_separate = backend.has_own_arrays and backend.supports_donation
        self._is_multi_device = len(program.device_ids) > 1
        self.name, self.devices, self.donated = program.name, program.devices, program.donated
        self.details = details = function if isinstance(function, Executable) else Executable()

        self.optimized_hlo = _optimized_hlo(details)
        self.parameters: Types = program.parameter_types
        self.results: Types = program.result_types
        self.parameter_shardings: Sequence[Sharding] = ()
        self.result_shardings: Sequence[Sharding] = ()
        if program.partitions > 1 and self.optimized_hlo:
            self.parameters, self.results = _types_in_hlo(self.optimized_hlo, program)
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
        # The lock covers the copies too, because the next call may reuse the results' memory.
        with self._backend.lock:
            returned = self._call(arguments)
            if isinstance(returned, Future):
                return True, PendingResults(self, returned, arguments).subscribe
            # This drops the backend's list, so that references to a result can be counted.
            returned = self.checked(returned)
            if not self.own_arrays:
                indices = range(len(returned))
                return False, tuple([_results.take(returned, i, arguments) for i in indices])
            shared = self.shared(returned, arguments, counts_references=True)
            return False, self.with_copies(returned, shared)

    def _call(self, arguments: Sequence[Any]) -> Any:
        if not self.own_arrays:
            arguments = list(map(_view, self._shapes, self._dtypes, arguments))
        if self._is_multi_device:
            count = len(self.parameters)
            arguments = [list(arguments[index::count]) for index in range(count)]
        return self._function(*arguments)

    def checked(self, returned: Any) -> list[Any]:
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
            if self.own_arrays:
                # The others are checked when they are read.
                if not isinstance(getattr(array, "dtype", None), np.dtype):
                    continue
            elif type(array) is not np.ndarray:
                array = results[index] = _results.as_array(array, index % count)
            if array.dtype != dtype or array.shape != shape:
                _results.check_type(array, wanted, f"The backend's result {index % count}")
        return results

    def shared(
        self, results: list[Any], arguments: Sequence[Any], *, counts_references: bool
    ) -> list[int]:
        """Return the backend's own results that a donation must not overwrite."""
        if not self._must_separate:
            return []
        count, found = len(self.parameters), []
        owners = {id(x): i % count in self.donated for i, x in enumerate(arguments)}
        for index in range(len(results)):
            is_free = not counts_references or _results.is_sole(results, index)
            if not owners.get(id(results[index]), is_free):
                found.append(index)
            owners[id(results[index])] = False
        return found

    def with_copies(self, results: list[Any], indices: Sequence[int]) -> tuple[Any, ...]:
        for index in indices:
            device = self.devices[index // len(self.results)]
            value = np.array(self._backend.to_host(results[index]))
            results[index] = self._backend.to_device(value, device)
        return tuple(results)


def _optimized_hlo(details: Executable) -> bytes:
    module = read_attribute(details, "optimized_hlo", bytes | None) or b""
    if module and not hlo.is_proto(module):
        raise InvalidArgumentError(
            f"{type(details).__name__}.optimized_hlo is not a serialized HloModuleProto.",
            hint="Give the module that each device runs, or None.",
        )
    return module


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
