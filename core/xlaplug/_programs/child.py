"""Converts a program in a child process, for the parts of jaxlib that abort on a wrong one."""

import os
import pkgutil

from xlaplug._base.isolation.libc import memory_file
from xlaplug.errors import InvalidArgumentError


def convert_in_child(function: str, code: bytes, language: str) -> bytes:
    """Return what `function`, named as `module:name`, returns for the code."""
    from xlaplug._base.isolation.parent import fatal_lines, run_isolated

    # The file is in memory, so that this works when the disk is full.
    with open(memory_file("program"), "w+b") as file:
        os.set_inheritable(file.fileno(), True)
        file.write(code)
        file.seek(0)
        arguments = {"function": function, "descriptor": file.fileno()}
        outcome = run_isolated(f"{__name__}:_convert", arguments, timeout=None)
        if outcome.died:
            raise not_valid(language, " ".join(fatal_lines(outcome.log)) or "it crashes the parser")
        outcome.checked()
        file.seek(0)
        return file.read()


def not_valid(language: str, problem: str) -> InvalidArgumentError:
    summary = f"The program is not valid {language}: {problem.strip()}"
    return InvalidArgumentError(summary, hint="Correct it.")


def _convert(_: object, function: str, descriptor: int) -> None:
    with open(descriptor, "r+b") as file:
        converted = pkgutil.resolve_name(function)(file.read())
        file.seek(0)
        file.write(converted)
        file.truncate()
