"""Runs rules as `xlaplug check` does."""

from xlaplug._discovery.request import Request
from xlaplug.conformance._registry import select_rules
from xlaplug.conformance._runner import run_suite


def check(plugin, *rules, timeout=60, options=()):
    """Return the report, and the verdict of each rule."""
    report = run_suite(Request(str(plugin), options, timeout), select_rules(rules), {})
    return report, {x["rule"]: x["verdict"] for x in report["results"]}


def messages(plugin, *rules):
    """Return the message of each rule that failed."""
    results = check(plugin, *rules)[0]["results"]
    return {x["rule"]: x["message"] for x in results if x["verdict"] == "fail"}
