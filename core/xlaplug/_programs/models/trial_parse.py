"""Parses the program of a `jax.export` artifact in a child, before this process does.

The artifact has no checksum, and damaged bytecode can crash MLIR's parser or corrupt its heap.
"""

import os
import resource
import time
from contextlib import suppress
from pathlib import Path

from xlaplug._base import jaxlib_adapter
from xlaplug._programs.child import convert_in_child
from xlaplug._programs.jaxlib_mlir import Module
from xlaplug.errors import DataLossError, FailedPreconditionError, InvalidArgumentError

_BASE_BYTES, _BYTES_PER_BYTE = 2 << 30, 100
_BASE_SECONDS, _BYTES_PER_SECOND = 5, 200_000


def check_program(code: bytes, name: str) -> None:
    try:
        convert_in_child(f"{__name__}:_parse", code, "StableHLO")
    except (FailedPreconditionError, InvalidArgumentError) as failure:
        if failure.requirement:
            raise
        raise DataLossError(
            f"{name} is from jax.export, but jaxlib cannot read its program. "
            f"{failure.summary[:500].rstrip('.')}.",
            hint="Upgrade JAX if a newer one wrote it. Otherwise copy or export it again.",
        ) from failure


def _parse(code: bytes) -> bytes:
    # This loads jaxlib, whose own size must not count against the limit.
    Module(b"module {}")
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGESIZE")
    limits = {
        resource.RLIMIT_AS: mapped + _BASE_BYTES + _BYTES_PER_BYTE * len(code),
        resource.RLIMIT_CPU: int(time.process_time())
        + _BASE_SECONDS
        + len(code) // _BYTES_PER_SECOND,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        with suppress(ValueError):  # The user's own limit is lower.
            resource.setrlimit(kind, (limit, limit))
    try:
        module = Module(code)
        # The bindings abort on some attributes that the parser accepts.
        module.parameters()
        module.results()
        jaxlib_adapter.to_bytecode(module.ir)
    except MemoryError:
        raise FailedPreconditionError("It states sizes that are far beyond its own.") from None
    return b""
