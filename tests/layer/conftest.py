import json
from pathlib import Path

import pytest

from support.fake import cxx
from support.processes import document_of, run_cli

SOURCE = Path(__file__).with_name("caller.cc")


@pytest.fixture(scope="session")
def build_caller(tmp_path_factory):
    def build(*flags):
        path = tmp_path_factory.mktemp("caller") / "caller"
        cxx(SOURCE, *flags, "-ldl", "-pthread", "-o", path)
        return path

    return build


@pytest.fixture(scope="session")
def caller(build_caller):
    return build_caller()


@pytest.fixture
def trace(tmp_path):
    """Runs `xlaplug trace`, and returns its summary, with the output and the events added."""

    def run(*command, flags=(), **variables):
        file = tmp_path / "my trace.json"
        result = run_cli("trace", "--json", "--output", file, *flags, "--", *command, **variables)
        summary = document_of(result)
        assert summary["exit_status"] == result.returncode
        events = json.loads(file.read_text())["traceEvents"]
        calls = {row["name"]: row for row in summary["functions"]}
        return {**summary, "output": result.stderr, "events": events, "by_name": calls}

    return run
