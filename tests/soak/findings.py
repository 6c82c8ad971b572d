"""Fails on AddressSanitizer's reports in a folder: python tests/soak/findings.py FOLDER

Python and XLA leak by design at exit, and a suppression would hide every leak that has them on its
stack. So a leak counts only if the code that allocated is xlaplug's or the fake's.
"""

import re
import sys
from pathlib import Path

OURS = re.compile(
    r"of .*\n(#.*/(libasan|libstdc\+\+)[^/\n]*\n)*#.*/(_native\.|libxlaplug_|libpjrt_fake)[^/\n]*\n"
)
# This leak is deliberate; key_value_store.cc gives the reason.
DELIBERATE = re.compile(r"SetStoreCallbacks")
LEAK = re.compile(r"^(?:Direct|Indirect) leak of .*\n(?:#.*\n)+", re.MULTILINE)
FAULT = re.compile(r"ERROR: (?!LeakSanitizer: detected)|FATAL|fatal error|CHECK failed")


def findings(report):
    if FAULT.search(report):
        return [report]
    return [x for x in LEAK.findall(report) if OURS.search(x) and not DELIBERATE.search(x)]


if __name__ == "__main__":
    reports = (path.read_text(errors="replace") for path in Path(sys.argv[1]).iterdir())
    sys.exit("\n".join(x for report in reports for x in findings(report)) or None)
