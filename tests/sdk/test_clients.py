"""A Python backend's options, devices, statistics and place in a job."""

import gc
import os
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import xlaplug
from support.processes import run_cli
from support.programs import DOUBLE, SUM_OF_TWO_REPLICAS
from support.python_backends import Elementwise, client_of, plugin_of, running
from xlaplug import Option, errors, sdk, spmd

X = np.arange(8, dtype=np.float32)


def test_options_have_the_types_of_the_schema(monkeypatch):
    seen = []
    kinds = {"lanes": int, "share": float, "clock": float, "mode": str, "on": bool, "ids": list}
    schema = tuple(Option(name, kind, env=[f"ACME_{name}"]) for name, kind in kinds.items())
    monkeypatch.setenv("ACME_lanes", "3")
    backend = type("Noting", (sdk.Backend,), {"__init__": lambda _, x, store: seen.append(x)})
    given = {"share": 0.1, "clock": 2, "mode": "été", "on": True, "ids": [4, 5]}
    client_of(backend, given, option_schema=schema)
    assert seen == [{"lanes": 3, **given}]
    assert {name: type(value) for name, value in seen[0].items()} == kinds


def test_what_a_backend_says_of_itself():
    stats = {"bytes_in_use": 5, "bytes_limit": 80 << 30}
    client = running(
        abs,
        platform_name="acme",
        platform_version="1.2",
        device_kind="Acme One",
        device_count=3,
        attributes={"cores": 7},
        memory_stats=lambda self, device: {**stats, "peak_bytes_in_use": device},
    )
    assert (client.platform_name, client.platform_version) == ("acme", "1.2")
    assert [x.kind for x in client.devices] == ["Acme One"] * 3
    assert client.attributes["cores"] == 7
    assert client.devices[2].memory_stats() == {**stats, "peak_bytes_in_use": 2}


def test_a_backend_is_closed_after_its_last_buffer():
    closed = []
    buffer = running(abs, close=lambda self: closed.append(True)).put(X)
    gc.collect()
    assert closed == []
    del buffer
    gc.collect()
    assert closed == [True]


def test_two_plugins_in_one_process_keep_their_own_backends():
    clients = [running(np.negative), running(np.square)]
    assert [np.asarray(x.compile(DOUBLE)(X)[0])[3] for x in clients] == [-3, 9]


def test_a_class_that_is_defined_again_replaces_the_first():
    """In a notebook, the new class has the same name, and so the same library."""
    for factor in (2, 3):

        class Backend(sdk.Backend):
            attributes = {"factor": factor}  # noqa: RUF012

            def compile(self, program):
                return lambda x: x * self.attributes["factor"]

        class Plugin(sdk.PythonPlugin):
            backend = Backend

        client = xlaplug.create_client(Plugin())
        assert np.array_equal(client.compile(DOUBLE)(X)[0], factor * X)
        assert client.attributes["factor"] == factor


def test_a_plugin_works_without_a_cache_folder(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    assert np.array_equal(running(np.negative).compile(DOUBLE)(X)[0], -X)


def test_a_library_that_was_removed_is_made_again():
    plugin = plugin_of(Elementwise)
    Path(plugin.library_path()).unlink()
    assert len(xlaplug.create_client(plugin).devices) == 4


def test_a_program_is_compiled_for_each_device_that_runs_it():
    class Backend(Elementwise):
        def compile(self, program):
            return lambda x: x + program.devices[0]

    client = client_of(Backend)
    (results,) = client.compile(DOUBLE, replicas=3).run_per_device([X] * 3)
    assert [np.asarray(y)[0] for y in results] == [0, 1, 2]
    assert np.asarray(client.compile(DOUBLE)(client.put(X, client.devices[3]))[0])[0] == 3


def test_replicas_that_communicate_get_one_call():
    class Backend(Elementwise):
        def compile_multi_device(self, program):
            assert (program.replicas, program.devices) == (2, (3, 1))
            return lambda shards: [[sum(shards), shards[0] - shards[1]]]

    client = client_of(Backend)
    devices = [client.devices[3], client.devices[1]]
    executable = client.compile(SUM_OF_TWO_REPLICAS, replicas=2, devices=devices)
    ((first, second),) = executable.run_per_device([5 * X, X])
    assert (first.device.id, second.device.id) == (3, 1)
    assert np.array_equal(first, 6 * X)
    assert np.array_equal(second, 4 * X)


def test_several_devices_need_their_hook():
    with pytest.raises(errors.UnimplementedError, match=r"define compile_multi_device\(\)"):
        running(abs, device_count=2).compile(SUM_OF_TWO_REPLICAS, replicas=2)


def test_a_result_needs_an_array_for_each_device():
    client = running(abs, device_count=2, compile_multi_device=lambda *_: lambda x: [x[:1]])
    with pytest.raises(errors.InternalError, match=r"1 array\(s\) for result 0"):
        client.compile(SUM_OF_TWO_REPLICAS, replicas=2).run_per_device([X, X])


def test_a_backend_can_read_the_shardings():
    class Backend(Elementwise):
        def compile_multi_device(self, program):
            (source,), (target,) = program.parameter_shardings, program.result_shardings

            def run(shards):
                whole = np.empty(source.shape, shards[0].dtype)
                for partition, shard in enumerate(shards):
                    whole[source.part(partition)] = shard
                return [[2 * whole[target.part(x)] for x in range(program.partitions)]]

            return run

    x = np.arange(32, dtype=np.float32).reshape(4, 8)
    mesh = spmd.Mesh(client_of(Backend), data=2, model=2)
    axes = jax.sharding.AbstractMesh((2, 2), ("data", "model"))
    source, target = (
        jax.NamedSharding(axes, jax.P(*x)) for x in (("model", "data"), (None, "model"))
    )
    traced = jax.jit(lambda x: x + x, in_shardings=source, out_shardings=target).trace(x)
    (y,) = mesh.compile(traced.lower(lowering_platforms=("cpu",)).as_text())(x)
    assert np.array_equal(y, 2 * x)
    assert [shard.shape for shard in y.shards.values()] == [(4, 4)] * 4


def test_the_processes_of_a_job_find_each_other(install):
    install(
        """
        class Backend(sdk.Backend):
            def __init__(self, options, store):
                self.store, self.process_index = store, xlaplug.World.from_env().rank
                assert store.try_get("absent") is None
                store.put(f"id {self.process_index}", str(10 * self.process_index + 5))
                self.job_devices = [sdk.JobDevice(int(store.get(f"id {x}", 60)), x) for x in (0, 1)]

            def compile_multi_device(self, program):
                assert (program.device_ids, program.devices) == ((5, 15), (0,))

                def run(shards):
                    self.store.put(f"x {self.process_index}", shards[0].tobytes())
                    parts = (self.store.get(f"x {rank}", 60) for rank in (0, 1))
                    return [[sum(np.frombuffer(part, np.float32) for part in parts)]]

                return run
        """,
        "def requires_xla_coordinator(self): return True",
    )
    script = f"""
import numpy as np, xlaplug
client = xlaplug.create_client("acme")
exe = client.compile({SUM_OF_TWO_REPLICAS!r}, replicas=2, devices=client.all_devices)
((y,),) = exe.run_per_device([np.full(8, 1 + client.process_index, np.float32)])
print("result", [x.id for x in client.all_devices], y.device.id, np.asarray(y)[0])
"""
    result = run_cli("launch", "-n", "2", "--plugin", "cpu", "--", sys.executable, "-c", script)
    assert result.returncode == 0, result.stderr
    lines = sorted(x.partition("result ")[2] for x in result.stdout.splitlines())
    assert lines == ["[5, 15] 15 3.0", "[5, 15] 5 3.0"]
