"""Times a program on several plugins in turn, so that a change in the machine's load hits all."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any

from xlaplug._commands.bench.timed_plugin import TimedPlugin
from xlaplug._compare.inputs import generated
from xlaplug._compare.results import Array
from xlaplug._compare.worker import Side
from xlaplug._compare.workload import Workload
from xlaplug._programs.array_type import ArrayType
from xlaplug.errors import InvalidArgumentError, UnimplementedError

_ROUNDS = 5
_MAX_RUNS_IN_A_TURN = 20_000


def bench(
    workload: Workload,
    sides: Sequence[Side],
    *,
    runs: int | None,
    seconds: float,
    seed: int,
    on_step: Callable[[str], None] = lambda _: None,
) -> dict[str, Any]:
    """Return the report, in which a plugin's `error` is an Error or None.

    Each plugin runs `runs` times, or else for about `seconds`. Only one works at any time.
    """
    workload.check_model()
    if workload.is_saved and any(side.flags for side in sides):
        raise InvalidArgumentError(
            f"{workload.path} is already compiled, so a flag cannot change it.",
            hint="Give --flag to `xlaplug compile`, or name the program that it was compiled from.",
        )
    plugins = [TimedPlugin(side, len(sides) > 1, on_step) for side in sides]

    def working() -> list[TimedPlugin]:
        return [plugin for plugin in plugins if plugin.error is None]

    with ExitStack() as stack:
        for plugin in plugins:
            stack.callback(plugin.close)
            with plugin.keeping_failure():
                plugin.start()
        _check_options(plugins)
        arguments_for = lru_cache(1)(partial(_arguments, workload, seed))
        for plugin in working():
            with plugin.keeping_failure():
                plugin.prepare(workload)
            if plugin.error is None:
                # A wrong input is not the plugin's failure, so it ends the command.
                arrays = arguments_for(None if plugin.types is None else tuple(plugin.types))
                with plugin.keeping_failure():
                    plugin.run_first(workload, arrays)
        for number in range(min(runs or _ROUNDS, _ROUNDS)):
            count = len(range(number, runs or 0, _ROUNDS))
            for plugin in working()[:: -1 if number % 2 else 1]:
                with plugin.keeping_failure():
                    plugin.take_turn(count or 1, count or _MAX_RUNS_IN_A_TURN, seconds / _ROUNDS)
        for plugin in working():
            plugin.finish()
    return {
        "program": workload.path,
        "inputs": "given" if workload.has_inputs else "generated",
        "is_saved": workload.is_saved,
        "plugins": [plugin.to_json() for plugin in plugins],
    }


def _check_options(plugins: Sequence[TimedPlugin]) -> None:
    for name in plugins[0].ignored_options:
        if all(name in plugin.ignored_options for plugin in plugins):
            raise InvalidArgumentError(
                f"None of the plugins has the option {name}.",
                hint="`xlaplug info PLUGIN` lists the options.",
            )


def _arguments(
    workload: Workload, seed: int, types: Sequence[ArrayType | None] | None
) -> list[Array]:
    if workload.has_inputs:
        return workload.arguments(types)
    if types is None or None in types:
        raise UnimplementedError(
            "The types of the program's parameters are not known, so no inputs can be generated.",
            hint="Give the inputs as files.",
        )
    wanted = workload.generated_parameters([x for x in types if x])
    (arrays,) = generated(wanted, seed, only_positive=True)
    return workload.with_weights(arrays)
