"""Files as people save and name them. tests/running has a program in each encoding."""

import json
import os
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import xlaplug
from support.programs import DOUBLE
from xlaplug import errors
from xlaplug._base import files
from xlaplug._commands.run import run_files
from xlaplug._discovery.bare import plugin_at
from xlaplug._programs.request import prepare, read_request

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
TYPED = "mes données"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """As macOS stores its name."""
    monkeypatch.chdir(tmp_path)
    Path(stored := unicodedata.normalize("NFD", TYPED)).mkdir()
    return tmp_path / stored


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_run(folder, encoding):
    (folder / "é.mlir").write_text(f"\n// café €\n{DOUBLE}", encoding, newline="\r")
    np.save(folder / "x.npy", np.arange(8, dtype=np.float32))
    report = {}
    run_files(report.update, "cpu", [], f"{TYPED}/é.mlir", [f"{TYPED}/x.npy"], None, as_json=True)
    assert report["outputs"][0]["values"] == list(range(0, 16, 2))


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", UNICODE)
def test_a_plugin_file(folder, encoding, newline):
    (folder / "lib.so").touch()
    config = {"library_path": f"../{TYPED}/lib.so", "create_options": {"label": "é€"}}
    saved = json.dumps(config, indent=2, ensure_ascii=False)
    (folder / "a.JSON").write_text(saved, encoding, newline=newline)
    plugin = plugin_at(Path(TYPED, "a.JSON").absolute())
    assert plugin.library_path() == str(folder / "lib.so")
    assert plugin.client_create_options() == {"label": "é€"}


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ('{"library_path": "é.so"}'.encode("cp1252"), "Save it as UTF-8"),
        (rb'{"library_path": "~\u0000"}', "library_path in .* is not a valid path"),
        (rb'{"library_path": "\ud800"}', "is not a valid path"),
    ],
)
def test_a_plugin_file_that_cannot_be_right(saved, message):
    Path("a.json").write_bytes(saved)
    with pytest.raises(errors.InvalidArgumentError, match=message):
        plugin_at(Path("a.json"))


def test_editing_a_program_keeps_bytes_that_are_not_utf8(cpu):
    others = "".join(DOUBLE.replace("@main", f'private @"{name}"') for name in "éè")
    code = (DOUBLE + others).encode("cp1252")
    assert rb'@"\E9"' in prepare(read_request(code, donate=0)).code
    assert cpu.compile(code, donate=0).donated == (0,)


def test_what_never_ends(cpu, monkeypatch):
    with pytest.raises(xlaplug.Error, match="/dev/zero: it is a device"):
        cpu.compile(Path("/dev/zero"))
    monkeypatch.setattr(files, "MAX_PIPED_BYTES", 10)
    source, sink = os.pipe()
    with open(source), open(sink, "wb", buffering=0) as pipe:
        pipe.write(DOUBLE.encode())
        with pytest.raises(xlaplug.Error, match=r"more than 10 bytes\. Save it as a file"):
            cpu.compile(Path(f"/dev/fd/{source}"))


def test_quotes_that_an_env_file_hands_on(monkeypatch, cpu_library, tmp_path):
    monkeypatch.setenv("PJRT_NAMES_AND_LIBRARY_PATHS", f'"a:{cpu_library}","b":"{cpu_library}"')
    monkeypatch.setenv("PJRT_DEVICE", '"B"')
    monkeypatch.setenv("XLAPLUG_CACHE_DIR", f"'{tmp_path}/cache'")
    first, second, *_ = sorted(xlaplug.list_plugins(), key=lambda plugin: plugin.name)
    assert [(x.name, x.default) for x in (first, second)] == [("a", False), ("b", True)]
    assert xlaplug.CompileCache().folder.parent == tmp_path / "cache"
