"""ptxas and libdevice, sought as XLA seeks them."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from xlaplug import host
from xlaplug.checks import Checkup, Finding, shell
from xlaplug_plugins.cuda import nvidia_wheels
from xlaplug_plugins.cuda.checks import facts, upstream
from xlaplug_plugins.cuda.checks.effects import ON_PROGRAMS

_FLAG = "xla_gpu_cuda_data_dir"
_LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"
# The first CUDA that compiles for each compute capability.
_FIRST_CUDA = {
    (10, 0): (12, 8),
    (10, 3): (12, 9),
    (11, 0): (13, 0),
    (12, 0): (12, 8),
    (12, 1): (12, 9),
}


@dataclass
class _Ptxas:
    path: Path
    origin: str

    @cached_property
    def version(self) -> facts.Release:
        with suppress(OSError, subprocess.TimeoutExpired):
            command = [str(self.path), "--version"]
            said = subprocess.run(
                command, capture_output=True, stdin=subprocess.DEVNULL, timeout=10
            )
            if found := re.findall(upstream.PTXAS_VERSION, said.stdout):
                return facts.release_in(found[-1].decode())
        return ()

    def __str__(self) -> str:
        return f"{self.path} ({facts.dotted(self.version)}, from {self.origin})"


def ptxas_and_libdevice(checkup: Checkup) -> Iterator[Finding]:
    if not checkup.library or (major := facts.cuda_major(checkup)) is None:
        return
    wheel = nvidia_wheels.toolkit_folder(checkup.library)
    stated = shell.flag_value("XLA_FLAGS", _FLAG)
    first = {
        "XLA_FLAGS": stated,
        "CUDA_ROOT": None if stated else host.getenv("CUDA_ROOT"),
        "the wheel": None if stated or host.getenv("CUDA_ROOT") else wheel,
    }
    later = [("the system", host.sysroot() / name) for name in ("usr/local/cuda", "opt/cuda")]
    later += [("the environment", checkup.prefix), *([("the wheel", wheel)] if wheel else [])]
    folders = [(origin, Path(folder)) for origin, folder in first.items() if folder]
    tools = [(origin, folder / "bin/ptxas") for origin, folder in (*folders, *later)]
    if on_path := shutil.which("ptxas"):
        # Before 0.5, the plugin chooses its ptxas before it sees the folder that JAX gives.
        package = checkup.package(f"jax-cuda{major}-pjrt")
        is_early = not stated and package and package.version.release < (0, 5)
        tools.insert(0 if is_early else len(folders), ("PATH", Path(on_path)))
    distinct: dict[str, _Ptxas] = {}
    for origin, path in tools:
        if path.is_file():
            distinct.setdefault(os.path.realpath(path), _Ptxas(path, origin))

    install = checkup.installer().install(
        "cuda-nvcc-tools"
        if checkup.installer().name == "conda"
        else facts.declared(checkup, "cuda-nvcc")[0]
    )
    if stated and not os.path.isdir(stated):
        yield Finding(
            "setting-unfit",
            "warning",
            f"XLA_FLAGS gives {stated} as {_FLAG}, but there is no such folder.",
            "Remove that flag.",
            command=shell.set_flag("XLA_FLAGS", _FLAG, None),
            explains=("tool-missing", "ptxas-unfit"),
        )
    searched = [folder for _, folder in (*folders, *later)]
    lacking = ["ptxas"] * (not distinct)
    lacking += [_LIBDEVICE] * (not any((folder / _LIBDEVICE).is_file() for folder in searched))
    if lacking:
        yield _missing(checkup, lacking, searched, install)
    if distinct:
        yield from _unfit(checkup, major, list(distinct.values()), install)


def _missing(checkup: Checkup, lacking: list[str], searched: list[Path], install: str) -> Finding:
    fix, command = "Install them.", install
    ptxas = shutil.which("ptxas")
    others = [
        host.getenv("CUDA_HOME"),
        host.getenv("CUDA_PATH"),
        ptxas and Path(ptxas).resolve().parents[1],
    ]
    others += sorted(host.sysroot().glob("usr/local/cuda-*"), reverse=True)
    others += [host.sysroot() / "usr/lib/cuda", host.sysroot() / "usr/lib/nvidia-cuda-toolkit"]
    for folder in map(Path, filter(None, others)):
        if (folder / _LIBDEVICE).is_file() and (
            "ptxas" not in lacking or (folder / "bin/ptxas").is_file()
        ):
            fix, command = f"Point XLA at {folder}.", shell.set_flag("XLA_FLAGS", _FLAG, folder)
            break
    return Finding(
        "tool-missing",
        "error" if checkup.needed else "info",
        f"XLA needs {' and '.join(lacking)} to compile, and finds none. Searched: "
        f"{', '.join(dict.fromkeys(map(str, searched)))}"
        + (" and PATH." if "ptxas" in lacking else "."),
        fix,
        command=command,
        explains=ON_PROGRAMS,
    )


def _unfit(checkup: Checkup, major: int, found: list[_Ptxas], install: str) -> Iterator[Finding]:
    floor = facts.declared(checkup, "cuda-nvcc")[1]
    newest = facts.newest_cuda_of_driver(checkup)
    capabilities = [
        tuple(gpu["capability"]) for gpu in facts.driver_answers(checkup).get("gpus", ())
    ]

    def flaw_of(ptxas: _Ptxas) -> str | None:
        if not ptxas.version:
            return "does not run"
        if ptxas.version[0] < major:
            return f"is too old for a plugin for CUDA {major}"
        for capability in capabilities:
            if ptxas.version < (first := _FIRST_CUDA.get(capability, ())):
                gpu = f"compute capability {facts.dotted(capability)}"
                return f"is too old for {gpu}, which needs {facts.dotted(first)}"
        if newest and major <= newest < ptxas.version[0]:
            return f"makes code that this driver, for CUDA {newest}, cannot load"
        return None

    winner = found[0]
    flaw, is_fatal = flaw_of(winner), True
    if not flaw and not facts.is_older(winner.version, floor):
        return
    better = next(
        (x for x in found if not flaw_of(x) and not facts.is_older(x.version, floor)), None
    )
    if not flaw:
        # An older toolkit of the right major version mostly works, so it is left be if it is alone.
        if not better:
            return
        flaw, is_fatal = f"is older than the {facts.dotted(floor)} that the plugin asks for", False
    fix, command = "Install a later one.", install
    if better:
        fix = f"Point XLA at {better.path}."
        command = shell.set_flag("XLA_FLAGS", _FLAG, better.path.parents[1])
    yield Finding(
        "ptxas-unfit",
        "error" if is_fatal and checkup.needed else "warning",
        f"XLA takes {winner}, which {flaw}."
        + "".join(f"\n  It passes over {x}" for x in found[1:]),
        fix,
        command=command,
        explains=ON_PROGRAMS,
    )
