"""The rules of `xlaplug check`, as tests for a vendor's own suite."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

__all__ = ["pytest_cases"]


def pytest_cases(
    plugin: str | os.PathLike[str],
    *,
    rules: Iterable[str] = (),
    options: Iterable[str] = (),
    known_failures: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> Callable[[str], None]:
    """Return a pytest function with one case for each rule: `test_rule = pytest_cases("acme")`.

    An unsupported rule is skipped, and a known failure is an xfail.

    Args:
        plugin: A plugin's name, or the path of its library.
        rules: The names of the rules or groups to run. By default, all rules run.
        options: Create options, each as `NAME=VALUE`.
        known_failures: The rules or groups that may fail, each with a reason. They add to the
            plugin class's `known_failures`.
        timeout: The seconds that the plugin may spend on each rule. The default is 10.

    Raises:
        InvalidArgumentError: No rule or group has one of the names in `rules`.
    """
    from xlaplug._base.escaping import printable
    from xlaplug._discovery.request import Request
    from xlaplug.conformance._registry import select_rules
    from xlaplug.conformance._runner import run_suite

    pytest = import_module("pytest")
    chosen = select_rules([rules] if isinstance(rules, str) else rules)
    names = [rule.name for rule in chosen]
    options = [options] if isinstance(options, str) else list(options)
    request = Request(os.fspath(plugin), options, timeout)

    @cache
    def results() -> dict[str, Any]:
        return {x["rule"]: x for x in run_suite(request, chosen, known_failures or {})["results"]}

    def test_rule(rule: str) -> None:
        result = results()[rule]
        if result["verdict"] == "unsupported":
            # If the plugin did not start, the rule that failed may not be one of these cases.
            unlisted = (x for x in results().values() if x["rule"] not in names)
            result = next((x for x in unlisted if x["verdict"] == "fail"), result)
        if result["verdict"] == "unsupported":
            pytest.skip(printable(result["message"]))
        if result["verdict"] == "fail" and result["known"] is not None:
            pytest.xfail(printable(result["known"]))
        if result["verdict"] == "fail":
            pytest.fail(printable(f"{result['statement']}\n{result['message']}"), pytrace=False)

    test: Callable[[str], None] = pytest.mark.parametrize("rule", names)(test_rule)
    return test
