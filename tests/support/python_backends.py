"""Python backends for the tests of `xlaplug.sdk`."""

import itertools
from functools import cache

import numpy as np

import xlaplug
from xlaplug import sdk

_numbers = itertools.count()


def plugin_of(backend, **attributes):
    """Each has a name of its own, and so its own copy of the library."""
    body = {"backend": backend, "__module__": __name__, **attributes}
    return type(f"Test{next(_numbers)}Plugin", (sdk.PythonPlugin,), body)()


def client_of(backend, options=None, **attributes):
    return xlaplug.create_client(plugin_of(backend, **attributes), options)


def running(function, base=sdk.Backend, **attributes):
    """Return a client that compiles every program to this function."""
    body = {"compile": lambda self, program: function, **attributes}
    return client_of(type("Running", (base,), body))


@cache
def _reference():
    return xlaplug.create_client("cpu", {"cpu_device_count": 1})


class Computing(sdk.Backend):
    """Runs programs on the CPU plugin, and keeps them in `programs`."""

    programs = []  # noqa: RUF012

    def compile(self, program):
        self.programs.append(program)
        executable = _reference().compile(program.text)
        return lambda *arrays: [np.asarray(x) for x in executable(*arrays)]


class Boxed:
    """An array that NumPy cannot read, as a device's is."""

    def __init__(self, value, device):
        self.value, self.device = value, device


class Boxing(sdk.Backend):
    device_count = 2

    def to_device(self, array, device):
        return Boxed(array, device)

    def to_host(self, array):
        return array.value


class Elementwise(sdk.Backend):
    """Takes every program for a doubling, which each device can do to its own shard."""

    device_count = 4

    def compile(self, program):
        return lambda x: x + x

    def compile_multi_device(self, program):
        return lambda shards: [[x + x for x in shards]]
