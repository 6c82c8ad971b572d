"""Follows what libtpu said when it failed to the cause that it names."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from re import Match

from xlaplug import host
from xlaplug.checks import Check, Checkup, Finding, Limit, describe_process, shell
from xlaplug_plugins.tpu import checks, chips, upstream

_CHIP_VARIABLES = ("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES", "TPU_VISIBLE_DEVICE_PATHS")
_SLICE_VARIABLES = ("TPU_PROCESS_ADDRESSES", "TPU_PROCESS_BOUNDS", "CLOUD_TPU_TASK_ID")


def _busy(checkup: Checkup, match: Match[str]) -> Finding:
    pid = match[1]
    holder = describe_process(int(pid)) if pid else "a process of another user or container"
    return Finding(
        "tpu-busy",
        "error",
        f"Only one process can use the TPU at a time, and {holder} has it.",
        "Wait for that process, or stop it if it is yours. This shows it:",
        command=f"ps -fp {pid}" if pid else "sudo lsof -w /dev/accel* /dev/vfio/*",
    )


def _lock_file(checkup: Checkup, match: Match[str]) -> Finding:
    message = "libtpu cannot take its lock, /tmp/libtpu_lockfile."
    fix = "Stop the process that holds it. If none does, have the file's owner remove it."
    return Finding("tpu-busy", "error", message, fix, command="sudo lsof -w /tmp/libtpu_lockfile")


def _denied(checkup: Checkup, match: Match[str]) -> Finding:
    node, fix, command = match[1], checks.how_to_pass_chips(), ""
    if "No such file" in match[0]:
        return Finding("tpu-nodes-missing", "error", f"{node} does not exist.", fix)
    if not host.container() and "Permission denied" in match[0]:
        fix, command = "Give this user access.", shell.join("sudo", "chmod", "a+rw", node)
    elif not host.container():
        # The driver of the older chips gives this error for a chip that another process has.
        fix = "Another process probably has the chip. Stop it if it is yours. This shows it:"
        message = f"The driver refused to open {node}."
        return Finding("tpu-busy", "error", message, fix, command=f"sudo lsof -w {node}")
    message = f"This process may not open {node}."
    return Finding("node-permissions", "error", message, fix, command=command)


def _cannot_map(checkup: Checkup, match: Match[str]) -> Finding | None:
    limits = [Limit.of("locked memory"), Limit.of("address space")]
    for limit in reversed(limits) if "allocate" in match[0] else limits[:1]:
        if limit.soft is not None:
            fix, command = limit.how_to_raise()
            message = f"libtpu cannot map the chips, since {limit.resource} is limited to {limit}."
            return Finding("limit-too-low", "error", message, fix, command=command)
    return None


def _no_device(checkup: Checkup, match: Match[str]) -> Finding | None:
    if finding := _unfit(_CHIP_VARIABLES, "select no chip that libtpu can use"):
        return finding
    if not chips.chip_count():
        return None
    framework = checkup.package("torch-xla") or checkup.package("jax")
    wanted = f"{framework.name if framework else 'jax'}[tpu]"
    return Finding(
        "library-too-old",
        "error",
        f"{checkup.library} does not recognize the {chips.chip_count()} chip(s) here, as happens "
        "if it is older than their generation.",
        "Upgrade libtpu together with its framework.",
        command=checkup.installer().install(wanted, upgrade=True),
    )


def _wrong_addresses(checkup: Checkup, match: Match[str]) -> Finding | None:
    return _unfit(_SLICE_VARIABLES, "do not describe the processes that were started")


def _unfit(variables: Sequence[str], problem: str) -> Finding | None:
    if not (names := list(filter(host.getenv, variables))):
        return None
    listed = ", ".join(f"{name}={host.getenv(name)}" for name in names)
    message, fix = f"These settings {problem}: {listed}.", "Go back to the defaults."
    return Finding("setting-unfit", "error", message, fix, command=shell.unset(*names))


def _alone_in_slice(checkup: Checkup, match: Match[str]) -> Finding:
    fix = "Start the program on all hosts of the slice at once"
    if host.container() in ("docker", "podman"):
        fix += ", in containers that have --network=host"
    return Finding(
        "tpu-slice-incomplete",
        "error",
        "This host is one part of a slice, and libtpu did not reach the other parts.",
        f"{fix}. To use only one chip of this host:",
        command="export TPU_PROCESS_BOUNDS=1,1,1 TPU_CHIPS_PER_PROCESS_BOUNDS=1,1,1 "
        "TPU_VISIBLE_CHIPS=0",
    )


def _no_metadata(checkup: Checkup, match: Match[str]) -> Finding:
    fix = "Set TPU_ACCELERATOR_TYPE, TPU_WORKER_ID and TPU_WORKER_HOSTNAMES for this slice."
    if host.getenv("TPU_SKIP_MDS_QUERY"):
        fix += " On a TPU VM, libtpu finds them itself if TPU_SKIP_MDS_QUERY is not set."
    message = "libtpu got the slice's layout neither from variables nor from the VM's metadata."
    return Finding("tpu-slice-incomplete", "error", message, fix)


_ACCESS = (checks.chip_access, checks.chip_holders)
# Each row has a message of libtpu, its reader, and the checks that know more if they found a fault.
_ROWS: Sequence[tuple[str, Callable[[Checkup, Match[str]], Finding | None], Sequence[Check]]] = (
    (upstream.IN_USE, _busy, _ACCESS),
    (upstream.NODE_BUSY, _busy, _ACCESS),
    (upstream.LOCK_FILE, _lock_file, _ACCESS),
    (upstream.NODE_DENIED, _denied, _ACCESS),
    (upstream.CANNOT_MAP, _cannot_map, ()),
    (upstream.NO_DEVICE, _no_device, (*_ACCESS, checks.libtpu_variables)),
    (upstream.WRONG_ADDRESSES, _wrong_addresses, (checks.libtpu_variables,)),
    (upstream.ALONE_IN_SLICE, _alone_in_slice, _ACCESS),
    (upstream.NO_METADATA, _no_metadata, _ACCESS),
)


def explain(checkup: Checkup, output: str) -> Iterator[Finding]:
    """Yield at most one finding, for the first row that matches."""
    for pattern, read, earlier in _ROWS if checkup.needed else ():
        if not (match := re.search(pattern, output)):
            continue
        if any(x.severity in ("warning", "error") for check in earlier for x in check(checkup)):
            return
        if finding := read(checkup, match):
            message = f'{finding.message} It said "{match[0]}".'
            explains = ("load-failed", "program-failed", *checks.CLIENT_FAILURES)
            yield replace(finding, message=message, explains=explains)
            return
