import os
import pty
import subprocess
import sys
from importlib.metadata import version

import pytest

from support.command_line import call_cli, call_cli_without_child
from support.processes import document_of, run_cli


def on_a_terminal(*arguments, **variables):
    controller, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    command = [sys.executable, "-m", "xlaplug_cli", *arguments]
    subprocess.run(command, stdout=terminal, env=env, check=True, timeout=60)
    os.close(terminal)
    with open(controller, "rb", buffering=0) as screen:
        return screen.read(1 << 16).decode()


def test_version():
    assert run_cli("--version").stdout == f"xlaplug {version('xlaplug')}\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ["bogus"],
        ["run"],
        ["info", "cpu", "-o", "no_equals_sign"],
        ["info", "cpu", "-o", "x:matrix=1"],
        ["doctor", "--timeout", "0"],
        ["doctor", "--json", "--markdown"],
        ["compile", "a.mlir", "--donate", "x"],
        ["launch"],
        ["launch", "-n", "0", "true"],
        ["trace"],
        ["new", "acme", "--native", "--library", "a.so"],
    ],
)
def test_wrong_usage(arguments):
    result = call_cli(*arguments)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    assert "Usage: xlaplug" in result.stderr


def test_wrong_usage_end_to_end():
    result = run_cli("info", "cpu", "-o", "no_equals_sign")
    assert (result.returncode, result.stdout) == (2, "")
    assert "no_equals_sign" in result.stderr
    assert "Traceback" not in result.stderr


def test_list(cpu_library):
    document = document_of(run_cli("list", "--json"))
    plugins = {plugin["name"]: plugin for plugin in document["plugins"]}
    assert (document["default"], plugins["cpu"]["library"]) == ("cpu", cpu_library)
    assert (plugins["tpu"]["chips"], plugins["tpu"]["reason"]) == (0, "no chips")
    text = call_cli("list").stdout
    assert cpu_library in text
    assert "cpu is the default: the highest priority" in text
    assert "If you expected a GPU or TPU, run `xlaplug doctor`." in text


@pytest.mark.parametrize("command", ["list", pytest.param("doctor", marks=pytest.mark.slow)])
def test_what_a_plugin_prints_on_import_stays_out_of_the_json(site, command):
    site.plugin_package("loud", "import os\nprint('python')\nos.write(1, b'native')")
    assert "loud" in [p["name"] for p in document_of(run_cli(command, "--json"))["plugins"]]


def test_a_path_is_text_and_not_markup():
    path = "/a/[bold]/:smile:/[/]/é.so"
    assert path in call_cli("list", PJRT_LIBRARY_PATH=path).stdout
    ascii_only = run_cli("list", PJRT_LIBRARY_PATH=path, PYTHONIOENCODING="ascii")
    assert r"\xe9.so" in ascii_only.stdout


def test_the_doctors_stages_stack_in_a_narrow_terminal():
    lines = call_cli("doctor", COLUMNS=32).stdout.splitlines()
    assert max(map(len, lines)) <= 32
    assert "initialized ok" in map(str.strip, lines)


def test_a_full_disk():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "xlaplug_cli", "list"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, timeout=60)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "No space left" in result.stderr


@pytest.mark.parametrize("command", ["list", "info"])
def test_a_narrow_terminal_loses_nothing(command):
    wide, narrow = (
        call_cli_without_child(command).stdout,
        call_cli_without_child(command, COLUMNS=40).stdout,
    )
    assert max(map(len, narrow.splitlines())) <= 40
    assert sorted("".join(narrow.split())) == sorted("".join(wide.split()))


def test_colour_is_used_only_on_a_terminal_without_no_color():
    assert "\x1b[" in on_a_terminal("list")
    assert "\x1b[" not in on_a_terminal("list", NO_COLOR="1")
    assert "\x1b[" not in run_cli("list").stdout


@pytest.mark.parametrize("arguments", [["list"], ["list", "--json"]])
def test_a_closed_pipe_is_quiet(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "xlaplug_cli", *arguments]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert result.stderr == b""


def test_info_on_the_real_plugin():
    result = run_cli("info", "CPU", "-o", "cpu_device_count= 2", "--json")
    info = document_of(result)
    assert (result.stderr, info["api_version"], len(info["devices"])) == ("", "0.81", 2)
    assert info["attributes"]["stablehlo_minimum_version"] == [0, 9, 0]
    assert "Layouts" in [extension["name"] for extension in info["extensions"]]
    assert {"id": 0, "kind": "device", "default": True} in info["devices"][0]["memories"]
    (option,) = info["options"]
    assert (option["value"], option["source"], option["minimum"]) == (2, "-o", 1)
    assert "3 from CPU_NUM_DEVICES" in call_cli("info", CPU_NUM_DEVICES=3).stdout


def test_native_output_is_shown_when_verbose():
    result = run_cli("info", "cpu", "-o", "cpu_device_count=2", "--json", "--verbose")
    assert "cpu_device_count set via create_options: 2" in result.stderr
    assert document_of(result)["name"] == "cpu"


def test_options_of_a_plugin_without_a_schema(fake):
    assignments = ["n=4", "f=.5", "b=TRUE", "l=0, 1", "s=a=b", "t:str=4", "g:float=1", "gone="]
    arguments = [part for assignment in assignments for part in ("-o", assignment)]
    info = document_of(call_cli_without_child("info", fake, "--json", *arguments))
    assert repr([option["value"] for option in info["options"]]) == (
        "[4, 0.5, True, [0, 1], 'a=b', '4', 1.0]"
    )
    assert (len(info["extensions"]), info["devices"][0]["memories"]) == (1, [])


def test_an_unknown_option_needs_its_type():
    refused = call_cli_without_child("info", "cpu", "-o", "cpu_devices=2")
    assert (refused.returncode, "Did you mean 'cpu_device_count'" in refused.stderr) == (1, True)
    assert call_cli_without_child("info", "cpu", "-o", "newer:int=2").returncode == 0


def test_info_shows_the_options_of_a_plugin_without_its_library(monkeypatch):
    monkeypatch.setattr("xlaplug_plugins.cuda.CudaPlugin.library_candidates", lambda self: {})
    result = call_cli_without_child("info", "cuda", "-o", "memory_fraction=0.5", "--json")
    info = document_of(result)
    values = {option["name"]: option["value"] for option in info["options"]}
    assert (result.returncode, values["memory_fraction"]) == (1, 0.5)
    assert "pip install" in info["error"]["hint"]
    refused = call_cli_without_child("info", "cuda", "-o", "memory_fraction=half")
    assert "pip install" in refused.stderr


def test_info_keeps_what_it_learned_before_a_crash(fake):
    result = call_cli("info", fake, "--json", FAKE_PJRT_FAULT="PJRT_Client_Create:abort")
    info = document_of(result)
    assert (result.returncode, info["api_version"][:2]) == (1, "0.")
    assert "SIGABRT" in info["error"]["message"]
