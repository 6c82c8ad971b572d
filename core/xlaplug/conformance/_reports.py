"""Reads known failures and earlier reports, and writes JUnit XML."""

import os
import re
import warnings
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from xlaplug._base import escaping, files, text
from xlaplug._discovery.hooks import absolute_path
from xlaplug.conformance._registry import select_rules
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError


def read_known(path: str) -> dict[str, str]:
    """Read known failures. Each line has a rule or a group, and then an optional reason."""
    known: dict[str, str] = {}
    for line in _read_text(path).splitlines():
        if entry := re.fullmatch(r"\s*([^\s#:]+)[\s#:]*(.*)", line):
            try:
                rules = select_rules([entry[1]])
            except InvalidArgumentError as error:
                raise error._with_context(f"In {path}: ") from None
            known |= {rule.name: entry[2].strip() or f"listed in {path}" for rule in rules}
    return known


def read_verdicts(path: str) -> dict[str, str]:
    saved = _read_text(path)
    try:
        return {str(x["rule"]): str(x["verdict"]) for x in text.parse_json(saved)["results"]}
    except (ValueError, KeyError, TypeError):
        raise InvalidArgumentError(
            f"{path} is not a report.",
            hint="Name another file, or replace it with: "
            f"xlaplug check PLUGIN --json > {escaping.quote(absolute_path(path))}",
        ) from None


def add_conclusion(report: dict[str, Any], earlier: Mapping[str, str] | None) -> dict[str, Any]:
    """Add `passed` and `changes`. With earlier verdicts, only a regression fails the run."""
    counted = [x for x in report["results"] if x["known"] is None]
    if earlier is None:
        return {**report, "changes": None, "passed": all(x["verdict"] != "fail" for x in counted)}
    changes = [
        {
            "rule": x["rule"],
            "before": earlier.get(x["rule"]),
            "after": x["verdict"],
            "worse": x in counted and (x["verdict"] == "fail" or earlier.get(x["rule"]) == "pass"),
        }
        for x in report["results"]
        if x["verdict"] != earlier.get(x["rule"])
    ]
    return {**report, "changes": changes, "passed": not any(x["worse"] for x in changes)}


def write_junit(report: Mapping[str, Any], path: str) -> None:
    target, library = absolute_path(path), report.get("library")
    # A mistyped path must not cost the report of a real run.
    if library and not os.path.isfile(library) and files.has_content(target):
        warning = f"{library} is not a file, so {path} was left as it is."
        warnings.warn(escaping.printable(warning), stacklevel=1)
        return
    # A crash or a hang is the failure of a rule, so there are never any errors.
    suite = ElementTree.Element("testsuite", name=f"xlaplug check {report['plugin']}", errors="0")
    for result in report["results"]:
        name = f"{result['rule']}: {result['statement']}"
        case = ElementTree.SubElement(
            suite, "testcase", classname=result["rule"].split("-")[0], name=name
        )
        message = result["message"]
        if result["verdict"] == "fail" and result["known"] is not None:
            ElementTree.SubElement(case, "skipped", message=f"Known to fail: {message}")
        elif result["verdict"] != "pass":
            tag = "failure" if result["verdict"] == "fail" else "skipped"
            ElementTree.SubElement(case, tag, message=message)
    for count, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f".//{tag}"))))
    try:
        with files.replacing([target.parent]) as replacement, replacement.open(target) as file:
            file.write(escaping.xml_document(suite))
    except OSError as failure:
        raise FailedPreconditionError(
            f"Cannot write {path}: {failure.strerror or failure}.",
            hint=files.write_hint(failure, "choose another place"),
        ) from None


def _read_text(path: str) -> str:
    return text.decode(files.read_bytes(absolute_path(path)))
