"""Builds Python environments with fake packages and tiny libraries, and runs the doctor there."""

import inspect
import json
import os
import resource
import shlex
import signal
import subprocess
import sys
import venv
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from support import doctor_snapshot
from support.machine import write
from xlaplug import checks
from xlaplug._base.isolation.parent import Outcome
from xlaplug._discovery.request import Request
from xlaplug._doctor import examine as entry
from xlaplug._doctor import examiner

# This module answers as JAX would on a machine without an accelerator.
PLAIN_JAX = """
import types
__version__ = "0.0"
def devices(): return [types.SimpleNamespace(platform="cpu", device_kind="cpu")]
"""


def build_library(path, source="", *, needs=(), versions=None, flags=()):
    """`versions` maps each symbol version to its symbols. The soname ends at the major version."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stem, _, suffix = path.name.partition(".so")
    soname = f"{stem}.so" + ".".join(suffix.split(".")[:2])
    command = [*shlex.split(os.environ.get("CC", "cc")), "-shared", "-fPIC", "-w", "-o", path]
    command += ["-xc", "-", "-xnone", f"-Wl,-soname,{soname},--no-as-needed", *needs, *flags]
    if versions:
        text = "".join(f"{name} {{ global: {symbols}; }};" for name, symbols in versions.items())
        command.append(f"-Wl,--version-script={write(path.with_name('versions.map'), text)}")
    subprocess.run(command, input=source, text=True, check=True)
    if soname != path.name:
        path.with_name(soname).unlink(missing_ok=True)
        path.with_name(soname).symlink_to(path.name)
    return path.with_name(soname)


def forwarding_to(library):
    """Return the C source of a plugin that forwards to another library."""
    return f"""
        #include <dlfcn.h>
        void* GetPjrtApi() {{
          return ((void* (*)())dlsym(dlopen({json.dumps(str(library))}, RTLD_NOW), "GetPjrtApi"))();
        }}
    """


class Report:
    def __init__(self, diagnosis):
        doctor_snapshot.record(diagnosis.as_document())
        self.diagnosis = diagnosis
        self.findings = diagnosis.findings
        assert all(x.fix for x in self.findings if x.severity in ("warning", "error"))

    @property
    def faults(self):
        """The ids of the warnings and errors that are root causes."""
        return [
            x.id for x in self.findings if x.severity in ("warning", "error") and not x.caused_by
        ]

    def __getitem__(self, name):
        found = [finding for finding in self.findings if finding.id == name]
        assert found, self.findings
        return found[0]

    def only(self, name, *words):
        """Assert that this is the only root cause and that its message has the words."""
        assert self.faults == [name], self.findings
        assert all(str(word) in self[name].message for word in words), self[name].message
        return self[name]


def examine(plugin=None, options=(), python=None, timeout=60, end_to_end=False):
    """Run the doctor. Its checks run in this process, unless `end_to_end` is set.

    Set that if a check crashes or hangs. Plugins, drivers and JAX always run in children.
    """
    request = Request(plugin and str(plugin), options, timeout)
    with patch.object(entry, "run_isolated", entry.run_isolated if end_to_end else _run_here):
        return Report(entry.diagnose(request, python=python, on_step=lambda _: None))


def _run_here(task, arguments, **_):
    """Stand in for the examiner's child process, and undo what that does to its process."""
    answers = {}
    # The checks remember files for the life of their process, and tests change those files.
    for module in filter(inspect.ismodule, vars(checks).values()):
        for value in vars(module).values():
            if hasattr(value, "cache_clear"):
                value.cache_clear()
    with ExitStack() as stack:
        for guard in (
            patch.dict(os.environ),
            patch.object(sys, "path", list(sys.path)),
            patch.object(sys, "dont_write_bytecode", sys.dont_write_bytecode),
            patch.object(resource, "setrlimit"),
            patch.object(signal, "setitimer"),
            warnings.catch_warnings(),
        ):
            stack.enter_context(guard)
        examiner.examine(answers.update, **json.loads(json.dumps(arguments)))
    return Outcome(json.loads(json.dumps(answers)), None, False, "", 0)


def paste(command):
    """Run a command in a shell, and copy the resulting variables into this process."""
    show = shlex.join([sys.executable, "-c", "import os, json; print(json.dumps({**os.environ}))"])
    result = subprocess.run(["sh", "-ec", f"{command}\n{show}"], capture_output=True, check=True)
    variables = json.loads(result.stdout)
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


class Environment:
    def __init__(self, root):
        venv.create(root, symlinks=True)
        self.root = root
        self.python = str(root / "bin/python")
        (self.site,) = root.glob("lib/python*/site-packages")
        write(self.site / "pip/__init__.py")

    def package(self, name, version, *requires, files=(), installer="pip", site=None):
        """Write a package's metadata, and create those of its `files` that do not exist."""
        site = site or self.site
        folder = site / f"{name.replace('-', '_')}-{version}.dist-info"
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {x}" for x in requires)]
        write(folder / "METADATA", "\n".join(["Metadata-Version: 2.1", *lines, ""]))
        write(folder / "INSTALLER", installer)
        paths = [site / file for file in files]
        write(folder / "RECORD", "".join(f"{path.relative_to(site)},,\n" for path in paths))
        for path in paths:
            path.exists() or write(path)
        return folder

    def jax(self, version, jaxlib=None, module=PLAIN_JAX, installer="pip"):
        write(self.site / "jax/__init__.py", module)
        self.package(
            "jax",
            version,
            f"jaxlib<={version},>={version}",
            'jaxlib==0.0.1; extra == "minimum-jaxlib"',
            'libtpu==0.0.42.*; extra == "tpu"',
            *(
                f'jax-cuda{major}-plugin[with-cuda]<={version},>={version}; extra == "cuda{major}"'
                for major in (12, 13)
            ),
            installer=installer,
        )
        self.package("jaxlib", jaxlib or version, installer=installer)

    def make_conda(self):
        Path(self.root, "conda-meta").mkdir()

    def examine(self, plugin=None, **arguments):
        return examine(plugin, python=self.python, **arguments)

    def cure(self, finding, plugin=None):
        """Run the finding's command, and assert that the doctor then finds no fault."""
        paste(finding.command)
        report = self.examine(plugin)
        assert report.faults == [], report.findings
