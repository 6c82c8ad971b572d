"""The live probe. It runs in a child and reports each step first, so a crash can be located."""

from collections.abc import Sequence

import numpy as np

from xlaplug import _native
from xlaplug.doctor import collective_probe
from xlaplug.errors import DataLossError
from xlaplug.isolation import child
from xlaplug.isolation.child import Report
from xlaplug.plugins.selection import select
from xlaplug.programs.self_test import SELF_TEST
from xlaplug.runtime import startup
from xlaplug.tools.request import command_line_layer


def probe(report: Report, plugin: str | None, options: Sequence[str]) -> None:
    _native.announce_calls(child.answers_descriptor)
    report(step="configure", own_api_version="{}.{}".format(*_native.api_version()))
    choice = select(plugin)
    settings = startup.prepare(choice, command_line_layer(options))
    report(step="load")
    library = startup.load(choice, settings)
    report(step="initialize", api_version="{}.{}".format(*library.api_version))
    library.initialize()
    report(step="client")
    client = startup.connect_probe(choice, library, settings)
    report(step="program", devices=len(client.devices), options=client.create_options)

    x = np.arange(8, dtype=np.float32)
    answer = [np.asarray(y).tolist() for y in client.compile(SELF_TEST, cache=False)(client.put(x))]
    report(has_answered=True)
    if answer != [(x + x).tolist()]:
        raise DataLossError(
            f"It gave a wrong answer: {answer} for x + x, which is {[(x + x).tolist()]}.",
            hint="Do not use this plugin; report this to its vendor.",
        )
    if len(client.devices) > 1:
        report(step="collective")
        report(collective=collective_probe.all_reduce(client))
    report(step="teardown")
