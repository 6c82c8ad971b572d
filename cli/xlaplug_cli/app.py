"""The list of commands."""

from xlaplug_cli.commands import (
    authoring,
    benchmarking,
    checking,
    comparing,
    inspecting,
    launching,
    programs,
    tracing,
)
from xlaplug_cli.root import new_app

_TAKES_A_COMMAND = {"allow_interspersed_args": False}

app = new_app()
app.command("list")(inspecting.list_command)
app.command()(inspecting.info)
app.command()(inspecting.doctor)
app.command()(programs.run)
app.command("compile")(programs.compile_command)
app.command()(benchmarking.bench)
app.command(context_settings=_TAKES_A_COMMAND)(launching.launch)
app.command(context_settings=_TAKES_A_COMMAND)(tracing.trace)
app.command()(comparing.diff)
app.command()(authoring.new)
app.command()(checking.check)
