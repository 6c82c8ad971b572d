"""The libraries that the plugin opens once it runs: which copy it gets, and whether that serves."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from xlaplug.checks import Checkup, Finding, LoadedLibrary, Loader, shell
from xlaplug_plugins.cuda import nvidia_wheels
from xlaplug_plugins.cuda.checks import facts
from xlaplug_plugins.cuda.checks.effects import ON_PROGRAMS
from xlaplug_plugins.cuda.checks.install import install_command

# In the order of JAX's preloading: the component, the library, and its major version less CUDA's.
# JAX does not start without those that are marked.
_LIBRARIES = (
    ("cuda-runtime", "cudart", 0, True),
    ("cuda-nvrtc", "nvrtc", 0, False),
    ("cublas", "cublas", 0, True),
    ("cublas", "cublasLt", 0, False),
    ("nccl", "nccl", None, False),
    ("cuda-cupti", "cupti", 0, True),
    ("cusparse", "cusparse", None, True),
    ("cusolver", "cusolver", -1, False),
    ("cufft", "cufft", -1, True),
    ("cudnn", "cudnn", None, True),
    ("nvjitlink", "nvJitLink", 0, False),
)
_FIXED_MAJORS = {"nccl": 2, "cusparse": 12, "cudnn": 9}
_CONSEQUENCES = ("symbol-undefined", "library-too-old", "library-missing", *ON_PROGRAMS)


def nvidia_libraries(checkup: Checkup) -> Iterator[Finding]:
    if not checkup.library or (major := facts.cuda_major(checkup)) is None:
        return
    loader = checkup.loader()
    plugin = loader.load(os.path.realpath(checkup.library))
    faults_of_plugin = checkup.link_faults(loader)
    is_preloaded = _jax_preloads(checkup.library)
    missing, picks = [], []
    for component, name, offset, is_required in _LIBRARIES:
        wheel = nvidia_wheels.wheel_library(checkup.library, name)
        number = _FIXED_MAJORS[name] if offset is None else major + offset
        if name == "cudnn":
            number = next(iter(facts.declared(checkup, "cudnn")[1]), number)
        soname = f"lib{name}.so.{number}"
        wheel = wheel if wheel and wheel.name.startswith(soname) else None
        if wheel and is_preloaded and name != "nvJitLink" and not _is_loaded(loader, soname):
            picked = loader.load(wheel)
        else:
            fallback = wheel or checkup.prefix / "lib" / soname
            picked = loader.load(soname, plugin) or loader.load(fallback)
        if picked:
            picks.append((component, soname, picked, wheel))
        elif is_required:
            missing.append(soname)

    for component, soname, picked, wheel in picks:
        shadowed = list(_shadowed(checkup, soname, picked, wheel))
        yield from shadowed or _too_old(checkup, component, picked, is_wheel=bool(wheel))
    if missing:
        yield _missing(checkup, major, missing)
    for fault in checkup.link_faults(loader) if not faults_of_plugin else ():
        yield replace(fault, explains=ON_PROGRAMS)


def _jax_preloads(library: Path) -> bool:
    """Older plugins leave it all to their RPATH."""
    with suppress(OSError):
        return b"_load_nvidia_libraries" in (library.parent / "__init__.py").read_bytes()
    return False


def _is_loaded(loader: Loader, soname: str) -> bool:
    return any(library.name == soname for library in loader.libraries)


def _shadowed(
    checkup: Checkup, soname: str, picked: LoadedLibrary, wheel: Path | None
) -> Iterator[Finding]:
    is_cudnn = soname.startswith("libcudnn")
    if wheel and not picked.path.samefile(wheel):
        intruder, own = picked, wheel
    elif (
        is_cudnn
        and (by_name := checkup.loader().find(soname))
        and not by_name.path.samefile(picked.path)
    ):
        # cuDNN opens its own parts by name, so a copy on the search path gets mixed in.
        if by_name.found_by not in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
            return
        intruder, own = by_name, picked.path
    else:
        yield from _second_cudnn(checkup, soname, picked) if is_cudnn else ()
        return

    theirs, ours = (facts.version_of_file(checkup, path) for path in (intruder.path, own))
    # A newer copy serves as well, except that the parts of cuDNN must all be of one release.
    is_worse = facts.is_older(theirs, ours) or (is_cudnn and facts.is_older(ours, theirs))
    if theirs and ours and not is_worse:
        return
    if intruder.found_by == "LD_PRELOAD":
        route, command = "LD_PRELOAD", shell.remove_entry("LD_PRELOAD", intruder.path)
    elif intruder.found_by == "LD_LIBRARY_PATH":
        route = f"the entry {intruder.path.parent} of LD_LIBRARY_PATH"
        command = shell.prepend("LD_LIBRARY_PATH", [own.parent])
    else:
        route, command = f"the loader's {intruder.found_by}", shell.prepend("LD_PRELOAD", [own])
    yield Finding(
        "library-shadowed",
        "warning",
        f"{intruder.path} ({facts.dotted(theirs)}) comes ahead of {own} ({facts.dotted(ours)}), "
        f"because of {route}. The first to be loaded serves the whole process.",
        "Put the plugin's own copy first.",
        command=command,
        explains=_CONSEQUENCES,
    )


def _second_cudnn(checkup: Checkup, soname: str, picked: LoadedLibrary) -> Iterator[Finding]:
    """One that another framework in this environment may load first."""
    torch = checkup.package("torch")
    places = [checkup.prefix / "lib", *([torch.site / "torch/lib"] if torch else [])]
    copies = [place / soname for place in places if (place / soname).is_file()]
    for other in copies if picked.found_by != "LD_PRELOAD" else ():
        theirs, ours = (facts.version_of_file(checkup, path) for path in (other, picked.path))
        if facts.is_older(theirs, ours):
            yield Finding(
                "library-shadowed",
                "warning",
                f"There are two copies of cuDNN: {picked.path} ({facts.dotted(ours)}) and {other} "
                f"({facts.dotted(theirs)}). The first to be loaded serves the whole process.",
                "Remove the older, or have the newer loaded first:",
                command=shell.prepend("LD_PRELOAD", [picked.path]),
                explains=ON_PROGRAMS,
            )


def _too_old(
    checkup: Checkup, component: str, picked: LoadedLibrary, is_wheel: bool
) -> Iterator[Finding]:
    requirement, floor = facts.declared(checkup, component)
    # A wheel's version is in its metadata, which is checked anyway, but cuDNN's get overwritten.
    if not floor or (is_wheel and component != "cudnn"):
        return
    if not facts.is_older(version := facts.version_of_file(checkup, picked.path), floor):
        return
    installer = checkup.installer(facts.plugin_package(checkup))
    wheels = checkup.packages(
        f"nvidia-{component}", f"nvidia-{component}-cu{facts.cuda_major(checkup)}"
    )
    if (
        picked.path.is_relative_to(checkup.prefix)
        and not is_wheel
        and (checkup.prefix / "conda-meta").is_dir()
    ):
        installer.name = "conda"
        name = component if component.startswith(("cuda-", "cudnn", "nccl")) else f"lib{component}"
        command = installer.install(f"{name}>={facts.dotted(floor)}")
    elif is_wheel and wheels and not facts.is_older(wheels[0].version.release, floor):
        command = installer.reinstall(wheels[0])
    else:
        command = installer.install(requirement)
    yield Finding(
        "library-too-old",
        "error" if checkup.needed else "warning",
        f"{picked.path} is {facts.dotted(version)}, and the plugin needs {facts.dotted(floor)} or "
        "later.",
        "Upgrade it.",
        command=command,
        explains=ON_PROGRAMS,
    )


def _missing(checkup: Checkup, major: int, names: list[str]) -> Finding:
    near = {name: checkup.libraries_like(name) for name in names}
    exact = [next((x for x in near[name] if x.name == name), None) for name in names]
    lines = (
        f"\n  {name}" + (f"; on disk: {found or near[name][0]}" if near[name] else "")
        for name, found in zip(names, exact, strict=True)
    )
    fix, command = "Install NVIDIA's wheels with the plugin.", install_command(checkup, major)
    if all(exact):
        fix = "Add their folder to the search path."
        command = shell.prepend("LD_LIBRARY_PATH", (path.parent for path in exact if path))
    return Finding(
        "library-missing",
        # A login node has no GPU, and often no CUDA until a module is loaded.
        "error" if checkup.needed else "info",
        f"The CUDA {major} plugin opens these later, and they are in no wheel, on no path of "
        f"LD_LIBRARY_PATH and not in the cache of ldconfig:{''.join(lines)}",
        fix,
        command=command,
        explains=("tool-missing", *ON_PROGRAMS),
    )
