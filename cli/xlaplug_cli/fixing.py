"""The questions and notices of `doctor --fix`. They go to standard error, apart from the report."""

import sys
from collections.abc import Callable

import typer

from xlaplug._doctor.fixes.applying import fix_packages
from xlaplug._doctor.report import Diagnosis
from xlaplug.checks._finding import Finding
from xlaplug_cli.views.doctor import show_proposal


def fix_with_dialogue(examine: Callable[[], Diagnosis], yes: bool) -> Diagnosis:
    can_ask = bool(sys.stdin and sys.stdin.isatty())
    has_stopped = False

    def confirm(finding: Finding, undo: str) -> bool:
        nonlocal has_stopped
        if has_stopped:
            return False
        show_proposal(finding, undo)
        try:
            return yes or (can_ask and typer.confirm("Run this command?", err=True))
        except typer.Abort:
            # The report must still come, since it says how to undo the earlier commands.
            has_stopped = True
            return False

    diagnosis = fix_packages(examine, confirm)
    if diagnosis.fixes and not (yes or can_ask):
        notice = "Nothing was changed, since there is no terminal to ask in. Add --yes to run it."
        print(notice, file=sys.stderr)
    elif not diagnosis.fixes:
        print("Nothing was changed, since no fault has a package command.", file=sys.stderr)
    return diagnosis
