"""Writes the doctor's JSON for each test to a folder, so that two revisions can be compared."""

import json
import re
import sys
from pathlib import Path

import pytest

_documents = []


def record(document):
    _documents.append(document)


def pytest_addoption(parser):
    parser.addoption(
        "--doctor-snapshot",
        type=Path,
        metavar="FOLDER",
        help="Write every report of the doctor to this folder, one file for each test.",
    )


@pytest.fixture(autouse=True)
def doctor_snapshot(request, tmp_path_factory):
    _documents.clear()
    yield
    folder = request.config.getoption("--doctor-snapshot")
    if not (folder and _documents):
        return
    text = json.dumps(_documents, indent=1)
    # These parts differ from run to run, or from checkout to checkout.
    for pattern, placeholder in (
        (re.escape(str(tmp_path_factory.getbasetemp())) + r"/[\w.-]+", "<tmp>"),
        (r"pytest-\d+", "pytest"),
        (re.escape(sys.prefix), "<prefix>"),
        (re.escape(str(request.config.rootpath)), "<checkout>"),
        (r"[\d.]+ GB/s", "<rate>"),
        (r"\b\d{4,}\b", "<number>"),
    ):
        text = re.sub(pattern, placeholder, text)
    folder.mkdir(parents=True, exist_ok=True)
    name = re.sub(r"[^\w.-]+", "_", request.node.nodeid)[:200]
    (folder / f"{name}.json").write_text(text + "\n")
