"""Follows what the plugin or a framework said when it failed to the cause that it names."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from xlaplug.checks import Check, Checkup, Finding
from xlaplug_plugins.cuda.checks import (
    built_in,
    compiler,
    driver,
    libraries,
    machine,
    memory,
    nccl_network,
    nvml,
    settings,
    statuses,
    upstream,
)
from xlaplug_plugins.cuda.checks import library_failures as library
from xlaplug_plugins.cuda.checks import nccl_failures as nccl
from xlaplug_plugins.cuda.checks.effects import CLIENT_FAILURES, COLLECTIVE_FAILURES
from xlaplug_plugins.cuda.checks.nccl import shared_memory

Reader = Callable[[Checkup, re.Match[str]], Finding | None]

_DRIVER = (machine.gpu_access, machine.gpu_visibility, driver.nvidia_driver)
_DRIVER_AND_SETTINGS = (*_DRIVER, nvml.management_library, settings.device_variables)
_LIBRARIES = (libraries.nvidia_libraries, built_in.built_in_cuda, *_DRIVER)
_COMPILER = (compiler.ptxas_and_libdevice, built_in.built_in_cuda, driver.nvidia_driver)
_MEMORY = (*_DRIVER, settings.allocator_variables, memory.free_memory)
_NETWORK = (nccl_network.socket_interfaces, nccl_network.network_plugin)
_FAILURES = ("load-failed", "program-failed", *CLIENT_FAILURES, *COLLECTIVE_FAILURES)


def _named_status(checkup: Checkup, match: re.Match[str]) -> Finding | None:
    status = next((x for x, row in statuses.STATUSES.items() if row[0] == match[1]), None)
    return statuses.status_finding(status, "The driver refused to work.") if status else None


def _status(status: int) -> Reader:
    return lambda *_: statuses.status_finding(status, "The driver refused to work.")


# Each row has a message, its reader, and the checks that know more if they found a fault. One
# fault prints several messages, so the rows are in order from causes to symptoms.
_ROWS: Sequence[tuple[str, Reader, Sequence[Check]]] = (
    (upstream.NCCL_MISSING, nccl.missing, ()),
    (upstream.OPEN_FILES, nccl.open_files, ()),
    (upstream.SHARED_MEMORY_DENIED, nccl.shared_memory_denied, ()),
    (upstream.SHARED_MEMORY_FULL, nccl.shared_memory_full, (shared_memory,)),
    (upstream.SHARED_MEMORY_APART, nccl.shared_memory_apart, ()),
    (upstream.LOCKED_MEMORY, nccl.locked_memory, (nccl_network.infiniband,)),
    (upstream.NO_INTERFACE, nccl.no_interface, _NETWORK),
    (upstream.NO_NETWORK, nccl.no_network, _NETWORK),
    (upstream.SAME_GPU, nccl.same_gpu, ()),
    (upstream.NVLINK_SHARP, nccl.nvlink_sharp, ()),
    (upstream.NO_PEER_ACCESS, nccl.no_peer_access, ()),
    (upstream.NCCL_FOR_OTHER_CUDA, nccl.for_other_cuda, ()),
    (upstream.NCCL_TOO_OLD, nccl.too_old, ()),
    (upstream.NCCL_ALGORITHM, nccl.refused("NCCL_ALGO", "NCCL_PROTO"), ()),
    (upstream.NCCL_ADDRESS, nccl.refused("NCCL_COMM_ID"), ()),
    (upstream.NCCL_TOPOLOGY, nccl.topology, ()),
    *((words, _status(x), _DRIVER) for x, words in upstream.STATUS_IN_WORDS.items()),
    (upstream.OUTDATED, library.outdated, _LIBRARIES),
    (upstream.NOT_LOADED, library.not_loaded, _LIBRARIES),
    (upstream.NO_TEMPORARY_FILE, library.no_temporary_file, ()),
    (upstream.PTXAS_TOO_OLD, library.old_ptxas, _COMPILER),
    (upstream.NO_COMPILER, library.no_compiler, _COMPILER),
    (upstream.PTX_TOO_NEW, library.ptx_too_new, _COMPILER),
    (upstream.NO_KERNEL, library.no_kernel, (driver.nvidia_driver,)),
    (upstream.OUT_OF_MEMORY, library.out_of_memory, _MEMORY),
    (upstream.STATUS, _named_status, _DRIVER_AND_SETTINGS),
    (upstream.INFINIBAND_FAILED, nccl.infiniband, ()),
    (upstream.NO_CONNECTION, nccl.no_connection, ()),
    (upstream.NO_HANDLE, library.no_handle, _LIBRARIES),
)


def explain(checkup: Checkup, output: str) -> Iterator[Finding]:
    """Yield at most one finding, for the first row that matches."""
    # Without a GPU, JAX logs such messages even when it fails for another reason.
    if not checkup.needed:
        return
    for pattern, read, checks in _ROWS:
        if not (match := re.search(pattern, output)):
            continue
        found = (finding for check in checks for finding in check(checkup))
        if any(x.explains and x.severity in ("warning", "error") for x in found):
            return
        if finding := read(checkup, match):
            yield _as_cause(replace(finding, message=f'{finding.message} It said "{match[0]}".'))
            return
    if finding := nccl.by_trial(checkup, output):
        yield _as_cause(finding)


def _as_cause(finding: Finding) -> Finding:
    # A check may have suspected the same fault, and the two must not be shown as separate ones.
    return replace(finding, severity="error", explains=(finding.id, *_FAILURES))
