"""Reads known failures and earlier reports, and writes JUnit XML."""

import os
import warnings
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from xlaplug._base import escaping, files, text
from xlaplug._discovery.hooks import absolute_path
from xlaplug.conformance import _known
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError

_MAX_BYTES = 256 << 20


def read_known(path: str) -> dict[str, str]:
    """Read known failures. A line has a rule, a group or an operation, and perhaps a reason."""
    known: dict[str, str] = {}
    for line in _read_text(path).splitlines():
        try:
            keys, reason = _known.read_line(line)
        except InvalidArgumentError as error:
            raise error._with_context(f"In {path}: ") from None
        known |= dict.fromkeys(keys, reason.strip() or f"listed in {path}")
    return known


def read_verdicts(path: str, *, of_operators: bool = False) -> dict[str, str]:
    """Raises InvalidArgumentError unless the file is a report of the same kind."""
    saved, flag = _read_text(path), " --operators" * of_operators
    try:
        report = text.parse_json(saved)
        verdicts = {_key(x): _verdict(x) for x in _results(report)}
    except (ValueError, KeyError, TypeError):
        problem = "is not a report"
    else:
        if "culprits" in report:
            problem = "is a report of `xlaplug diff`"
        elif ("operators" in report) != of_operators:
            kinds = ("rules", "operators") if of_operators else ("operators", "rules")
            problem = "is a report of the {}, and this run checks the {}".format(*kinds)
        else:
            return verdicts
    raise InvalidArgumentError(
        f"{path} {problem}.",
        hint="Name another file, or replace it with: "
        f"xlaplug check PLUGIN{flag} --json > {escaping.quote(absolute_path(path))}",
    )


def add_conclusion(report: dict[str, Any], earlier: Mapping[str, str] | None) -> dict[str, Any]:
    """Add `passed` and `changes`. With earlier verdicts, only a regression fails the run."""
    results = _results(report)
    if earlier is None:
        passed = all(x["verdict"] != "fail" or x["known"] is not None for x in results)
        return {**report, "changes": None, "passed": passed}
    if earlier.keys().isdisjoint(map(_key, results)):
        warnings.warn("The report of --compare has nothing that this run checked.", stacklevel=1)
    changes = [
        {
            **_subject(x),
            "before": before,
            "after": x["verdict"],
            "worse": x["known"] is None and (x["verdict"] == "fail" or before == "pass"),
        }
        for x in results
        if x["verdict"] != (before := earlier.get(_key(x)))
    ]
    return {**report, "changes": changes, "passed": not any(x["worse"] for x in changes)}


def write_junit(report: Mapping[str, Any], path: str) -> None:
    target, library = absolute_path(path), report.get("library")
    # A mistyped path must not cost the report of a real run.
    if library and not os.path.isfile(library) and files.has_content(target):
        warning = f"{library} is not a file, so {path} was left as it is."
        warnings.warn(escaping.printable(warning), stacklevel=1)
        return
    command = f"xlaplug check {report['plugin']}" + " --operators" * ("operators" in report)
    # A crash or a hang is the failure of a rule or an operation, so there are never any errors.
    suite = ElementTree.Element("testsuite", name=command, errors="0")
    for result in _results(report):
        if "rule" in result:
            group, name = result["rule"].split("-")[0], f"{result['rule']}: {result['statement']}"
        else:
            group, name = result["operation"], _key(result)
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=name)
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


def _results(report: Mapping[str, Any]) -> list[dict[str, Any]]:
    return list(report["operators" if "operators" in report else "results"])


def _verdict(result: Mapping[str, Any]) -> str:
    """A mistyped "pass" would otherwise hide a regression."""
    if (verdict := result["verdict"]) not in ("pass", "fail", "unsupported"):
        raise ValueError(verdict)
    return str(verdict)


def _subject(result: Mapping[str, Any]) -> dict[str, str]:
    """Return the fields that say what a verdict is about."""
    fields = ("rule",) if "rule" in result else ("operation", "dtype")
    return {field: str(result[field]) for field in fields}


def _key(result: Mapping[str, Any]) -> str:
    return "/".join(_subject(result).values())


def _read_text(path: str) -> str:
    return text.decode(files.read_bytes(absolute_path(path), limit=_MAX_BYTES))
