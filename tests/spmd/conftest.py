import pytest

import xlaplug
from xlaplug.spmd import Mesh


@pytest.fixture(scope="session")
def eight():
    return xlaplug.create_client("cpu", {"cpu_device_count": 8})


@pytest.fixture(scope="session")
def mesh(eight):
    return Mesh(eight, data=2, model=4)
