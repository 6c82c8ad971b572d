from textwrap import dedent

import pytest

from support.python_backends import Computing


@pytest.fixture
def programs(monkeypatch):
    """The programs that `Computing` backends get during the test."""
    monkeypatch.setattr(Computing, "programs", [])
    return Computing.programs


@pytest.fixture
def install(site):
    """Installs the plugin acme, whose backend is the class `Backend` in the given source."""

    def install(source, plugin="pass"):
        header = "import os, sys, threading, time, numpy as np, xlaplug, xlaplug.sdk as sdk\n"
        footer = f"\nclass Plugin(sdk.PythonPlugin):\n    backend = Backend\n    {plugin}\n"
        site.plugin_package("acme", header + dedent(source) + footer)

    return install
