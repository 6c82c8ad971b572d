from collections.abc import Iterator, Sequence

from xlaplug import PluginInfo
from xlaplug_cli.views.layout import print_blocks, styled, table


def show_plugins(plugins: Sequence[PluginInfo]) -> None:
    rows = table("Plugin", "Chips", "Details")
    for plugin in plugins:
        rows.add_row(
            styled(
                plugin.name + (" *" if plugin.default else ""), "bold" if plugin.default else ""
            ),
            "?" if plugin.chips is None else str(plugin.chips),
            "\n".join(_details(plugin)),
        )
    default = next((plugin for plugin in plugins if plugin.default), None)
    summary = (
        f"* {default.name} is the default: {default.reason}."
        if default
        else "There is no default: no plugin has both a library and a chip."
    )
    if default is None or default.name == "cpu":
        summary += "\nIf you expected a GPU or TPU, run `xlaplug doctor`."
    print_blocks(rows, summary)


def _details(plugin: PluginInfo) -> Iterator[str]:
    reason = "" if plugin.default else f"; not the default: {plugin.reason}"
    yield f"from {plugin.origin}{reason}"
    if plugin.library:
        yield plugin.library + (f" ({plugin.library_origin})" if plugin.library_origin else "")
    if plugin.problem:
        yield plugin.problem
    for shadowed in plugin.shadowed:
        yield f"shadows {shadowed.origin}" + (f": {shadowed.library}" if shadowed.library else "")
