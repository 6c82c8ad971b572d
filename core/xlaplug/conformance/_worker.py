"""Runs rules in a child. It reports before and after each, so the parent knows which crashed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from xlaplug._base.isolation.child import Report
from xlaplug._base.isolation.environment import temporary_variables
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.hooks import call_dict_hook
from xlaplug._discovery.request import command_line_layer
from xlaplug._discovery.selection import select
from xlaplug._options.resolution import values_of
from xlaplug._runtime import startup
from xlaplug._runtime.compiler import Compiler
from xlaplug._runtime.flag_trial import check_flags
from xlaplug.conformance._abi import HeaderError
from xlaplug.conformance._expect import PluginError, Unsupported, Violation
from xlaplug.conformance._harness import Harness
from xlaplug.conformance._raw import Api, table_address
from xlaplug.conformance._registry import Needs, Rule, select_rules
from xlaplug.conformance._stopwatch import Stopwatch

# Loading a library and starting its hardware may take this many times a rule's time limit.
_STARTUP_FACTOR = 4


def run_rules(
    report: Report,
    plugin: str | None,
    options: Sequence[str],
    names: Sequence[str],
    seconds: float,
    stopwatch_file: str,
    disabled: Mapping[str, str],
) -> None:
    choice = select(plugin)
    settings = choice.for_probe(startup.prepare(choice, command_line_layer(options)))
    _describe(report, choice)
    rules = select_rules(names)
    for rule in (rule for rule in rules if rule.needs == Needs.FILE):
        report(**{rule.name: _verdict(rule, choice.library)})
    if not (rules := [rule for rule in rules if rule.needs > Needs.FILE]):
        return

    report(stage=Needs.TABLE)
    # A child process tries the flags. It runs here, so that it is not timed as part of loading.
    check_flags(choice, settings)
    stopwatch = Stopwatch(Path(stopwatch_file))
    stopwatch.restart(_STARTUP_FACTOR * seconds)
    with temporary_variables({"XLAPLUG_SKIP_FLAG_TRIAL": "1"}), stopwatch.timing():
        library = startup.load(choice, settings)
        address = table_address(choice.library)
    api = Api(address, stopwatch, disabled)
    report(stage=None, api_version=f"{api.version.major_version}.{api.version.minor_version}")
    flags = Compiler(choice, library, settings).flags({})
    harness = Harness(choice, api, values_of(settings), flags)

    reached, failure = Needs.TABLE, None
    for rule in rules:
        while reached < rule.needs and not failure:
            reached = Needs(reached + 1)
            report(stage=reached)
            stopwatch.restart(_STARTUP_FACTOR * seconds)
            failure = _start(harness, reached)
            if harness.client:
                with suppress(Violation, Unsupported):
                    report(device_count=len(harness.devices))
            report(stage=None, failed_stage=failure and (reached, *failure))
        if not failure or rule.needs < reached:
            report(running=rule.name)
            stopwatch.restart(seconds)
            verdict = _verdict(rule, harness)
            report(running=None, implemented=api.implemented, **{rule.name: verdict})


def describe_plugin(report: Report, plugin: str | None, options: Sequence[str]) -> None:
    """Report the plugin's name, library and known failures, without loading it."""
    _describe(report, select(plugin))


def _describe(report: Report, choice: Choice) -> None:
    known = {
        name: why
        for hooks in choice.hook_sources
        for name, why in call_dict_hook(hooks.known_failures_of, choice.library).items()
    }
    report(plugin=choice.name, library=str(choice.library), known=known)


def _start(harness: Harness, stage: Needs) -> tuple[str, str] | None:
    """Perform a start-up stage. If it fails, return the verdict and the reason."""
    try:
        if stage == Needs.INITIALIZED:
            harness.api("Plugin_Initialize")
        else:
            harness.client = harness.create_client(harness.options)
    except (Violation, Unsupported) as failure:
        was_refused = stage == Needs.CLIENT and isinstance(failure, PluginError)
        if was_refused and harness.choice.chip_count() == 0:
            return "unsupported", f"The machine has no chips for this plugin. {failure}"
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
