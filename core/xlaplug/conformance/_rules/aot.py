"""`PJRT_Compile`, which compiles ahead of time: for the client's topology, and without loading.

`NOT_FOUND` for a valid program counts as `unsupported`, since that is XLA's answer when a plugin
has no compiler for topologies.
"""

from collections.abc import Sequence
from typing import Any

from xlaplug.conformance._expect import PluginError, Unsupported, expect_equal, expect_error
from xlaplug.conformance._harness import DOUBLE, Harness, X, make_program
from xlaplug.conformance._registry import rule
from xlaplug.errors import NotFoundError


def _compile(h: Harness, code: str = DOUBLE, devices: Sequence[int] = (), **fields: Any) -> int:
    fields = {"client": h.client, **h.compile_fields(code, devices), **fields}
    try:
        return h.own("Executable", h.api("Compile", h.topology, **fields).executable)
    except PluginError as error:
        # This is the status from XLA when the plugin has registered no compiler for topologies.
        if error.code == NotFoundError.code and code == DOUBLE:
            raise Unsupported(f"The plugin has no compiler for topologies. {error}") from None
        raise


def _expect_runs(h: Harness, executable: int) -> None:
    h.expect_doubles(h.deserialize(h.api.serialized("Executable_Serialize", executable)))


@rule(1, "PJRT_Compile gives an executable that knows the number of its results.")
def compiles(h: Harness) -> None:
    _compile(h)
    body = "%0 = stablehlo.add %a, %a : $a\n%1 = stablehlo.negate %a : $a"
    executable = _compile(h, make_program(body, [X], [X, X]))
    expect_equal(h.api("Executable_NumOutputs", executable).num_outputs, 2, "num_outputs")


@rule(2, "An executable from PJRT_Compile is serialized, loaded by a client, and runs.")
def runs(h: Harness) -> None:
    _expect_runs(h, _compile(h))


@rule(3, "PJRT_Compile needs no client, and its executable still runs on one.")
def without_client(h: Harness) -> None:
    _expect_runs(h, _compile(h, client=0))


@rule(4, "PJRT_Compile follows the number of replicas in its options.")
def replicas(h: Harness) -> None:
    executable = _compile(h, devices=h.several_devices()[:2])
    expect_equal(h.api("Executable_NumReplicas", executable).num_replicas, 2, "num_replicas")


@rule(5, "PJRT_Compile refuses a malformed program.")
def malformed(h: Harness) -> None:
    _compile(h)
    with expect_error("A program that is cut short"):
        _compile(h, DOUBLE[:-12])
