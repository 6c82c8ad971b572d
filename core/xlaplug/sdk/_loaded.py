"""A compiled program as the generic library sees it. The library reads its attributes by name."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from xlaplug._base.numbers import check_int
from xlaplug.errors import UnimplementedError
from xlaplug.sdk._guarded import read_attribute
from xlaplug.sdk._options import to_native
from xlaplug.sdk._runner import Runner


class LoadedProgram:
    """With `for_device`, each device runs alone, and the program is compiled for it on demand."""

    def __init__(
        self,
        first: Runner,
        for_device: Callable[[int], Runner] | None,
        serialize: Callable[[], bytes],
    ) -> None:
        self._runners, self._for_device = {first.devices: first}, for_device
        self._compiling = threading.Lock()
        self.serialize, self.runs_each_device = serialize, for_device is not None
        self.name, self.donated = to_native(first.name), first.donated
        self.parameters = tuple((to_native(x.dtype_name), x.shape) for x in first.parameters)
        self.results = tuple((to_native(x.dtype_name), x.shape) for x in first.results)
        self.parameter_shardings = tuple(to_native(str(x)) for x in first.parameter_shardings)
        self.result_shardings = tuple(to_native(str(x)) for x in first.result_shardings)
        details = first.details
        self.optimized_hlo = first.optimized_hlo
        self.code_bytes = check_int("code_bytes", details.code_bytes, 0, 2**63)
        self.temporary_bytes = check_int("temporary_bytes", details.temporary_bytes, 0, 2**63)
        costs = read_attribute(details, "costs", Mapping)
        self.costs = tuple((to_native(name), float(x)) for name, x in costs.items())

    def run(self, devices: tuple[int, ...], *arguments: Any) -> tuple[bool, Any]:
        return (self._runners.get(devices) or self._add_runner(devices)).run(arguments)

    def _add_runner(self, devices: tuple[int, ...]) -> Runner:
        if self._for_device is None:
            raise UnimplementedError(
                "The program's devices communicate, so this plugin must start them all at once.",
                hint="Call it on all of its devices, or give each process one device.",
            )
        with self._compiling:
            if devices not in self._runners:
                self._runners[devices] = self._for_device(*devices)
        return self._runners[devices]
