import re
import subprocess
from pathlib import Path

import pytest

from support.fake import cxx
from xlaplug import layer

# The cases take milliseconds, but they must first compile the whole SDK.
pytestmark = pytest.mark.slow

CANCELLED, INVALID, UNIMPLEMENTED = 1, 3, 12


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Build with two handles defined, as later headers do. The fake plugin covers the old form."""
    folder = tmp_path_factory.mktemp("cases")
    header = (layer.include_path() / "pjrt_c_api.h").read_text()
    if "vtable" not in header:
        handles = "struct PJRT_Error { void* vtable; };\nstruct PJRT_Memory { void* vtable; };\n"
        header = re.sub(r"(#define PJRT_API_MINOR) \d+\n", rf"\1 114\n{handles}", header)
    (folder / "pjrt_c_api.h").write_text(header)
    source = Path(__file__).with_name("sdk_cases.cc")
    cxx("-iquote", folder, "-pthread", source, "-o", folder / "cases")
    return folder / "cases"


@pytest.mark.parametrize(
    ("case", "output"),
    [
        ("version", "0.81, 984\n"),
        ("ended copy", ""),
        ("waiting copy", f"{CANCELLED}\n"),
        ("deleter", "deleted 1\n"),
        ("own compile", f"{UNIMPLEMENTED}\n"),
        ("old sizes", f"memory 1\n{INVALID}\n"),
        ("layouts", f"{UNIMPLEMENTED}\n"),
        ("size", "16 bytes, no event\n"),
        ("portable", f"run run run {INVALID}\n"),
        ("assigned", f"run {INVALID}\nrun run {INVALID}\n"),
    ],
)
def test_the_sdk_from_c(cases, case, output):
    result = subprocess.run([cases, case], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (0, output), result.stderr
