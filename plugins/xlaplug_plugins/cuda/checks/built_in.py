"""Checks an old jaxlib that has CUDA built in. It needs no plugin, but NVIDIA's libraries."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from xlaplug import host
from xlaplug.checks import Checkup, Finding, shell
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks import facts
from xlaplug_plugins.cuda.checks.effects import JAX_FAILURES

# Earlier releases have NCCL built in too.
_FIRST_WITHOUT_NCCL = (0, 4, 19)


def built_in_cuda(checkup: Checkup) -> Iterator[Finding]:
    jaxlib, major = checkup.package("jaxlib"), facts.built_in_major(checkup)
    if not (jaxlib and major and checkup.needed):
        return
    yield Finding(
        "plugin-not-installed",
        "info",
        f"{jaxlib} has CUDA {major} built in, so JAX needs no plugin. xlaplug itself would.",
    )
    built_for = (jaxlib.version.local or "").partition("cudnn")[2]
    cudnn = f"libcudnn.so.{built_for[0] if built_for else 8}"
    names = [f"libcublas.so.{major}", cudnn]
    if gpus.visible_count() > 1 and jaxlib.version.release >= _FIRST_WITHOUT_NCCL:
        names.append("libnccl.so.2")
    # Only some operations need these, so they count only if a copy lies off the search path.
    for name in ("libcusolver.so.11", f"libcufft.so.{major - 1}", f"libcusparse.so.{major}"):
        if not _find(checkup, name) and any(x.name == name for x in checkup.libraries_like(name)):
            names.append(name)
    found = {name: _find(checkup, name) for name in names}

    if missing := [name for name, path in found.items() if not path]:
        message = f"{jaxlib} needs {', '.join(missing)}, which the loader cannot find."
        copies = [x for name in missing for x in checkup.libraries_like(name) if x.name == name]
        if {path.name for path in copies} == set(missing):
            command = shell.prepend("LD_LIBRARY_PATH", (path.parent for path in copies))
            fix = "Add their folder to the search path."
            yield Finding(
                "library-missing", "warning", message, fix, command=command, explains=JAX_FAILURES
            )
        else:
            yield _fault(checkup, "library-missing", message, f"Install them for CUDA {major}")
    if path := found[cudnn]:
        runtime = checkup.ask_child(f"{facts.NATIVE}:ask_version", path=str(path)).get("runtime")
        if runtime and runtime != major:
            message = f"{path} is a cuDNN for CUDA {runtime}, but {jaxlib} is for CUDA {major}."
            yield _fault(checkup, "library-missing", message, f"Install cuDNN for CUDA {major}")
        elif not missing:
            yield from _parts_of_cudnn(checkup, path, [x for x in found.values() if x])
    if not _has_ptxas(checkup):
        message = f"{jaxlib} needs ptxas to compile, but ptxas is not on PATH or in a toolkit."
        fix = f"Install cuda-nvcc for CUDA {major}, which a container has only in a devel image"
        yield _fault(checkup, "tool-missing", message, fix)


def _parts_of_cudnn(checkup: Checkup, cudnn: Path, loaded: list[Path]) -> Iterator[Finding]:
    """cuDNN opens its parts only at the first convolution, and aborts if one does not load."""
    loader = checkup.loader()
    version = cudnn.name.partition(".so")[2]
    for path in (
        *loaded,
        *sorted(cudnn.parent.glob(f"libcudnn_*_infer.so{version}"), reverse=True),
    ):
        loader.load(path)
    for fault in checkup.link_faults(loader):
        yield replace(fault, severity="warning", explains=JAX_FAILURES)


def _find(checkup: Checkup, name: str) -> Path | None:
    """jaxlib's own search path has the folders of NVIDIA's wheels, or in conda's build, conda's."""
    own = host.find_installed(f"nvidia/*/lib/{name}")
    own += checkup.prefix.glob(f"lib/{name}") if checkup.installer().name == "conda" else ()
    library = checkup.loader().find(name)
    return library.path if library else next(iter(own), None)


def _has_ptxas(checkup: Checkup) -> bool:
    folders = [shell.flag_value("XLA_FLAGS", "xla_gpu_cuda_data_dir"), checkup.prefix]
    folders += host.sysroot().glob("usr/local/cuda*")
    in_toolkit = any(Path(folder, "bin/ptxas").is_file() for folder in folders if folder)
    return bool(in_toolkit or shutil.which("ptxas") or host.find_installed("nvidia/*/bin/ptxas"))


def _fault(checkup: Checkup, name: str, message: str, fix: str) -> Finding:
    command, installer, jax = "", checkup.installer(), checkup.package("jax")
    if jax and installer.name != "conda" and (facts.newest_cuda_of_driver(checkup) or 0) >= 12:
        fix += ". Or change to a later JAX, which brings all that it needs"
        command = installer.install(f"jax[cuda12]>{jax.version.public}")
    return Finding(name, "warning", message, f"{fix}.", command=command, explains=JAX_FAILURES)
