"""Checks ptxas and libdevice, and searches for them in the same order as XLA."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from xlaplug import host
from xlaplug.checks import Checkup, Finding, shell
from xlaplug_plugins.cuda import nvidia_wheels
from xlaplug_plugins.cuda.checks import facts, upstream
from xlaplug_plugins.cuda.checks.effects import RUN_FAILURES

_FLAG = "xla_gpu_cuda_data_dir"
_LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"
# The first CUDA that compiles for each compute capability.
_MIN_CUDA: dict[facts.Release, facts.Release] = {
    (10, 0): (12, 8),
    (10, 3): (12, 9),
    (11, 0): (13, 0),
    (12, 0): (12, 8),
    (12, 1): (12, 9),
}
# Users report that earlier plugins generate Hopper's code for these GPUs, which ptxas refuses.
_FIRST_JAX_FOR_NEW_GPUS = (0, 4, 38)
_FIRST_RIGHT_FOR_HOPPER = (12, 6, 85)


@dataclass
class _Ptxas:
    path: Path
    origin: str

    @cached_property
    def version(self) -> facts.Release:
        with suppress(OSError, subprocess.TimeoutExpired):
            command = [str(self.path), "--version"]
            output = subprocess.run(command, input=b"", capture_output=True, timeout=10).stdout
            if found := re.findall(upstream.PTXAS_VERSION, output):
                return facts.parse_release(found[-1].decode())
        return ()

    def __str__(self) -> str:
        return f"{self.path} ({facts.dotted(self.version)}, from {self.origin})"


def ptxas_and_libdevice(checkup: Checkup) -> Iterator[Finding]:
    if not checkup.library or (major := facts.cuda_major(checkup)) is None:
        return
    wheel = nvidia_wheels.toolkit_folder(checkup.library)
    from_flag = shell.flag_value("XLA_FLAGS", _FLAG)
    choices = {"XLA_FLAGS": from_flag, "CUDA_ROOT": host.getenv("CUDA_ROOT"), "the wheel": wheel}
    # JAX gives XLA only the first of these, and XLA then falls back on the others below.
    given = [(origin, Path(folder)) for origin, folder in choices.items() if folder][:1]
    folders = given + [("the system", host.sysroot() / x) for x in ("usr/local/cuda", "opt/cuda")]
    folders += [("the environment", checkup.prefix), *([("the wheel", wheel)] if wheel else [])]
    tools = [(origin, folder / "bin/ptxas") for origin, folder in folders]
    if on_path := shutil.which("ptxas"):
        # Before 0.5, the plugin chooses its ptxas before it sees the folder that JAX gives.
        package = checkup.package(f"jax-cuda{major}-pjrt")
        is_early = not from_flag and package and package.version.release < (0, 5)
        tools.insert(0 if is_early else len(given), ("PATH", Path(on_path)))
    distinct: dict[str, _Ptxas] = {}
    for origin, path in tools:
        if path.is_file():
            distinct.setdefault(os.path.realpath(path), _Ptxas(path, origin))

    install = _install_command(checkup, major)
    if from_flag and not os.path.isdir(from_flag):
        yield Finding(
            "setting-unfit",
            "warning",
            f"XLA_FLAGS gives {from_flag} as {_FLAG}, but there is no such folder.",
            "Remove that flag.",
            command=shell.set_flag("XLA_FLAGS", _FLAG, None),
            explains=("tool-missing", "ptxas-unfit"),
        )
    searched = [folder for _, folder in folders]
    missing = ["ptxas"] * (not distinct)
    missing += [_LIBDEVICE] * (not any((folder / _LIBDEVICE).is_file() for folder in searched))
    if missing:
        yield _not_found(checkup, missing, searched, install)
    if distinct:
        yield from _check_ptxas(checkup, major, list(distinct.values()), install)


def _install_command(checkup: Checkup, major: int) -> str:
    """Return the command that gives this environment a ptxas for the plugin and the GPUs."""
    installer = checkup.installer()
    requirement, minimum = facts.requirement_for(checkup, "cuda-nvcc")
    for_gpus = max((_MIN_CUDA.get(x, ()) for x in facts.capabilities(checkup)), default=())
    first = max(minimum, for_gpus, (major,))
    versions = f">={facts.dotted(first)},<{max(major, first[0]) + 1}"
    if installer.name == "conda":
        return installer.install(f"cuda-nvcc-tools{versions}")
    name = Requirement(requirement).name
    # A name such as nvidia-cuda-nvcc-cu12 sets the upper limit by itself.
    versions = versions.partition(",")[0] if name.endswith(f"-cu{major}") else versions
    wanted, plugin = [name + versions], facts.plugin_package(checkup)
    if for_gpus and plugin and plugin.version.release < _FIRST_JAX_FOR_NEW_GPUS:
        wanted.insert(0, f"jax[cuda{major}]>={facts.dotted(_FIRST_JAX_FOR_NEW_GPUS)}")
    elif (wheel := checkup.package(name)) and first <= wheel.version.release < (first[0] + 1,):
        return installer.reinstall(wheel, *checkup.packages("nvidia-nvvm") * (major > 12))
    return installer.install(*wanted)


def _not_found(checkup: Checkup, missing: list[str], searched: list[Path], command: str) -> Finding:
    fix = "Install them."
    root, ptxas = host.sysroot(), shutil.which("ptxas")
    toolkits = [Path(x) for x in map(host.getenv, ("CUDA_HOME", "CUDA_PATH")) if x]
    toolkits += [Path(ptxas).resolve().parents[1]] if ptxas else []
    toolkits += sorted(root.glob("usr/local/cuda-*"), reverse=True)
    needed = [_LIBDEVICE, "bin/ptxas"] if "ptxas" in missing else [_LIBDEVICE]
    for folder in (*toolkits, root / "usr/lib/cuda", root / "usr/lib/nvidia-cuda-toolkit"):
        if all((folder / name).is_file() for name in needed):
            fix, command = f"Point XLA at {folder}.", shell.set_flag("XLA_FLAGS", _FLAG, folder)
            break
    return Finding(
        "tool-missing",
        "error" if checkup.needed else "info",
        f"XLA needs {' and '.join(missing)} to compile, but found no copy. Searched: "
        f"{', '.join(dict.fromkeys(map(str, searched)))}"
        + (" and PATH." if "ptxas" in missing else "."),
        fix,
        command=command,
        explains=RUN_FAILURES,
    )


def _check_ptxas(
    checkup: Checkup, major: int, found: list[_Ptxas], command: str
) -> Iterator[Finding]:
    minimum = facts.requirement_for(checkup, "cuda-nvcc")[1]
    newest = facts.newest_cuda_of_driver(checkup)

    def problem_with(ptxas: _Ptxas) -> str | None:
        if not ptxas.version:
            return "does not run"
        if ptxas.version[0] < major:
            return f"is too old for a plugin for CUDA {major}"
        for capability in facts.capabilities(checkup):
            if ptxas.version < (first := _MIN_CUDA.get(capability, ())):
                gpu = f"compute capability {facts.dotted(capability)}"
                return f"is too old for {gpu}, which needs {facts.dotted(first)}"
        if newest and major <= newest < ptxas.version[0]:
            return f"generates code that this driver, for CUDA {newest}, cannot load"
        return None

    chosen = found[0]
    usable = (x for x in found if not problem_with(x) and not facts.is_older(x.version, minimum))
    problem, better = problem_with(chosen), next(usable, None)
    if (
        better in (chosen, None)
        and max(facts.capabilities(checkup), default=()) >= (9, 0)
        and not problem
        and facts.is_older(chosen.version, _FIRST_RIGHT_FOR_HOPPER)
    ):
        yield Finding(
            "ptxas-unfit",
            "info",
            f"XLA uses {chosen}. XLA's makers report that CUDA 12 before 12.6.3 miscompiles some "
            "programs for Hopper and later GPUs.",
            f"If results are wrong, use ptxas {facts.dotted(_FIRST_RIGHT_FOR_HOPPER)} or later.",
        )
    # An old ptxas of the right major version mostly works, so report it only if a newer exists.
    if better is chosen or not (problem or better):
        return
    reason = problem or f"is older than the {facts.dotted(minimum)} that the plugin requires"
    fix = "Install a ptxas that fits."
    if better:
        fix = f"Point XLA at {better.path}."
        command = shell.set_flag("XLA_FLAGS", _FLAG, better.path.parents[1])
    yield Finding(
        "ptxas-unfit",
        "error" if problem and checkup.needed else "warning",
        f"XLA uses {chosen}, which {reason}."
        + "".join(f"\n  It does not use {x}" for x in found[1:]),
        fix,
        command=command,
        explains=RUN_FAILURES,
    )
