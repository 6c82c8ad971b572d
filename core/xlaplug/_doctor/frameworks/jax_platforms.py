"""Decides whether the platforms that JAX was told to use are the reason that it failed."""

import os
import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches

from xlaplug._base.upstream import Upstream
from xlaplug._doctor.frameworks.failure import Cause, Failure
from xlaplug._doctor.inventory import Inventory
from xlaplug._doctor.settings import PLATFORM_VARIABLES
from xlaplug.checks import shell
from xlaplug.host import getenv

# JAX expands this name to the platforms of several vendors.
_ALIAS = "gpu"


def platform_variable() -> str | None:
    return next(filter(getenv, PLATFORM_VARIABLES), None)


def asked_platforms(inventory: Inventory) -> list[str]:
    variable = platform_variable()
    names = re.findall(r"\w+", os.environ[variable].lower()) if variable else []
    plugins = inventory.class_by_name.items()
    return names + [name for name, x in plugins if x and set(x.aliases) & set(names)]


def platform_causes(
    failure: Failure, known: Collection[str], accelerators: list[str], inventory: Inventory
) -> Iterator[Cause]:
    """`known` has JAX's own backends, and `accelerators` the plugins that have chips."""
    if not (variable := platform_variable()):
        return
    value, valid = os.environ[variable], {*known, *inventory.class_by_name, "cpu", _ALIAS}
    match = Upstream.BACKEND_FAILED.search(failure.text)
    failed = match and (match[1] if match[1] is not None else match[2])
    names = [_corrected(name, valid) for name in re.findall(r"[\w-]+", value)]
    with_chips = next(iter(accelerators), None)
    expands = variable == "JAX_PLATFORMS" and _ALIAS in names

    def setting(wanted: list[str]) -> str:
        wanted = [with_chips if expands and with_chips and x == _ALIAS else x for x in wanted]
        return shell.export_or_unset(variable, ",".join(dict.fromkeys(wanted)))

    if ",".join(names) != value and (match or Upstream.NO_BACKEND.search(failure.text)):
        message = "JAX takes the exact names of platforms, in lower case, with only commas between."
        yield Cause(message, "Correct it:", setting(names), [variable], is_certain=True)
    elif expands and with_chips and failed and failed not in (*names, *accelerators):
        message = f"To JAX, {_ALIAS!r} means the GPUs of every vendor, so {failed} must start too."
        fix = "Name the platform that has chips:"
        yield Cause(message, fix, setting(names), [variable], is_certain=True)
    elif variable != "JAX_PLATFORMS" and failed and failed not in (*names, *accelerators):
        message = f"{variable} only chooses the default, so JAX still starts {failed}."
        fix = "Name the only platform that JAX should start:"
        command = shell.export(
            "JAX_PLATFORMS", with_chips if value == _ALIAS and with_chips else value
        )
        yield Cause(message, fix, command, [variable])
    elif failed or Upstream.NO_BACKEND.search(failure.text):
        asked = _ALIAS if expands and failed not in names else failed or next(iter(names), "")
        chips = {target.info.name: target.info.chips for target in inventory.targets}
        # With chips, or a backend whose chips cannot be counted, the variable is right.
        may_have_chips = chips.get(asked, None if asked in known else 0) != 0
        if asked not in names or may_have_chips or (asked == _ALIAS and accelerators):
            return
        message = f"No plugin with the name {asked!r} is registered with JAX."
        if asked in chips or asked == _ALIAS:
            message = f"This machine has no chips for {asked!r}."
        fix = "If you do not need that platform, leave it out:"
        yield Cause(message, fix, setting([x for x in names if x != asked]), [variable])


def _corrected(name: str, valid: Collection[str]) -> str:
    if name in valid:
        return name
    # Some vendors register a name in upper case.
    by_lower_case = {x.lower(): x for x in sorted(valid)}
    same_letters = [x for x in by_lower_case if sorted(x) == sorted(name.lower())]
    near = same_letters or get_close_matches(name.lower(), by_lower_case, 1, 0.75)
    # A platform such as xpu is real, although it is one letter away from cpu.
    return by_lower_case.get(name.lower()) or (by_lower_case[near[0]] if near else name)
