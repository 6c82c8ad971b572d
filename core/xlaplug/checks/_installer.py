"""Writes shell commands for the package installer that an environment uses."""

import os
import re
import shutil
from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path

from xlaplug import host
from xlaplug._base import escaping
from xlaplug.checks._package_command import PackageCommand
from xlaplug.checks._packages import Package, Packages

_CONDA_NAMES = {"torch": "pytorch", "ml-dtypes": "ml_dtypes", "opt-einsum": "opt_einsum"}
_CONDA_PROGRAMS = ("conda", "mamba", "micromamba")


class Installer:
    """Writes commands for a package installer, and runs none. `Checkup.installer` makes one.

    Attributes:
        name: "pip", "uv" or "conda".
    """

    def __init__(self, packages: Packages, like: Package | None = None) -> None:
        self._packages, self._python = packages, packages.python
        venv_settings = host.read_text(Path(self._python.prefix, "pyvenv.cfg"))
        sample = like or packages.get("jaxlib") or packages.get("jax") or packages.get("torch")
        tool = installer_of(sample) if sample else ""
        if tool == "conda":
            self.name = "conda"
        elif tool == "uv" or (tool != "pip" and re.search(r"^uv *=", venv_settings, re.MULTILINE)):
            self.name = "uv" if shutil.which("uv") or not has_pip(packages) else "pip"
        else:
            self.name = "pip"

    def install(self, *requirements: object, upgrade: bool = False) -> str:
        """Return the command that installs `requirements`, or upgrades them if `upgrade` is set."""
        words = tuple(map(str, requirements))
        return self._write(PackageCommand(self.name, "upgrade" if upgrade else "install", words))

    def reinstall(self, *packages: Package) -> str:
        """Return the command that reinstalls `packages` at their current versions."""
        return self._write(PackageCommand(self.name, "reinstall", tuple(map(pinned, packages))))

    def uninstall(self, *packages: Package) -> str:
        """Return the command that removes `packages`."""
        return self._write(PackageCommand(self.name, "uninstall", tuple(x.name for x in packages)))

    def _satisfy(
        self, owner: Package, requirements: Iterable[str], is_too_new: bool = False
    ) -> str:
        """Return the command that installs what `owner` needs, or else replaces `owner`."""
        tool = Installer(self._packages, owner).name
        fallback = PackageCommand(tool, "upgrade", (owner.name,))
        if is_too_new:
            fallback = PackageCommand(tool, "install", (f"{owner.name}<{owner.version.public}",))
        # Conda and pip cannot keep each other's packages by name.
        kept = [pinned(owner)] if (tool == "conda") == (self.name == "conda") else []
        return self._write(PackageCommand(self.name, "install", (*kept, *requirements), fallback))

    def _write(self, command: PackageCommand) -> str:
        text = escaping.join(*arguments_of(command, self._packages))
        # The doctor looks the text up later, to check the command and perhaps to run it.
        self._packages.commands[text] = command
        return text


def arguments_of(command: PackageCommand, packages: Packages) -> list[str]:
    python, words = packages.python, list(dict.fromkeys(command.requirements))
    if command.tool == "conda":
        verb, *flags = {
            "upgrade": ["update"],
            "restore": ["install", "--no-deps"],
            "reinstall": ["install", "--force-reinstall"],
            "uninstall": ["remove"],
        }.get(command.action, ["install"])
        flags = [*["--channel", "conda-forge"] * (verb != "remove"), *flags]
        return [_conda(), verb, "--prefix", python.prefix, *flags, *map(for_conda, words)]
    verb, *flags = {
        "install": ["install"],
        "upgrade": ["install", "--upgrade"],
        "reinstall": ["install", "--force-reinstall", "--no-deps"],
        "restore": ["install", "--no-deps"],
        "uninstall": ["uninstall", *["--yes"] * (command.tool == "pip")],
    }[command.action]
    if command.tool == "uv" and command.action == "upgrade":
        # uv's --upgrade would also upgrade every dependency.
        flags = [f"--upgrade-package={re.split(r'[^A-Za-z0-9._-]', word)[0]}" for word in words]
    if command.tool == "uv":
        return ["uv", "pip", verb, "--python", python.executable, *flags, *words]
    return [python.executable, "-m", "pip", verb, *flags, *words]


def has_pip(packages: Packages) -> bool:
    return bool(PathFinder.find_spec("pip", packages.python.path))


def installer_of(package: Package) -> str:
    """Return the installer that a package records. Some of conda's packages record none."""
    tool = package._read("INSTALLER").strip().lower()
    return "conda" if tool in _CONDA_PROGRAMS or (not tool and package._python.is_conda) else tool


def pinned(package: Package) -> str:
    """Keep a local label such as +rocm6.4, so that the command cannot fetch a different build."""
    return f"{package.name}=={package.version}"


def for_conda(word: str) -> str:
    name, rest = re.split(r"(?<=\w)(?=[^\w.-]|$)", re.sub(r"\[.*?\]|\+.*", "", word), maxsplit=1)
    return _CONDA_NAMES.get(name, name) + re.sub(r"^==([\d.]+)\.\*$", r"=\1", rest)


def _conda() -> str:
    """An activated shell has conda as a function, and names the real program in a variable."""
    activated = (os.environ.get(name, "") for name in ("CONDA_EXE", "MAMBA_EXE"))
    return next(filter(shutil.which, (*_CONDA_PROGRAMS, *activated)), "conda")
