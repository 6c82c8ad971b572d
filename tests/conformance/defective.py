"""Builds the CPU plugin with planted defects."""

import json
from pathlib import Path

from support.fake import cxx


def build_defective(cpu_library, folder):
    path = folder / "libdefective.so"
    sources = sorted(Path(__file__).parent.glob("defects*.cc"))
    library = f"-DREAL_LIBRARY={json.dumps(cpu_library)}"
    cxx("-shared", "-fvisibility=hidden", library, *sources, "-ldl", "-o", path)
    return path
