import json
from pathlib import Path

import pytest

from support.fake import cxx


@pytest.fixture(scope="session")
def defective(tmp_path_factory, cpu_library):
    path = tmp_path_factory.mktemp("defects") / "libdefective.so"
    source = Path(__file__).with_name("defects.cc")
    cxx("-shared", f"-DREAL_LIBRARY={json.dumps(cpu_library)}", source, "-ldl", "-o", path)
    return path
