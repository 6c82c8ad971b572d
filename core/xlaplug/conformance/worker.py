"""Runs rules in a child, and reports before and after each, so that a crash has an owner."""

import mmap
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xlaplug.conformance.abi import HeaderError
from xlaplug.conformance.harness import Harness
from xlaplug.conformance.raw import Api, PluginError, Unsupported, Violation, table_address
from xlaplug.conformance.registry import Needs, Rule, select_rules
from xlaplug.isolation.child import Report
from xlaplug.options.resolution import values_of
from xlaplug.plugins.choice import Choice
from xlaplug.plugins.hooks import call_dict_hook
from xlaplug.plugins.selection import select
from xlaplug.runtime import startup
from xlaplug.runtime.compiler import Compiler
from xlaplug.tools.request import command_line_layer

# Loading a library and starting its hardware may take this many times a rule's limit.
_SLOW_START = 4


def run_rules(
    report: Report,
    plugin: str | None,
    options: Sequence[str],
    names: Sequence[str],
    seconds: float,
    whereabouts: str,
    avoided: Mapping[str, str],
) -> None:
    choice = select(plugin)
    settings = choice.for_probe(startup.prepare(choice, command_line_layer(options)))
    known = {
        name: why
        for guard in choice.guards
        for name, why in call_dict_hook(guard.known_failures_of, choice.library).items()
    }
    report(plugin=choice.name, library=str(choice.library), known=known)
    rules = select_rules(names)
    for rule in (rule for rule in rules if rule.needs == Needs.FILE):
        report(**{rule.name: _verdict(rule, choice.library)})
    if not (rules := [rule for rule in rules if rule.needs > Needs.FILE]):
        return

    report(stage=Needs.TABLE)
    with _limit(report, _SLOW_START * seconds):
        library = startup.load(choice, settings)
    with open(whereabouts, "r+b") as file:
        api = Api(table_address(choice.library), mmap.mmap(file.fileno(), 0), avoided)
    report(stage=None, api_version=f"{api.version.major_version}.{api.version.minor_version}")
    harness = Harness(
        choice, api, values_of(settings), Compiler(choice, library, settings).flags({})
    )

    reached = Needs.TABLE
    obstacles: dict[Needs, tuple[str, str]] = {}
    for rule in rules:
        while reached < rule.needs and not obstacles:
            reached = Needs(reached + 1)
            report(stage=reached)
            with _limit(report, _SLOW_START * seconds):
                if obstacle := _start(harness, choice, reached):
                    obstacles[reached] = obstacle
            report(stage=None, obstacles=obstacles)
        if not any(stage <= rule.needs for stage in obstacles):
            report(running=rule.name)
            with _limit(report, seconds):
                verdict = _verdict(rule, harness)
            report(running=None, implemented=api.implemented, **{rule.name: verdict})


def _start(harness: Harness, choice: Choice, stage: Needs) -> tuple[str, str] | None:
    """The verdict and the reason, if that stage cannot be reached."""
    try:
        if stage == Needs.INITIALIZED:
            harness.api("Plugin_Initialize")
        else:
            harness.client = harness.create_client(harness.options)
    except (Violation, Unsupported) as failure:
        if stage == Needs.CLIENT and isinstance(failure, PluginError) and choice.chip_count() == 0:
            return "unsupported", f"There are no chips. {failure}"
        return "fail", str(failure)
    return None


def _verdict(rule: Rule, subject: object) -> tuple[str, str]:
    try:
        try:
            rule.check(subject)
        finally:
            if isinstance(subject, Harness):
                subject.clean_up()
    except Unsupported as reason:
        return "unsupported", str(reason)
    except Violation as violation:
        return "fail", str(violation)
    except HeaderError:
        raise
    except Exception as failure:
        return "fail", f"The plugin's answer could not be used: {failure!r}"
    return "pass", ""


@contextmanager
def _limit(report: Report, seconds: float) -> Iterator[None]:
    def give_up() -> None:
        report(hung_after=seconds)
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
