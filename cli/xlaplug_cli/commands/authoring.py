from typing import Annotated

import typer

from xlaplug_cli.arguments import Json
from xlaplug_cli.output import (
    print_json,
    running_plugin_code,
)
from xlaplug_cli.progress import showing_progress


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Names the plugin and its folder.")],
    library: Annotated[
        str | None, typer.Option(metavar="PATH", help="Wrap this PJRT library.")
    ] = None,
    native: Annotated[
        bool, typer.Option("--native", help="Start a library in C++; the default.")
    ] = False,
    python: Annotated[bool, typer.Option("--python", help="Start a backend in Python.")] = False,
    as_json: Json = False,
) -> None:
    """Write a plugin's package, with its tests, into a new folder.

    \b
    xlaplug new acme --python
    """
    from xlaplug._commands.new.writing import write_package

    if native + python + (library is not None) > 1:
        raise typer.BadParameter("Give only one of --python, --native and --library.")
    with running_plugin_code(as_json), showing_progress(quiet_in_logs=as_json) as on_step:
        package = write_package(name, library, on_step, python=python)
    if as_json:
        print_json(package)
    else:
        print(f"Wrote {len(package['files'])} files into {package['folder']}. Next:")
        print(*(f"  {command}" for command in package["next"]), sep="\n")
