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
    """A test with a case for each rule: `test_rule = pytest_cases("acme")`.

    The arguments are the command's. Unsupported is a skip, and a known failure an xfail.
    """
    from xlaplug.conformance.registry import select_rules
    from xlaplug.conformance.runner import run_suite
    from xlaplug.tools.request import Request

    pytest = import_module("pytest")
    chosen = select_rules([rules] if isinstance(rules, str) else rules)
    request = Request(
        os.fspath(plugin), [options] if isinstance(options, str) else list(options), timeout
    )

    @cache
    def results() -> dict[str, Any]:
        return {x["rule"]: x for x in run_suite(request, chosen, known_failures or {})["results"]}

    def test_rule(rule: str) -> None:
        result = results()[rule]
        # When the plugin does not start, the rule that says so may not be among these.
        unlisted = (x for x in results().values() if all(x["rule"] != one.name for one in chosen))
        if result["verdict"] == "unsupported":
            result = next((x for x in unlisted if x["verdict"] == "fail"), result)
        if result["verdict"] == "unsupported":
            pytest.skip(result["message"])
        if result["verdict"] == "fail" and result["known"] is not None:
            pytest.xfail(result["known"])
        if result["verdict"] == "fail":
            pytest.fail(f"{result['statement']}\n{result['message']}", pytrace=False)

    cases = pytest.mark.parametrize("rule", [rule.name for rule in chosen])
    test: Callable[[str], None] = cases(test_rule)
    return test
