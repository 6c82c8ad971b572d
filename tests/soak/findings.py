"""Fails on AddressSanitizer's reports and on skips: python tests/soak/findings.py FOLDER JUNIT_FILE

Python and XLA leak by design at exit, and a suppression would hide every leak that has them on its
stack. So a leak counts only if the code that allocated is xlaplug's or a stand-in's.
"""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree

# A Python plugin's copy of the bridge has the plugin's name, in a folder of its own.
LIBRARIES = r"_native\.|libxlaplug_|libpjrt_(fake|jaxlib)|xlaplug-libraries/|simulated-driver/"
OURS = re.compile(rf"of .*\n(#.*/(libasan|libstdc\+\+)[^/\n]*\n)*#.*/({LIBRARIES}).*\n")
# These leaks are deliberate. key_value_store.cc gives its reason, and caller.cc tests the layer.
DELIBERATE = re.compile(r"SetStoreCallbacks|Misbehave")
# Python or XLA holds these, so they are lost with an owner that is not ours.
HELD_BY_OTHERS = re.compile(r"Indirect .*\n(#.*\n)*?#.*(ToStore|xlaplug::Relay|simulated-driver/)")
LEAK = re.compile(r"^(?:Direct|Indirect) leak of .*\n(?:#.*\n)+", re.MULTILINE)
FAULT = re.compile(r"ERROR: (?!LeakSanitizer: detected)|FATAL|fatal error|CHECK failed")


def findings(report):
    if FAULT.search(report):
        return [report]
    ours = filter(OURS.search, LEAK.findall(report))
    return [x for x in ours if not (DELIBERATE.search(x) or HELD_BY_OTHERS.match(x))]


def skips(junit):
    cases = ElementTree.fromstring(junit).iterfind(".//testcase[skipped]")
    return [f"{case.get('name')} was skipped, so it covers nothing." for case in cases]


if __name__ == "__main__":
    folder, junit = map(Path, sys.argv[1:])
    reports = (path.read_text(errors="replace") for path in folder.iterdir())
    found = [x for report in reports for x in findings(report)]
    sys.exit("\n".join(found or skips(junit.read_bytes())) or None)
