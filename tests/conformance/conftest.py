import pytest

from conformance.defective import build_defective


@pytest.fixture(scope="session")
def defective(tmp_path_factory, cpu_library):
    return build_defective(cpu_library, tmp_path_factory.mktemp("defects"))
