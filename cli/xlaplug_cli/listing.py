"""`xlaplug list`. It is separate from the other commands so that it can run without typer."""

from dataclasses import asdict

import xlaplug
from xlaplug_cli.output import print_json, running_plugin_code


def print_plugins(as_json: bool) -> None:
    with running_plugin_code(as_json):
        plugins = xlaplug.list_plugins()
    if as_json:
        default = next((plugin.name for plugin in plugins if plugin.default), None)
        print_json({"default": default, "plugins": [asdict(plugin) for plugin in plugins]})
    else:
        from xlaplug_cli.views.plugins import show_plugins

        show_plugins(plugins)
