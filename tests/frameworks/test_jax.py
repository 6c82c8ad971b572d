import sys

import jax
import pytest

import xlaplug
import xlaplug.jax
from support.processes import document_of, run_cli, run_python
from xlaplug import errors
from xlaplug.jax import _internals

WORKLOAD = """
import os, jax, jax.numpy as jnp, numpy as np
from jax.sharding import NamedSharding, PartitionSpec as P
os.environ["ACME_COUNT"] = "8"  # This still takes effect after the import.
assert (len(jax.devices("acme")), os.environ["ACME_SETUP"]) == (8, "single")
x = np.arange(16, dtype=np.float32)
np.testing.assert_allclose(jax.jit(jax.grad(lambda x: jnp.sin(x).sum()))(x), np.cos(x), atol=1e-6)
normal = jax.random.normal(jax.random.key(0), (4000,))
assert abs(np.mean(np.asarray(normal))) < 0.1 and abs(np.std(np.asarray(normal)) - 1) < 0.1
mesh = jax.sharding.Mesh(np.array(jax.devices()), "i")
sharded = jax.device_put(x, NamedSharding(mesh, P("i")))
assert len(jax.jit(lambda x: 2 * x)(sharded).addressable_shards) == 8
total = jax.shard_map(lambda x: jax.lax.psum(x, "i"), mesh=mesh, in_specs=P("i"), out_specs=P())
assert np.asarray(jax.jit(total)(sharded)).tolist() == [56, 64]
"""


def test_a_package_with_one_entry_point_runs_jax_and_breaks_no_rule(acme, tmp_path):
    command = ["--output", tmp_path / "t.json", "--", sys.executable, "-c", WORKLOAD]
    result = run_cli("trace", "--validate", "--json", *command, JAX_PLATFORMS="acme")
    summary = document_of(result)
    assert result.returncode == 0, result.stderr
    assert (summary["violations"], summary["compiles"]["count"] > 3) == ([], True)


@pytest.mark.parametrize("platforms", ["", pytest.param("cpu", marks=pytest.mark.slow)])
def test_plain_jax_is_left_alone(acme, platforms):
    script = """
import sys, jax
from jax._src import xla_bridge
print(sorted(xla_bridge.backends()), "acme" in xla_bridge._backend_factories)
print([name for name in sys.modules if name.startswith(("xlaplug", "acme"))])
"""
    result = run_python(script, bare=True, JAX_PLATFORMS=platforms)
    assert result.stdout == "['cpu'] False\n['xlaplug_plugins', 'xlaplug_plugins.jax_hook']\n"
    assert result.stderr == ""


@pytest.mark.slow
def test_the_platform_that_was_asked_for_says_why_it_fails(acme):
    script = """
        import jax, xlaplug.jax
        for name in ("broken", "damaged", "ACME"):
            xlaplug.jax.register_platform(name)
        for name in ("broken", "damaged", "nobody", "ACME"):
            jax.config.update("jax_platforms", name)
            try:
                jax.devices()
            except RuntimeError as error:
                print(" ".join(str(error).split()))
    """
    lines = run_python(script, XLAPLUG_ACME_CPU_DEVICE_COUNT="many").stdout.splitlines()
    wanted = ["No module named 'nowhere'", "Cannot load", "known backends", "'many'"]
    assert [text in line for text, line in zip(wanted, lines, strict=True)] == [True] * 4, lines


@pytest.mark.slow
def test_a_plugin_runs_beside_the_platforms_of_jax_and_other_packages(acme, cpu_library):
    script = """
        import jax, xlaplug.jax
        for name in ("acme", "broken", "damaged", "cpu", "theirs"):
            xlaplug.jax.register_platform(name)
        print(*(len(jax.devices(name)) for name in ("cpu", "acme", "theirs")))
    """
    result = run_python(
        script, JAX_PLATFORMS="", PJRT_NAMES_AND_LIBRARY_PATHS=f"theirs:{cpu_library}"
    )
    assert result.stdout == "1 4 4\n", result.stderr
    assert "Traceback" not in result.stderr
    assert [info.name for info in xlaplug.list_plugins()].count("xlaplug") == 0


@pytest.mark.parametrize(("ranks", "visible"), [(1, "all"), (2, "1")])
def test_jax_keeps_its_gpu_platform_and_gets_this_ranks_gpu(monkeypatch, ranks, visible):
    for name in ("RANK", "LOCAL_RANK"):
        monkeypatch.setenv(name, str(ranks - 1))
    for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        monkeypatch.setenv(name, str(ranks))
    try:
        xlaplug.jax.register_platform("cuda")
        assert jax.config.values["jax_cuda_visible_devices"] == visible
    finally:
        jax.config.update("jax_cuda_visible_devices", "all")
    assert not _internals.has_platform("cuda")


def test_an_unsupported_or_already_started_jax_is_refused(monkeypatch):
    monkeypatch.setattr(jax, "__version__", "0.99.0")
    with pytest.raises(errors.FailedPreconditionError, match=r"this is JAX 0\.99\.0"):
        xlaplug.jax.initialize_distributed()
    monkeypatch.setenv("XLAPLUG_ALLOW_UNKNOWN_JAX", "1")
    jax.devices()
    with pytest.raises(errors.FailedPreconditionError, match="already started its devices"):
        xlaplug.jax.initialize_distributed()
    monkeypatch.delattr("jax._src.xla_bridge._backends")
    with pytest.raises(
        errors.FailedPreconditionError, match=r"no jax\._src\.xla_bridge\._backends"
    ):
        _internals.has_started()


@pytest.mark.slow
def test_a_collective_across_processes(job, machine):
    machine.tpus(2)
    code = """
        import jax, numpy as np, xlaplug.jax
        from jax.experimental import multihost_utils
        with Coordinator.start() as coordinator:
            assert xlaplug.jax.initialize_distributed() is coordinator
        assert xlaplug.jax.initialize_distributed() is coordinator
        total = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(np.array([rank + 1.0]))
        multihost_utils.sync_global_devices("end")
        assert jax.config.values["jax_cuda_visible_devices"] == str(rank)
        assert os.environ["TPU_VISIBLE_CHIPS"] == str(rank)
        say("result", jax.process_index() == rank, jax.device_count(), total)
        if rank:
            jax.distributed.shutdown()
        coordinator.barrier()
    """
    launcher = job.launch("-n", 2, "--plugin", "cpu", code=code, TPU_PROCESS_BOUNDS="1,2,1")
    assert launcher.end() == 0, launcher.out + launcher.err
    assert launcher.out.count("result True 2 [3.]") == 2


@pytest.mark.slow
def test_a_plugin_that_needs_the_coordinator_gets_it(acme, job):
    code = """
        import jax
        say(len(jax.devices()), os.environ["ACME_SETUP"], jax.distributed.is_initialized())
        Coordinator.current().barrier()
    """
    variables = {"JAX_PLATFORMS": "acme", "LOCAL_WORLD_SIZE": 2, "TF_CPP_MIN_LOG_LEVEL": 3}
    ranks = [job.rank(rank, 2, code, LOCAL_RANK=rank, **variables) for rank in range(2)]
    assert [rank.succeeds() for rank in ranks] == ["4 0/2 True\n", "4 1/2 True\n"]
