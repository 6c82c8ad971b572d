"""The checks that `xlaplug doctor` runs for TPUs."""

from collections.abc import Iterator
from pathlib import Path

from xlaplug import World, errors, host
from xlaplug.checks import Checkup, Finding, describe_process, holders_of, may_open, shell
from xlaplug_plugins.tpu import chips, lock
from xlaplug_plugins.tpu.slice import BOUNDS_VARIABLES, Slice, parse_index, read_bounds, slice_count

_JAX_FAILURES = ("jax-failed", "jax-not-on-accelerator")
CLIENT_FAILURES = ("initialize-failed", "client-failed", "probe-skipped", *_JAX_FAILURES)


def libtpu_choice(checkup: Checkup) -> Iterator[Finding]:
    override, wheels = host.getenv("TPU_LIBRARY_PATH"), host.find_installed("libtpu/libtpu.so")
    if override and wheels and checkup.library and not checkup.library.samefile(wheels[0]):
        package = checkup.package("libtpu") or checkup.package("libtpu-nightly") or "the wheel"
        yield Finding(
            "library-overridden",
            "warning",
            f"TPU_LIBRARY_PATH selects {override} instead of {wheels[0]} from {package}. Only the "
            "wheel's version can be checked.",
            "To use the wheel, unset the variable:",
            command=shell.unset("TPU_LIBRARY_PATH"),
            explains=("api-mismatch",),
        )
    elif not (override or wheels or checkup.library) and checkup.needed:
        framework = checkup.package("torch-xla") or checkup.package("jax")
        wanted = f"{framework.name}[tpu]=={framework.version.public}" if framework else "jax[tpu]"
        seen = f"There are {checkup.chips} TPU chip(s), but " if checkup.chips else ""
        yield Finding(
            "plugin-not-installed",
            "error",
            f"{seen}libtpu is not installed.",
            "Install the version that your framework requires.",
            command=checkup.installer().install(wanted),
            explains=("plugin-unavailable", *_JAX_FAILURES),
        )


def second_runtime(checkup: Checkup) -> Iterator[Finding]:
    """Before release 5, transformers imports TensorFlow whenever that is installed."""
    transformers = checkup.package("transformers")
    tensorflow, installer = checkup.package("tensorflow"), checkup.installer
    if checkup.chips and tensorflow and (torch_xla := checkup.package("torch-xla")):
        replacement = installer(tensorflow).install(f"tensorflow-cpu=={tensorflow.version.public}")
        yield Finding(
            "plugins-clash",
            "warning" if transformers and transformers.version.major < 5 else "info",
            f"{tensorflow} starts libtpu when it is imported, as {torch_xla} does. A process that "
            "imports both can crash.",
            "Use the build of TensorFlow that leaves the TPU alone.",
            command=f"{installer(tensorflow).uninstall(tensorflow)} && {replacement}",
        )


def chip_holders(checkup: Checkup) -> Iterator[Finding]:
    if not checkup.needed:
        return
    holders: dict[int, str] = {}
    nodes, chosen = chips.nodes(), chips.visible_entries()
    own = [node for index, node in enumerate(nodes) if str(index) in chosen] or nodes
    if path := lock.lock_file():
        if (pid := lock.lock_holder(path)) is not None:
            holders[pid] = f"the lock {path}"
        elif not may_open(path):
            yield _permission_error([path], "libtpu's lock file, which another user left")
        else:
            message = f"{path} is from an earlier run. No process holds it, so it is harmless."
            yield Finding("tpu-lock-free", "info", message)
    for node in own if holders_of(own) else ():
        for pid in holders_of([node]):
            holders.setdefault(pid, str(node))
    if holders:
        checkup.skip_probe("another process is using the TPU")
        pids = [str(pid) for pid in holders if pid]
        yield Finding(
            "tpu-busy",
            "error",
            "Only one process can use the TPU at a time, and it is in use:"
            + "".join(f"\n  {describe_process(pid)} holds {what}" for pid, what in holders.items()),
            "Wait for that process, or stop it if it is yours. Deleting the lock will not help.",
            command=shell.join("ps", "-fp", ",".join(pids)) if pids else "",
            explains=CLIENT_FAILURES,
        )


def chip_access(checkup: Checkup) -> Iterator[Finding]:
    if not (count := chips.chip_count()):
        if checkup.needed:
            message, fix = "This machine has no TPU.", "Run this on the TPU VM itself."
            # As an error, this comes before the advice to install a library that could not work.
            yield Finding(
                "no-hardware",
                "warning" if checkup.library else "error",
                message,
                fix,
                explains=CLIENT_FAILURES,
            )
    elif not (nodes := chips.nodes()):
        yield Finding(
            "tpu-nodes-missing",
            "warning",
            f"There are {count} TPU chip(s), but no device nodes (/dev/accel* or /dev/vfio/*)."
            + (" This container was not given the chips." if host.container() else ""),
            how_to_pass_chips(),
            explains=CLIENT_FAILURES,
        )
    elif denied := [node for node in nodes if not may_open(node)]:
        yield _permission_error(denied, "the TPU's device nodes")


def how_to_pass_chips() -> str:
    """Return advice on how to get the chips' device nodes, for the place where this runs."""
    match container := host.container():
        case "kubernetes":
            return (
                "Set a limit for google.com/tpu in the container's resources, equal to the node's "
                "number of chips."
            )
        case "docker" | "podman":
            return f"Start the container with `{container} run --privileged --network=host`."
        case "apptainer":
            return "Start the container without --contain and --containall, which hide /dev."
        case "enroot":
            return "Start the container without ENROOT_RESTRICT_DEV, which hides /dev."
    return (
        "Unless a sandbox hides them, the VM's image lacks the driver for these chips. Create the "
        "VM with the runtime version that Cloud TPU lists for this type of TPU."
    )


def libtpu_variables(checkup: Checkup) -> Iterator[Finding]:
    if not (checkup.needed or checkup.library):
        return
    count = chips.chip_count()
    for name in (*BOUNDS_VARIABLES, "TPU_PROCESS_PORT", "TPU_WORKER_ID", "TPU_VISIBLE_CHIPS"):
        try:
            if name in BOUNDS_VARIABLES:
                read_bounds(name)
            elif text := host.getenv(name):
                numbers = [parse_index(name, entry.strip()) or 0 for entry in text.split(",")]
                if name == "TPU_VISIBLE_CHIPS" and 0 < count <= max(numbers):
                    problem = f"{name} is {text!r}, but the {count} chip(s) are numbered from 0."
                    yield _bad_value(checkup, "setting-unfit", name, problem, "Correct it.")
        except errors.Error as error:
            yield _bad_value(checkup, "setting-malformed", name, error.summary, error.hint)


def process_count(checkup: Checkup) -> Iterator[Finding]:
    """Skip the probe in one part of a slice, where a client would wait for all the other parts."""
    if not chips.chip_count():
        return
    try:
        world, hosts = World.from_env(), Slice().hostnames()
        is_alone = set(read_bounds("TPU_PROCESS_BOUNDS") or ()) == {1}
        has_other_slices = slice_count() > 1
    except errors.Error:
        return
    if world.local_size > 2 * chips.chip_count():
        yield Finding(
            "ranks-clash",
            "error",
            f"This host runs {world.local_size} ranks on {chips.chip_count()} TPU chip(s).",
            "Start one rank for each chip:",
            command="xlaplug launch -- python YOUR_SCRIPT",
            explains=("plugin-misconfigured",),
        )
    elif world.local_size > 1 or has_other_slices or (len(hosts) > 1 and not is_alone):
        checkup.skip_probe(
            "it would wait for the other processes of the slice. A program on it must be started "
            "on every host at the same time"
        )


def _permission_error(paths: list[Path], what: str) -> Finding:
    return Finding(
        "node-permissions",
        "error",
        f"This user may not open {what}: {', '.join(map(str, paths))}.",
        "Give this user read and write access.",
        command=shell.join("sudo", "chmod", "a+rw", *paths),
        explains=CLIENT_FAILURES,
    )


def _bad_value(checkup: Checkup, kind: str, name: str, problem: str, hint: str | None) -> Finding:
    return Finding(
        kind,
        "error" if checkup.needed else "warning",
        problem,
        f"{hint} Or unset the variable to use the default:",
        command=shell.unset(name),
        explains=("plugin-misconfigured", *CLIENT_FAILURES),
    )


CHECKS = (chip_access, libtpu_choice, second_runtime, chip_holders, libtpu_variables, process_count)
