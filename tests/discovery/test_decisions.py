"""The log says which plugin and which options were chosen, and why."""

import logging

import pytest

import xlaplug
from support.processes import document_of, run_cli, run_python
from xlaplug._discovery.selection import select
from xlaplug_plugins.cpu import CpuPlugin


def test_each_decision_is_logged(caplog, monkeypatch):
    monkeypatch.setenv("XLAPLUG_CPU_DEVICE_COUNT", "2")
    xlaplug.register_plugin("cpu", CpuPlugin())
    with caplog.at_level(logging.DEBUG, "xlaplug"):
        xlaplug.create_client()
    expected = [
        "Found the plugin cpu (register_plugin).",
        "Found the plugin cpu (entry point of xlaplug), which is shadowed by register_plugin.",
        "Skipped the plugin cuda: no chips.",
        "Chose the plugin cpu (register_plugin) because it is the default.",
        "The option cpu_device_count of cpu is 2 (from XLAPLUG_CPU_DEVICE_COUNT).",
    ]
    assert [message for message in caplog.messages if message in expected] == expected


@pytest.mark.parametrize(("value", "lines"), [("1", 1), ("true", 1), ("0", 0), ("", 0)])
def test_the_variable_shows_the_log_once(value, lines):
    script = "import logging, xlaplug; logging.basicConfig(); xlaplug.get_plugin('cpu')"
    result = run_python(script, bare=True, XLAPLUG_DEBUG=value)
    assert (result.stdout, result.stderr.count("Chose the plugin cpu")) == ("", lines)


def test_the_log_leaves_json_alone():
    result = run_cli("list", "--json", XLAPLUG_DEBUG=1)
    assert document_of(result)["default"] == "cpu"
    assert "Found the plugin cpu" in result.stderr


def test_options_that_are_left_out_or_only_for_a_probe_are_logged(caplog):
    with caplog.at_level(logging.DEBUG, "xlaplug"):
        xlaplug.create_client("cpu", {"cpu_device_count": None})
        select("cpu").for_probe({})
    assert "The option cpu_device_count is left out" in caplog.text
    assert "For a probe, the option cpu_device_count of cpu is 4." in caplog.messages
