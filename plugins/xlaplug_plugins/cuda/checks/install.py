"""Whether the right CUDA plugin, and only that, is installed."""

import re
from collections.abc import Iterator

from xlaplug.checks import Checkup, Finding, Package
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks import facts
from xlaplug_plugins.cuda.checks.effects import ON_JAX


def plugin_wheels(checkup: Checkup) -> Iterator[Finding]:
    by_major: dict[int, list[Package]] = {}
    for package in checkup.packages("jax-cuda[0-9]*-plugin", "jax-cuda[0-9]*-pjrt"):
        by_major.setdefault(facts.release_in(package.name)[0], []).append(package)
    if len(by_major) > 1:
        yield _keep_one(checkup, by_major)
    elif not checkup.library and checkup.needed:
        major = _best_major(checkup)
        driver = f", driver {version}" if (version := gpus.driver_version()) else ""
        seen = f"There are {checkup.chips} NVIDIA GPU(s){driver}, but " if checkup.chips else ""
        yield Finding(
            "plugin-not-installed",
            "error",
            f"{seen}{'no' if seen else 'No'} CUDA plugin is installed.",
            f"Install the one for CUDA {major}.",
            command=install_command(checkup, major),
            explains=("plugin-unavailable", *ON_JAX),
        )


def install_command(checkup: Checkup, major: int) -> str:
    """The plugin with NVIDIA's libraries, at the release of the JAX that is installed."""
    installer, jax = checkup.installer(), checkup.package("jax")
    if installer.name == "conda":
        return installer.install("jax", "jaxlib=*=*cuda*", f"cuda-version={major}")
    return installer.install(f"jax[cuda{major}]" + (f"=={jax.version.public}" if jax else ""))


def _best_major(checkup: Checkup) -> int:
    offered = set(gpus.FIRST_DRIVERS)
    if jax := checkup.package("jax"):
        extras = {extra for _, extra in jax.requirements(lambda name: "cuda" in name)}
        offered = {major for major in offered if f"cuda{major}" in extras} or offered
    newest = facts.newest_cuda_of_driver(checkup) or 0
    # CUDA 13 dropped the GPUs before Turing.
    if any(gpu["capability"] < [7, 5] for gpu in facts.driver_answers(checkup).get("gpus", ())):
        newest = 12
    return max((major for major in offered if major <= newest), default=min(offered))


def _keep_one(checkup: Checkup, by_major: dict[int, list[Package]]) -> Finding:
    newest = facts.newest_cuda_of_driver(checkup) or max(by_major)
    keep = max((major for major in by_major if major <= newest), default=min(by_major))
    doomed = [package for major in by_major if major != keep for package in by_major[major]]
    survivors = list(by_major[keep])
    # These have one folder for every CUDA release, so removing one's removes the other's.
    for package in checkup.packages("nvidia-cudnn-cu*", "nvidia-nccl-cu*", "nvidia-nvshmem-cu*"):
        (survivors if re.search(rf"-cu{keep}$", package.name) else doomed).append(package)
    installer = checkup.installer(survivors[0])
    return Finding(
        "plugins-clash",
        "error",
        f"The plugins for CUDA {' and '.join(map(str, sorted(by_major)))} are both installed. JAX "
        "registers them under one name, and their NVIDIA wheels share folders.",
        f"Keep CUDA {keep}, and reinstall it afterwards.",
        command=f"{installer.uninstall(*doomed)} && {installer.reinstall(*survivors)}",
        explains=("packages-overlap", *ON_JAX),
    )
