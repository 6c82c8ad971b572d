"""Writes shell commands for the package installer that an environment uses."""

import re
from pathlib import Path

from xlaplug import host
from xlaplug._base import escaping
from xlaplug.checks._packages import Package, Packages

_CONDA_NAMES = {"torch": "pytorch", "ml-dtypes": "ml_dtypes", "opt-einsum": "opt_einsum"}


class Installer:
    """Writes commands for the installer called `name`: pip, uv or conda. It runs none of them."""

    def __init__(self, packages: Packages, like: Package | None = None) -> None:
        self._python = python = packages.python
        venv_settings = host.read_text(Path(python.prefix, "pyvenv.cfg"))
        sample = like or packages.get("jaxlib") or packages.get("jax") or packages.get("torch")
        tool = sample._read("INSTALLER").strip().lower() if sample else ""
        if tool in ("conda", "mamba", "micromamba") or (sample and not tool and python.is_conda):
            self.name = "conda"
        elif tool == "uv" or (tool != "pip" and re.search(r"^uv *=", venv_settings, re.MULTILINE)):
            self.name = "uv"
        else:
            self.name = "pip"

    def install(self, *requirements: object, upgrade: bool = False) -> str:
        """Return the command that installs `requirements`, or upgrades them if `upgrade` is set."""
        if self.name == "conda" and upgrade:
            return self._command("update", *requirements)
        return self._command("install", *["--upgrade"] * upgrade, *requirements)

    def reinstall(self, *packages: Package) -> str:
        """Return the command that reinstalls `packages` at their current versions."""
        flags = ["--force-reinstall", *["--no-deps"] * (self.name != "conda")]
        return self._command("install", *flags, *map(pinned, packages))

    def uninstall(self, *packages: Package) -> str:
        """Return the command that removes `packages`."""
        verb = {"pip": ["uninstall", "--yes"], "uv": ["uninstall"], "conda": ["remove"]}[self.name]
        return self._command(*verb, *(package.name for package in packages))

    def _command(self, verb: str, *arguments: object) -> str:
        words = list(dict.fromkeys(map(str, arguments)))
        is_custom_build = any(re.search(r"==.*(\+|\.dev)", word) for word in words)
        remark = "  # may need the index that it came from" if is_custom_build else ""
        if self.name == "pip":
            return escaping.join(self._python.executable, "-m", "pip", verb, *words) + remark
        if self.name == "uv":
            target = ["--python", self._python.executable]
            return escaping.join("uv", "pip", verb, *target, *words) + remark
        channel = ["--channel", "conda-forge"] if verb != "remove" else []
        specs = map(_for_conda, words)
        return escaping.join("conda", verb, "--prefix", self._python.prefix, *channel, *specs)


def pinned(package: Package) -> str:
    """Keep a local label such as +rocm6.4, so that the command cannot fetch a different build."""
    return f"{package.name}=={package.version}"


def _for_conda(word: str) -> str:
    name, rest = re.split(r"(?<=\w)(?=[^\w.-]|$)", re.sub(r"\[.*?\]|\+.*", "", word), maxsplit=1)
    return _CONDA_NAMES.get(name, name) + re.sub(r"==([\d.]+)\.\*", r"=\1", rest)
