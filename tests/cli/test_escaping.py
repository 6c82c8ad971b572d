"""A path, a name or a message stays text in a terminal, in a shell and in XML."""

import ast
import logging
import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import xlaplug
from support.processes import document_of, run_cli
from support.programs import DOUBLE
from xlaplug._base import escaping
from xlaplug._doctor.redaction import redacted
from xlaplug._runtime import compiler
from xlaplug.checks import Finding, shell
from xlaplug.conformance._reports import write_junit

CONTROLS = "\x1b[31m\r\a\x9b\u202e\udcff"
SHOWN = r"\x1b[31m\r\x07\x9b\u202e\xff"
MARKUP = "a b $(echo x) `echo y` 'c' \"d\" \\n [bold] :smile: <&>"
SHELLS = [name for name in ("sh", "bash", "zsh") if shutil.which(name)]

any_text = st.text(
    st.sampled_from(CONTROLS + MARKUP + "\n\t-%!~*#é\uffff")
    | st.characters(exclude_characters="\0", exclude_categories=["Cs"])
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def split(command, shell="sh"):
    """Return the words that a real shell makes of the command."""
    output = subprocess.check_output([shell, "-c", rf"printf '%s\0' {command}"])
    return os.fsdecode(output).split("\0")[:-1]


def on_a_terminal(*arguments, **variables):
    """Return all output, without our own control sequences. It must have no others."""
    ours, theirs = pty.openpty()
    env = {**os.environ, "NO_COLOR": "1", "COLUMNS": "2000", "XLAPLUG_DEBUG": "1", **variables}
    command = [sys.executable, "-m", "xlaplug_cli", *arguments]
    shown = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                shown += data
    text = shown.decode().replace("\r\n", "\n").replace("\r\x1b[K", "")
    assert text.replace("\n", "").isprintable(), text
    assert "Traceback" not in text
    return text


@pytest.fixture
def odd_library(fake, tmp_path):
    return str(shutil.copy(fake, tmp_path / f"{CONTROLS}{MARKUP}.so"))


@pytest.mark.parametrize("name", SHELLS)
@given(st.lists(any_text, min_size=1, max_size=8))
@example(["", "\n", "a\n\n", "\nb", "\x1b1", "\t\\c\\0101", "-\x1b%s"])
def test_a_shell_reads_back_the_words_that_were_shown(name, words):
    assert split(escaping.printable(shell.join(*words)), name) == words


def test_ordinary_text_is_unchanged():
    text = f"{MARKUP}\n\tcafé 加速 می\u200cشود"
    assert shell.printable(text) == text
    assert shell.printable(CONTROLS) == SHOWN
    assert shell.join("pip", "install", "a==1", "b c") == "pip install a==1 'b c'"


@given(any_text)
@example("\0\ud800\ufffe]]>")
def test_junit_is_well_formed(text):
    result = {"rule": "a-1", "statement": text, "verdict": "fail", "message": text, "known": None}
    write_junit({"plugin": text, "results": [result]}, "j.xml")
    suite = ElementTree.parse("j.xml").getroot()
    assert [suite.get(x) for x in ("tests", "failures", "errors", "skipped")] == list("1100")
    assert suite.find(".//failure").get("message").split() == _as_shown(text).split()


def _as_shown(text):
    # XML has its own escape for a carriage return.
    return "\r".join(map(escaping.printable, text.split("\r")))


@pytest.mark.parametrize(
    "arguments",
    [
        ["list"],
        ["info"],
        ["doctor", "library"],
        ["doctor", "library", "--markdown"],
        ["check", "--rule", "table-1", "--junit", "j.xml"],
        ["trace", "--", sys.executable, "-c", "import xlaplug; xlaplug.create_client()"],
    ],
    ids=lambda arguments: " ".join(arguments[:3:2]),
)
def test_a_librarys_path(odd_library, arguments):
    assert SHOWN + MARKUP in on_a_terminal(*arguments, PJRT_LIBRARY_PATH=odd_library)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", CONTROLS],
        ["run", "p.mlir", f"--{CONTROLS}"],
        ["list", CONTROLS],
        ["trace", "--output", CONTROLS, "true"],
        ["doctor", "--python", CONTROLS],
    ],
    ids=["error", "unknown flag", "extra argument", "trace's output", "doctor's Python"],
)
def test_an_argument(arguments):
    assert r"\x07\x9b\u202e" in on_a_terminal(*arguments)


@pytest.mark.parametrize("command", ["list", "info", "doctor", "check"])
def test_what_a_plugins_class_says(site, fake, command):
    site.plugin_package(
        "acme",
        f"""
import warnings, xlaplug
warnings.warn("warned " + {CONTROLS!a})
class Plugin(xlaplug.DevicePlugin):
    def library_path(self):
        raise xlaplug.errors.NotFoundError("raised " + {CONTROLS + MARKUP!a})
""",
    )
    shown = on_a_terminal(command, *["acme"] * (command != "list"))
    assert f"raised {SHOWN}{MARKUP}" in shown
    assert command == "doctor" or f"warning: warned {SHOWN}" in shown


def test_json_has_the_true_value(odd_library):
    assert document_of(run_cli("info", odd_library, "--json"))["library"] == odd_library
    assert CONTROLS in document_of(run_cli("run", CONTROLS, "--json"))["error"]["summary"]
    command = [sys.executable, "-c", f"import xlaplug; xlaplug.create_client({odd_library!a})"]
    summary = document_of(run_cli("trace", "--json", "--", *command))
    assert summary["plugins"][0]["library"] == odd_library
    assert r"\udc" not in Path(summary["file"]).read_text()


def test_warnings_and_the_log_in_python(site, caplog):
    site.plugin_package("acme", f"raise ImportError({CONTROLS!a})")
    site.file(f"{CONTROLS}-1.dist-info/entry_points.txt", "[jax_plugins]\nno equals sign")
    caplog.set_level(logging.DEBUG, "xlaplug")
    with pytest.warns(UserWarning) as caught:
        xlaplug.get_plugin()
    assert {str(x.message).split()[0] for x in caught if SHOWN in str(x.message)} == {
        "Skipped",
        "Using",
    }
    logging.getLogger("xlaplug").debug("A plugin logs %s.", CONTROLS)
    assert caplog.messages[-1] == f"A plugin logs {SHOWN}."


def test_the_warning_of_the_compile_cache(cpu):
    Path(CONTROLS).write_text("not a folder")
    with pytest.warns(UserWarning, match=re.escape(SHOWN)) as caught:
        cpu.compile(DOUBLE, cache=f"{CONTROLS}/cache")
    assert all(str(x.message).isprintable() for x in caught)


def test_a_warning_that_quotes_the_parser(cpu, monkeypatch):
    prepare = compiler.prepare
    monkeypatch.setattr(compiler, "prepare", lambda x: prepare(x)._replace(warning=CONTROLS))
    with pytest.warns(UserWarning, match=re.escape(SHOWN)):
        cpu.compile(DOUBLE)


def test_warnings_about_arrays():
    inputs = [f"{CONTROLS}_10.npy", f"{CONTROLS}_2.npy"]
    for name in inputs:
        np.save(name, np.ones(8, np.float32))
        Path(name).write_bytes(Path(name).read_bytes() + b"more")
    Path("p.mlir").write_text(DOUBLE)
    shown = on_a_terminal("run", "p.mlir", *inputs)
    assert f"{SHOWN}_2.npy has 4 more bytes" in shown
    assert f"{SHOWN}_10.npy is passed before" in shown


def test_the_layers_own_message(fake):
    script = f"import xlaplug; xlaplug.create_client({str(fake)!r})"
    command = ["env", f"_XLAPLUG_TRACE_FOLDER=/{CONTROLS}", sys.executable, "-c", script]
    assert r"is not traced: /\x1b[31m\x0d\x07" in on_a_terminal("trace", "--", *command)


@pytest.mark.parametrize("command", [["trace"], ["launch", "-n", "1"]], ids=lambda x: x[0])
def test_a_commands_own_output_is_left_alone(command):
    assert "\x1b[1mbold" in run_cli(*command, "--", "printf", r"\033[1mbold").stdout


def test_the_hint_to_run_the_doctor(odd_library, monkeypatch):
    monkeypatch.setenv("FAKE_PJRT_FAULT", "PJRT_Client_Create:13")
    monkeypatch.setenv("PJRT_NAMES_AND_LIBRARY_PATHS", f"-a b:{shutil.copy(odd_library, 'x.so')}")
    for plugin, words in ((odd_library, [odd_library]), ("-a b", ["--", "-a b"])):
        with pytest.raises(xlaplug.Error) as raised:
            xlaplug.create_client(plugin)
        command = re.search("Run `(.*)` to try", raised.value.hint)[1]
        assert split(command) == ["xlaplug", "doctor", *words]


def test_other_hints():
    name = f"-{CONTROLS}'$(a)"
    Path(name).mkdir()
    Path(name, "pyproject.toml").write_text("text")
    shown = on_a_terminal("info", "--", f"{name}/")
    assert split(re.search("Run `(.*)`, then", shown)[1]) == ["pip", "install", f"./{name}/"]
    shown = on_a_terminal("trace", "--", f"{name}.py")
    assert split(re.search("first: (.*)", shown)[1]) == ["python", f"./{name}.py"]
    shown = on_a_terminal("check", "cpu", f"--compare={name}/pyproject.toml")
    assert split(re.search("--json > (.*)", shown)[1]) == [f"{Path.cwd()}/{name}/pyproject.toml"]


def test_a_dry_run(odd_library):
    words = ["python", CONTROLS, MARKUP, "two\nlines", ""]
    arguments = ["launch", "-n", "1", "--dry-run", "--plugin", odd_library, "--", *words]
    assert f"PJRT_DEVICE={odd_library}" in split(
        re.search("\nall (.*)", on_a_terminal(*arguments))[1]
    )
    narrow = on_a_terminal(*arguments, COLUMNS="40")
    assert split(re.search("would run here: (.*)", narrow)[1]) == words


def test_a_fix_of_the_doctor():
    flag = f"--xla_dump_to='{CONTROLS} $(a)'"
    shown = on_a_terminal("doctor", "cpu", XLA_FLAGS=f"--xla_dump_to=a {flag}")
    assert split(re.search(" (export XLA_FLAGS.*)", shown)[1]) == ["export", f"XLA_FLAGS={flag}"]


def test_a_secret_is_hidden_however_it_is_quoted(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", secret := "hunter2\\'\nx")
    assert redacted(Finding("a", "info", "", command=shell.export("A", secret))).command == ""


def test_the_source_that_new_writes(odd_library):
    on_a_terminal("new", "acme", "--library", odd_library)
    source = Path("acme/src/acme/__init__.py").read_text()
    values = [x.value for x in ast.walk(ast.parse(source)) if isinstance(x, ast.Constant)]
    assert (odd_library in values, source.replace("\n", "").isprintable()) == (True, True)
