"""The flags that commands share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import typer

import xlaplug
from xlaplug._base.text import short_repr
from xlaplug._options.assignments import parse_assignments
from xlaplug._options.values import parse


@contextmanager
def as_usage_error() -> Iterator[None]:
    """Report an error as wrong usage, which has the exit status 2."""
    try:
        yield
    except xlaplug.Error as error:
        raise typer.BadParameter(str(error)) from None


def check_assignments(assignments: list[str] | None) -> list[str] | None:
    with as_usage_error():
        parse_assignments(assignments or ())
    return assignments


def check_seconds(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds <= 1e6:
        raise typer.BadParameter("Give a number of seconds above 0, up to a million.")
    return seconds


def parameter_numbers(text: str) -> list[int]:
    with suppress(ValueError):
        if isinstance(numbers := parse(text, list), list) and min(numbers, default=0) >= 0:
            return numbers
    raise typer.BadParameter(
        f"{short_repr(text)} is not a list of indices. Count from 0, as in 0,2.",
        param_hint="--donate",
    )


def parse_flags(flags: list[str] | None) -> dict[str, str | bool]:
    pairs = (flag.partition("=") for flag in flags or ())
    return {name: value if equals else True for name, equals, value in pairs}


def parse_dimensions(dimensions: list[str] | None) -> dict[str, int]:
    """A size without a name is under the key "", and stands for all other dimensions."""
    sizes: dict[str, int] = {}
    for text in (x for listed in dimensions or () for x in listed.split(",") if x.strip()):
        name, _, size = (part.strip() for part in text.rpartition("="))
        if not re.fullmatch(r"[0-9]{1,18}", size):
            raise typer.BadParameter(
                f"{short_repr(text)} is not a size. Write it as in batch=8.", param_hint="--dim"
            )
        sizes[name] = int(size)
    return sizes


def timeout_flag(description: str, default: str | bool = True) -> Any:
    return typer.Option(
        metavar="SECONDS", callback=check_seconds, help=description, show_default=default
    )


PLUGIN_HELP = "A plugin's name in any letter case, or the path of its library or JSON file."
_DEFAULT_PLUGIN = "as `xlaplug list` shows"
Plugin = Annotated[
    str | None,
    typer.Option("--plugin", metavar="PLUGIN", help=PLUGIN_HELP, show_default=_DEFAULT_PLUGIN),
]
PluginArgument = Annotated[
    str | None,
    typer.Argument(metavar="PLUGIN", help=PLUGIN_HELP, show_default=_DEFAULT_PLUGIN),
]
Json = Annotated[
    bool, typer.Option("--json", help="Print only one JSON document on standard output.")
]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Show the plugin's own output on standard error.")
]
Options = Annotated[
    list[str] | None,
    typer.Option(
        "--option",
        "-o",
        metavar="NAME=VALUE",
        callback=check_assignments,
        help="Set a create option. NAME:TYPE=VALUE sends one that xlaplug does not know.",
    ),
]
Flags = Annotated[
    list[str] | None, typer.Option("--flag", metavar="NAME=VALUE", help="Set an XLA flag.")
]
INPUTS_HELP = "Arrays in .npy, .npz or safetensors files. NAME=FILE says which input a file is."
GeneratedInputs = Annotated[
    list[str] | None, typer.Argument(metavar="INPUT", help=INPUTS_HELP, show_default="generated")
]
Dimensions = Annotated[
    list[str] | None,
    typer.Option(
        "--dim",
        metavar="NAME=SIZE",
        help="Fix a model's symbolic dimension, as in batch=8. A size alone fixes all that "
        "are not named.",
    ),
]
Seed = Annotated[int, typer.Option(metavar="N", min=0, help="Seed the generated inputs.")]
Timeout = Annotated[float | None, timeout_flag("Stop a plugin after this long.")]
