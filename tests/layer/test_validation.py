import os
import subprocess
import sys

import pytest

from support.programs import DOUBLE
from xlaplug import layer

VALIDATE = ["--validate"]


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("none", []),
        ("nothing", []),
        ("long", []),
        ("threads", []),
        ("use", ["V1: PJRT_Buffer_ElementType"]),
        ("argument", ["V1: PJRT_LoadedExecutable_Execute"]),
        ("twice", ["V2: PJRT_Buffer_Destroy"] * 2),
        ("client", ["V2: PJRT_Client_Destroy"]),
        ("leak", ["V3: PJRT_Client_Create", "V3: PJRT_Client_BufferFromHostBuffer"]),
        ("short", ["V4: PJRT_Client_PlatformName"]),
        ("unset", ["V4: PJRT_Client_PlatformName"]),
        ("null", ["V5: PJRT_Buffer_ElementType"]),
    ],
)
def test_each_rule_without_python(caller, cpu_library, scenario, expected):
    env = {**os.environ, "XLAPLUG_LAYER_PLUGIN": cpu_library, "XLAPLUG_LAYER_VALIDATE": "1"}
    command = [caller, layer.library_path(), scenario]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    reported = [
        " ".join(x.split()[1:3]) for x in result.stderr.splitlines() if x.startswith("xlaplug:")
    ]
    assert reported == expected
    assert result.returncode == 0 or scenario == "null"


def test_an_error_fails_the_run_and_a_leak_does_not(trace, caller, fake):
    run = trace(caller, fake, "twice", flags=VALIDATE)
    (found,) = run["violations"]
    assert (run["exit_status"], found["rule"], found["severity"], found["count"]) == (
        1,
        "V2",
        "error",
        10,
    )
    assert "V2" in [x["name"] for x in run["events"]]
    run = trace(caller, fake, "leak", flags=VALIDATE)
    assert {(x["rule"], x["severity"], x["count"]) for x in run["violations"]} == {
        ("V3", "warning", 1)
    }
    assert run["exit_status"] == 0


def test_xlaplug_itself_breaks_no_rule(trace):
    script = f"""
import asyncio, numpy as np, xlaplug
client = xlaplug.create_client()
exe = client.load(client.compile({DOUBLE!r}, donate=0).serialize())
x = client.put(xlaplug.empty(8), copy=False)
for _ in range(100):
    (y,) = exe(x)
    try:
        exe(x)
    except xlaplug.errors.FailedPreconditionError:
        x = client.from_dlpack(np.from_dlpack(client.put(y, client.devices[1])))
client.compile({DOUBLE!r}, replicas=2).run_per_device([np.asarray(x)] * 2)
"""
    run = trace(sys.executable, "-c", script, flags=VALIDATE)
    assert (run["exit_status"], run["violations"]) == (0, []), run["output"]
    # A call with a buffer that was donated is refused before it reaches the plugin.
    executions = run["by_name"]["PJRT_LoadedExecutable_Execute"]
    assert (executions["calls"], executions["errors"]) == (101, 0)
