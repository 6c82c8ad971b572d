"""Checks which copy of each NVIDIA library the plugin gets at run time, and whether it works."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from xlaplug import host
from xlaplug.checks import Checkup, Finding, LoadedLibrary, shell
from xlaplug_plugins.cuda import nvidia_wheels
from xlaplug_plugins.cuda.checks import facts
from xlaplug_plugins.cuda.checks.effects import RUN_FAILURES
from xlaplug_plugins.cuda.checks.install import install_command

_JAX_PRELOAD_ORDER = (
    *("cudart", "nvrtc", "cublas", "cublasLt", "nccl", "cupti"),
    *("cusparse", "cusolver", "cufft", "cudnn", "nvJitLink"),
)
_REQUIRED_BY_JAX = ("cudart", "cublas", "cupti", "cusparse", "cufft", "cudnn")
_FIRST_WINS = "The whole process uses the copy that is loaded first."
_CONSEQUENCES = ("symbol-undefined", "library-too-old", "library-missing", *RUN_FAILURES)


def nvidia_libraries(checkup: Checkup) -> Iterator[Finding]:
    if not checkup.library or (major := facts.cuda_major(checkup)) is None:
        return
    # OpenXLA's own build links to all that it needs, so the general check of libraries covers it.
    if not nvidia_wheels.is_for_jax(checkup.library):
        return
    loader = checkup.loader()
    plugin = loader.load(os.path.realpath(checkup.library))
    faults_of_plugin = checkup.link_faults(loader)
    # Recent plugins preload NVIDIA's wheels, and older ones rely on their RPATH alone.
    start_up = host.read_text(checkup.library.absolute().with_name("__init__.py"))
    is_preloaded = "_load_nvidia_libraries" in start_up
    # The other libraries have the major version of CUDA itself.
    majors = {"nccl": 2, "cusparse": 12, "cusolver": major - 1, "cufft": major - 1}
    majors["cudnn"] = next(iter(facts.requirement_for(checkup, "cudnn")[1]), 9)
    missing, found = [], []
    for name in _JAX_PRELOAD_ORDER:
        soname = f"lib{name}.so.{majors.get(name, major)}"
        wheel = nvidia_wheels.wheel_library(checkup.library, name)
        wheel = wheel if wheel and wheel.name.startswith(soname) else None
        is_loaded = any(library.name == soname for library in loader.libraries)
        if wheel and is_preloaded and name != "nvJitLink" and not is_loaded:
            picked = loader.load(wheel)
        else:
            fallback = wheel or checkup.prefix / "lib" / soname
            picked = loader.load(soname, plugin) or loader.load(fallback)
        if picked:
            found.append((facts.component_of(name), soname, picked, wheel))
        elif name in _REQUIRED_BY_JAX:
            missing.append(soname)

    for component, soname, picked, wheel in found:
        shadowed = list(_shadowed(checkup, soname, picked, wheel))
        yield from shadowed or _too_old(checkup, component, picked, is_wheel=bool(wheel))
    if missing:
        yield _missing(checkup, major, missing)
    for fault in checkup.link_faults(loader) if not faults_of_plugin else ():
        yield replace(fault, explains=RUN_FAILURES)


def _shadowed(
    checkup: Checkup, soname: str, picked: LoadedLibrary, wheel: Path | None
) -> Iterator[Finding]:
    is_cudnn = soname.startswith("libcudnn")
    if wheel and not picked.path.samefile(wheel):
        other, own = picked, wheel
    elif not is_cudnn:
        return
    elif (by_name := checkup.loader().find(soname)) and not by_name.path.samefile(picked.path):
        # cuDNN opens its own parts by name, so a copy on the search path gets mixed in.
        if by_name.found_by not in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
            return
        other, own = by_name, picked.path
    else:
        yield from _second_cudnn(checkup, soname, picked)
        return

    version, own_version = (facts.version_of_file(checkup, x) for x in (other.path, own))
    # A newer copy works too, except that all parts of cuDNN must come from one release.
    is_older, is_newer = facts.is_older(version, own_version), facts.is_older(own_version, version)
    if version and own_version and not (is_older or (is_cudnn and is_newer)):
        return
    if other.found_by == "LD_PRELOAD":
        cause, command = "LD_PRELOAD", shell.remove_entry("LD_PRELOAD", other.path)
    elif other.found_by == "LD_LIBRARY_PATH":
        cause = f"the entry {other.path.parent} of LD_LIBRARY_PATH"
        command = shell.prepend("LD_LIBRARY_PATH", [own.parent])
    else:
        cause, command = f"the loader's {other.found_by}", shell.prepend("LD_PRELOAD", [own])
    yield Finding(
        "library-shadowed",
        "warning",
        f"{other.path} ({facts.dotted(version)}) is found before {own} "
        f"({facts.dotted(own_version)}), because of {cause}. {_FIRST_WINS}",
        "Put the plugin's own copy first.",
        command=command,
        explains=_CONSEQUENCES,
    )


def _second_cudnn(checkup: Checkup, soname: str, picked: LoadedLibrary) -> Iterator[Finding]:
    """Report an older cuDNN that another framework in this environment may load first."""
    torch = checkup.package("torch")
    places = [checkup.prefix / "lib", *([torch.site / "torch/lib"] if torch else [])]
    copies = [place / soname for place in places if (place / soname).is_file()]
    for other in copies if picked.found_by != "LD_PRELOAD" else ():
        version, own_version = (facts.version_of_file(checkup, x) for x in (other, picked.path))
        if facts.is_older(version, own_version):
            yield Finding(
                "library-shadowed",
                "warning",
                f"There are two copies of cuDNN: {picked.path} ({facts.dotted(own_version)}) and "
                f"{other} ({facts.dotted(version)}). {_FIRST_WINS}",
                "Remove the older copy, or preload the newer one:",
                command=shell.prepend("LD_PRELOAD", [picked.path]),
                explains=RUN_FAILURES,
            )


def _too_old(
    checkup: Checkup, component: str, picked: LoadedLibrary, is_wheel: bool
) -> Iterator[Finding]:
    requirement, minimum = facts.requirement_for(checkup, component)
    # Another check reads a wheel's version from its metadata, but cuDNN's files get overwritten.
    if not minimum or (is_wheel and component != "cudnn"):
        return
    if not facts.is_older(version := facts.version_of_file(checkup, picked.path), minimum):
        return
    installer = checkup.installer(facts.plugin_package(checkup))
    name = f"nvidia-{component}"
    wheels = checkup.packages(name, f"{name}-cu{facts.cuda_major(checkup)}")
    is_conda = (checkup.prefix / "conda-meta").is_dir()
    if is_conda and not is_wheel and picked.path.is_relative_to(checkup.prefix):
        installer.name = "conda"
        name = component if component.startswith(("cuda-", "cudnn", "nccl")) else f"lib{component}"
        command = installer.install(f"{name}>={facts.dotted(minimum)}")
    elif is_wheel and wheels and not facts.is_older(wheels[0].version.release, minimum):
        command = installer.reinstall(wheels[0])
    else:
        command = installer.install(requirement)
    yield Finding(
        "library-too-old",
        "error" if checkup.needed else "warning",
        f"{picked.path} is {facts.dotted(version)}, and the plugin needs {facts.dotted(minimum)} "
        "or later.",
        "Upgrade it.",
        command=command,
        explains=RUN_FAILURES,
    )


def _missing(checkup: Checkup, major: int, names: list[str]) -> Finding:
    lines, folders = "", []
    for name in names:
        similar = checkup.libraries_like(name)
        exact = [path for path in similar if path.name == name]
        lines += f"\n  {name}" + (f"; on disk: {(exact or similar)[0]}" if similar else "")
        folders += [path.parent for path in exact[:1]]
    wheels = (_wheel_with(checkup, name) for name in names)
    fix = "Install NVIDIA's wheels with the plugin."
    command = install_command(checkup, major, *filter(None, wheels))
    if len(folders) == len(names):
        fix = "Add their folder to the search path."
        command = shell.prepend("LD_LIBRARY_PATH", folders)
    return Finding(
        "library-missing",
        # A login node has no GPU, and often no CUDA until a module is loaded.
        "error" if checkup.needed else "info",
        f"The CUDA {major} plugin needs these libraries at run time. They were not found in a "
        f"wheel, in LD_LIBRARY_PATH or in the cache of ldconfig:{lines}",
        fix,
        command=command,
        explains=("tool-missing", *RUN_FAILURES),
    )


def _wheel_with(checkup: Checkup, soname: str) -> str | None:
    """Return a requirement for the wheel that has `soname`, if the plugin's would not bring it."""
    stem, _, major = soname.removeprefix("lib").partition(".so.")
    requirement, minimum = facts.requirement_for(checkup, facts.component_of(stem))
    name = Requirement(requirement).name
    # Old plugins set no upper limit, so they get a cuDNN whose files have other names.
    if (wheel := checkup.package(name)) and wheel.version.major != int(major):
        return f"{name}=={major}.*"
    plugin = facts.plugin_package(checkup)
    needs = plugin.requirements(lambda other: other.startswith("nvidia-")) if plugin else ()
    is_complete = all(checkup.package(need.name) for need, _ in needs)
    return name if plugin and is_complete and not minimum else None
