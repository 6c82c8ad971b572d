"""A program on the real CPU plugin that finishes only when the test opens the gate."""

import ctypes
from pathlib import Path

import numpy as np

from support.fake import cxx
from support.programs import custom_call
from xlaplug import host

# With this much arithmetic, the plugin does not run the program on the caller's thread.
WIDTH = 2048
_GATED = custom_call("test_gate", WIDTH).replace(
    "return %0", f"%1 = stablehlo.add %0, %0 : tensor<{WIDTH}xf32>\n  return %1"
)


def build_handlers(folder):
    (headers,) = host.find_installed("jaxlib/include")
    source = Path(__file__).with_name("handlers.cc")
    cxx("-shared", "-isystem", headers, source, "-o", folder / "handlers.so")
    return str(folder / "handlers.so")


class Gate:
    def __init__(self, client, handlers):
        self._library = ctypes.CDLL(handlers)
        client.register_ffi_handler("test_gate", self._library.Gate)
        self.program = client.compile(_GATED)
        self._library.SetGate(False, False)

    def pending(self):
        """Return a buffer that will hold twos after the gate opens."""
        return self.program(np.ones(WIDTH, np.float32))[0]

    def open(self, fail=False):
        self._library.SetGate(True, fail)
