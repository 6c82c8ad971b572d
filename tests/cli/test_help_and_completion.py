"""Every command's help, and completion in real shells."""

import os
import pty
import re
import select
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import typer

from support.command_line import call_cli
from support.jobs import PATIENCE
from support.processes import run_cli
from xlaplug_cli.app import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_help_names_each_value(name):
    shown = call_cli(name, "--help").stdout
    assert not re.search(r"<[a-z]|\b(TEXT|INTEGER|FLOAT)\b|\{[A-Z]", shown)
    for parameter in COMMANDS[name].params:
        if not getattr(parameter, "is_flag", False):
            assert re.match("[A-Z]", parameter.metavar or ""), parameter.name
            assert re.search(rf"(?m)^  (-\S+ )*{re.escape(parameter.metavar)}(  |$)", shown)


def test_the_list_of_commands_is_not_cut():
    listed = call_cli("--help").stdout.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in listed if not line.endswith("...")] == list(COMMANDS)


def test_the_doctors_own_start_has_the_same_help():
    assert run_cli("doctor", "--help").stdout == call_cli("doctor", "--help").stdout


def completions(line, **variables):
    request = {"COMP_WORDS": f"xlaplug {line}", "COMP_CWORD": line.count(" ") + 1}
    result = call_cli(_XLAPLUG_COMPLETE="complete_bash", **request, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_completes_its_flags_and_plugins(name):
    assert name in completions(name[:2])
    assert "--json" in completions(f"{name} --")
    for parameter in COMMANDS[name].params:
        if parameter.metavar == "PLUGIN":
            flag = f"{parameter.opts[0]} " if parameter.param_type_name == "option" else ""
            assert completions(f"{name} {flag}C") == ["cpu", "cuda"]


def test_completion_runs_nothing(site):
    site.plugin_package("acme", "raise SystemExit(print('imported'))")
    named = {"PJRT_NAMES_AND_LIBRARY_PATHS": "able:/absent.so,a$(b):/absent.so"}
    assert completions("info a", **named) == ["able", "acme"]
    assert completions("--version li") == ["list"]
    assert completions("info -o wrong --timeout 0 j") == ["jaxlib"]


@contextmanager
def terminal(*command):
    """Yield a function that types keys, and returns the next line that our `xlaplug` was given."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(["setsid", "--ctty", *command], **streams) as shell:

        def read_until(pattern):
            seen = b""
            while not (found := re.search(pattern, seen)):
                assert select.select([ours], [], [], PATIENCE)[0], seen
                seen += (more := os.read(ours, 4096))
                if b"\x1b[0c" in more:  # fish waits for the terminal to identify itself.
                    os.write(ours, b"\x1b[?62c")
            return found

        def complete(keys):
            # Ctrl-A goes to the start of the line, so that the shell prints it instead.
            os.write(ours, f"{keys}\t\x01show \r".encode())
            return read_until(rb"(?s)line=\[(.*?)\].*ready>")[1].decode()

        try:
            read_until(b"ready>")
            yield complete
        finally:
            shell.kill()
            os.close(ours), os.close(theirs)


STARTUP = {
    "bash": (".bashrc", "PS1='ready>'"),
    "zsh": (".zshrc", "PS1='ready>'; bindkey -e"),
    "fish": (".config/fish/config.fish", "function fish_prompt; echo 'ready>'; end"),
}


@pytest.mark.parametrize("shell", STARTUP)
def test_tab_in_a_real_shell(shell, tmp_path, monkeypatch):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    startup, text = STARTUP[shell]
    for name, content in {startup: text, "show": '#!/bin/sh\necho "line=[$*]"'}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    (tmp_path / "show").chmod(0o755)
    (tmp_path / "my model.mlir").touch()
    monkeypatch.chdir(tmp_path)
    for name in ("ZDOTDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "INPUTRC", "HISTFILE"):
        monkeypatch.delenv(name, raising=False)
    os.environ.update(HOME=str(tmp_path), TERM="xterm")
    monkeypatch.setenv("PATH", f"{tmp_path}:{Path(sys.executable).parent}", prepend=":")
    # Without this, fish reads every manual page of the machine in the background.
    for folder in (tmp_path / ".local/share", Path(os.environ["XDG_CACHE_HOME"])):
        (folder / "fish/generated_completions").mkdir(parents=True, exist_ok=True)

    # The second command keeps the shell alive as the parent, by which typer recognizes it.
    subprocess.run([shell, "-c", "xlaplug --install-completion && true"], check=True)
    with terminal(shell, "-i") as complete:
        if shell == "zsh":
            complete("xlaplug ")  # With typer's script, the first Tab only loads the function.
        assert complete("xlaplug doc") == "xlaplug doctor"
        assert complete("xlaplug doctor --mark") == "xlaplug doctor --markdown"
        assert complete("xlaplug run --plugin ja") == "xlaplug run --plugin jaxlib"
        assert complete("xlaplug run my") == "xlaplug run my model.mlir"
