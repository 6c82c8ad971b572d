import os
import tomllib
from pathlib import Path

import pytest

import xlaplug
from support.command_line import call_cli
from support.fake import cxx
from support.processes import document_of, run_cli, run_python
from support.programs import DOUBLE
from xlaplug import layer
from xlaplug._commands.new.writing import write_package


@pytest.fixture(autouse=True)
def in_a_folder_with_a_space(tmp_path, monkeypatch):
    (tmp_path / "my work").mkdir()
    monkeypatch.chdir(tmp_path / "my work")


# With a library, the command runs the whole conformance suite.
@pytest.mark.parametrize("has_library", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_name_as_people_type_it(cpu_library, has_library):
    arguments = ["--library", cpu_library] if has_library else []
    assert call_cli("new", "Acme-One", *arguments).returncode == 0
    project = tomllib.loads(Path("Acme-One/pyproject.toml").read_text())["project"]
    assert list(project["entry-points"]["xlaplug.plugins"]) == ["acme_one"]
    assert Path("Acme-One/src/acme_one/__init__.py").is_file()


def test_a_failure_to_start_is_not_listed_as_known(defective):
    result = call_cli("new", "dead", "--library", defective, DEFECT="no client")
    assert (result.returncode, "client-1" in result.stderr) == (0, True)
    assert "client-1" not in Path("dead/src/dead/__init__.py").read_text()


def test_a_native_package_names_no_folder_of_this_machine():
    assert "csrc/backend.cc" in document_of(run_cli("new", "zeta", "--native", "--json"))["files"]
    assert str(layer.include_path().parent) not in Path("zeta/CMakeLists.txt").read_text()


@pytest.mark.slow
def test_a_backend_that_computes_in_the_background(tmp_path):
    library = tmp_path / "libpjrt_doubler.so"
    cxx(
        "-shared",
        "-fvisibility=hidden",
        "-pthread",
        Path(__file__).with_name("doubler.cc"),
        "-o",
        library,
    )
    rules = "running-1,running-2,running-5,running-8,threads-3,multidevice-3,compiling-11,events"
    report = document_of(call_cli("check", library, "--json", "--rule", rules))
    assert [x for x in report["results"] if x["verdict"] != "pass"] == []
    # The last lines of this test show that JAX does not need what the SDK leaves out.
    slots = (layer.include_path() / "xlaplug/sdk/slots.h").read_text()
    untried = [x for row in report["readiness"] for x in row["untried"]]
    assert untried
    assert [name for name in untried if f"ABSENT({name})" in slots] == []

    client = xlaplug.create_client(library)
    flags = {"a": "text", "b": True, "c": -3, "d": 0.5, "describe": True}
    with pytest.raises(xlaplug.Error, match=r"2x2 on 3 2 1 0 a=text b=1 c=-3 d=0\.5"):
        client.compile(DOUBLE, replicas=2, partitions=2, devices=client.devices[::-1], flags=flags)
    for options, message in (
        ({"count": "x"}, "is a string. Give an integer"),
        ({"x": 1}, "are: count"),
    ):
        with pytest.raises(xlaplug.errors.InvalidArgumentError, match=message):
            xlaplug.create_client(library, options)
    script = """
        import jax
        double = jax.jit(lambda x: x + x).lower(np.arange(8.0)).compile()
        print(np.asarray(double(np.arange(8.0)))[7], double.output_formats.layout.major_to_minor)
        print(len(jax.profiler.device_memory_profile()) > 0)
    """
    result = run_python(script, JAX_PLATFORMS="library", PJRT_LIBRARY_PATH=library)
    assert result.stdout == "14.0 (0,)\nTrue\n", result.stderr


@pytest.mark.parametrize(
    "name", ["", "2fast", "a b", "../up", "é", "class", "json", "cpu", "a_", "torch-xla"]
)
def test_names_that_cannot_be_a_package(name):
    with pytest.raises(xlaplug.errors.InvalidArgumentError, match=r"not a valid|is reserved"):
        write_package(name, None, print)
    assert os.listdir() == []


def test_nothing_is_overwritten_or_left_incomplete():
    Path("acme").write_text("mine")
    with pytest.raises(xlaplug.Error, match="already exists"):
        write_package("acme", None, print)
    with pytest.raises(xlaplug.Error, match="is not a PJRT plugin"):
        write_package("other", "acme", print)
    assert (os.listdir(), Path("acme").read_text()) == (["acme"], "mine")
