"""Commands for the installer that an environment uses."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from xlaplug.checks.interpreter import Interpreter
from xlaplug.checks.packages import Package, Packages

_CONDA_NAMES = {"torch": "pytorch", "ml-dtypes": "ml_dtypes", "opt-einsum": "opt_einsum"}


class Installer:
    """`name` is pip, uv or conda."""

    def __init__(self, python: Interpreter, packages: Packages, like: Package | None) -> None:
        self._python = python
        witness = like or packages.get("jaxlib") or packages.get("jax") or packages.get("torch")
        stated = witness._read("INSTALLER").strip().lower() if witness else ""
        if stated in ("conda", "mamba", "micromamba") or (
            witness and not stated and python.is_conda
        ):
            self.name = "conda"
        elif stated == "uv" or (stated != "pip" and _was_made_by_uv(python)):
            self.name = "uv"
        else:
            self.name = "pip"

    def install(self, *requirements: object, upgrade: bool = False) -> str:
        if self.name == "conda" and upgrade:
            return self._command("update", *requirements)
        return self._command("install", *["--upgrade"] * upgrade, *requirements)

    def reinstall(self, *packages: Package) -> str:
        flags = ["--force-reinstall", *["--no-deps"] * (self.name != "conda")]
        return self._command("install", *flags, *map(pinned, packages))

    def uninstall(self, *packages: Package) -> str:
        verb = {"pip": ["uninstall", "--yes"], "uv": ["uninstall"], "conda": ["remove"]}[self.name]
        return self._command(*verb, *(package.name for package in packages))

    def _command(self, verb: str, *arguments: object) -> str:
        words = list(dict.fromkeys(map(str, arguments)))
        is_special = any(re.search(r"==.*(\+|\.dev)", word) for word in words)
        remark = "  # may need the index that it came from" if is_special else ""
        if self.name == "pip":
            return shlex.join([self._python.executable, "-m", "pip", verb, *words]) + remark
        if self.name == "uv":
            target = ["--python", self._python.executable]
            return shlex.join(["uv", "pip", verb, *target, *words]) + remark
        channel = ["--channel", "conda-forge"] if verb != "remove" else []
        specs = map(_for_conda, words)
        return shlex.join(["conda", verb, "--prefix", self._python.prefix, *channel, *specs])


def pinned(package: Package) -> str:
    """With its label, such as +rocm6.4: better to fail than to fetch another build."""
    return f"{package.name}=={package.version}"


def _for_conda(word: str) -> str:
    name, rest = re.split(r"(?<=\w)(?=[^\w.-]|$)", re.sub(r"\[.*?\]|\+.*", "", word), maxsplit=1)
    return _CONDA_NAMES.get(name, name) + re.sub(r"==([\d.]+)\.\*", r"=\1", rest)


def _was_made_by_uv(python: Interpreter) -> bool:
    with suppress(OSError):
        settings = Path(python.prefix, "pyvenv.cfg").read_text(errors="replace")
        return bool(re.search(r"^uv *=", settings, re.MULTILINE))
    return False
