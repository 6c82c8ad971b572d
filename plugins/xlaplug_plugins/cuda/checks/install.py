"""Checks that the right CUDA plugin is installed, and no other."""

from collections.abc import Collection, Iterator

from xlaplug.checks import Checkup, Finding, Package
from xlaplug_plugins.cuda import generations, gpus, nvidia_wheels
from xlaplug_plugins.cuda.checks import facts
from xlaplug_plugins.cuda.checks.effects import JAX_FAILURES

# These use the same folder for every CUDA release, so removing one release also breaks the other.
_SHARING_FOLDERS = ("nvidia-cudnn-cu1?", "nvidia-nccl-cu1?", "nvidia-nvshmem-cu1?")


def plugin_wheels(checkup: Checkup) -> Iterator[Finding]:
    by_major: dict[int, list[Package]] = {}
    for package in checkup.packages("jax-cuda[0-9]*-plugin", "jax-cuda[0-9]*-pjrt"):
        by_major.setdefault(facts.parse_release(package.name)[0], []).append(package)
    shared = {facts.parse_release(x.name)[0] for x in checkup.packages(*_SHARING_FOLDERS)}
    others = gpus.MIN_DRIVERS.keys() - by_major.keys()
    if len(by_major) > 1 or (by_major and len(shared) > 1 and _major_of_torch(checkup) in others):
        yield _conflicting_versions(checkup, by_major)
    elif not checkup.library and checkup.needed and not facts.built_in_major(checkup):
        major = _best_major(checkup)
        driver = f", driver {version}" if (version := gpus.driver_version()) else ""
        seen = f"There are {checkup.chips} NVIDIA GPU(s){driver}, but " if checkup.chips else ""
        absent = f"{seen}{'no' if seen else 'No'} CUDA plugin is installed."
        yield Finding(
            "plugin-not-installed",
            "error",
            nvidia_wheels.unusable_plugin() or absent,
            f"Install the plugin for CUDA {major}.",
            command=install_command(checkup, major),
            explains=("plugin-unavailable", *JAX_FAILURES),
        )
    elif checkup.chips and checkup.package("jax") and _is_hidden_from_jax(checkup):
        yield Finding(
            "plugin-not-installed",
            "warning",
            f"JAX has no CUDA plugin. xlaplug can use {checkup.library}, but JAX does not.",
            "To use the GPUs from JAX, install its own plugin.",
            command=install_command(checkup, _best_major(checkup)),
            explains=JAX_FAILURES,
        )


def _is_hidden_from_jax(checkup: Checkup) -> bool:
    return checkup.library is not None and not nvidia_wheels.is_for_jax(checkup.library)


def install_command(checkup: Checkup, major: int, *others: str) -> str:
    """Return the command that installs the plugin and NVIDIA's libraries for the installed JAX."""
    installer, jax = checkup.installer(), checkup.package("jax")
    if installer.name == "conda":
        return installer.install("jax", "jaxlib=*=*cuda*", f"cuda-version={major}")
    release = f"=={jax.version.public}" if jax else ""
    return installer.install(f"jax[cuda{major}]{release}", *others)


def _best_major(checkup: Checkup) -> int:
    offered = set(gpus.MIN_DRIVERS)
    if jax := checkup.package("jax"):
        extras = {extra for _, extra in jax.requirements(lambda name: "cuda" in name)}
        offered = {major for major in offered if f"cuda{major}" in extras} or offered
    return _preferred(offered, _newest_supported(checkup) or 0)


def _newest_supported(checkup: Checkup) -> int | None:
    """Return the newest CUDA that both the driver and the GPUs support, or None if unknown."""
    newest, capabilities = facts.newest_cuda_of_driver(checkup), facts.capabilities(checkup)
    if generations.has_old_gpu() or any(x < facts.MIN_CAPABILITIES[13] for x in capabilities):
        return min(newest or 12, 12)
    return newest


def _preferred(majors: Collection[int], newest: int) -> int:
    """The plugin prefers CUDA 12 on an old driver, even with a forward-compatible libcuda."""
    limit = min(newest, 12) if generations.needs_cuda_12() else newest
    return max((major for major in majors if major <= limit), default=min(majors))


def _major_of_torch(checkup: Checkup) -> int | None:
    torch = checkup.package("torch")
    needs = torch.requirements(lambda name: name.startswith("nvidia-cudnn-cu")) if torch else ()
    return next((facts.parse_release(need.name)[0] for need, _ in needs), None)


def _conflicting_versions(checkup: Checkup, by_major: dict[int, list[Package]]) -> Finding:
    newest = _newest_supported(checkup) or max(gpus.MIN_DRIVERS)
    keep, torch_major = _preferred(by_major, newest), _major_of_torch(checkup)
    torch_is_too_new = torch_major is not None and torch_major > max(newest, keep)
    if torch_major in gpus.MIN_DRIVERS and not torch_is_too_new:
        keep = torch_major
    fix = f"Keep CUDA {keep}, and reinstall it afterwards."
    if torch_is_too_new:
        fix = (
            f"The driver or a GPU here is too old for CUDA {torch_major}, so change to a "
            f"build of torch for CUDA {keep}. Keep only that CUDA, and reinstall it."
        )
    to_remove = [package for major in by_major if major != keep for package in by_major[major]]
    to_keep = list(by_major.get(keep, ()))
    for package in checkup.packages(*_SHARING_FOLDERS):
        if package.name.endswith(f"-cu{keep}"):
            to_keep.append(package)
        # Torch needs its wheels until the user has changed its build.
        elif not torch_is_too_new:
            to_remove.append(package)
    installer = checkup.installer(next(iter(to_remove), None))
    commands = [installer.uninstall(*to_remove)] if to_remove else []
    commands += [installer.reinstall(*to_keep)] if to_remove and to_keep else []
    if len(by_major) > 1:
        problem = (
            f"The plugins for CUDA {' and '.join(map(str, sorted(by_major)))} are both installed. "
            "JAX registers them under one name"
        )
    else:
        problem = f"JAX's plugin is for CUDA {min(by_major)}, and torch is for CUDA {torch_major}"
    if keep not in by_major:
        commands.insert(1, install_command(checkup, keep))
    return Finding(
        "plugins-clash",
        "error" if len(by_major) > 1 else "warning",
        f"{problem}, and their NVIDIA wheels share folders.",
        fix,
        command=" && ".join(commands),
        explains=("packages-overlap", *JAX_FAILURES),
    )
