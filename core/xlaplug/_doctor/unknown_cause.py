"""The fix of a failure whose cause is not known, which is replaced if a cause turns up."""

from collections.abc import Iterable
from dataclasses import replace

from xlaplug.checks._finding import Finding

NOT_KNOWN = "The cause is not known."


def refer_to_causes(findings: Iterable[Finding]) -> list[Finding]:
    """Call this once the findings are linked, since a probe cannot know what will explain it."""
    return [
        replace(x, fix=f"Correct its cause, {x.caused_by}.")
        if x.caused_by and x.fix.startswith(NOT_KNOWN)
        else x
        for x in findings
    ]
