"""Unmodified JAX and PyTorch/XLA scripts."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest

import xlaplug
from support import acme
from support.processes import run_cli, run_python
from support.recordings import origins_of, record, values_of
from xlaplug._base import jaxlib_adapter

JAX = "import jax, jax.numpy as jnp"
TRAIN = """
@jax.jit(donate_argnums=0)
def step(w, x):
    return w - 0.1 * jax.grad(lambda w: jnp.tanh(x @ w).sum())(w)
w = jax.random.normal(jax.random.key(0), (4, 3))
for i in range(3):
    w = step(w, np.full((2, 4), i / 4, np.float32))
print(jax.default_backend(), jax.device_count(), np.asarray(w).tolist())
"""


def replay(call, plugin="jaxlib"):
    program = call.program
    counts = {"replicas": program.replicas, "partitions": program.partitions}
    compiled = xlaplug.create_client(plugin).compile(program.code, flags=program.flags, **counts)
    return [[np.array(x) for x in row] for row in compiled.run_per_device(*call.arguments())]


def test_a_training_script_on_jaxs_own_cpu(tmp_path):
    recorded = record(tmp_path, JAX, TRAIN, JAX_PLATFORMS="")
    printed = recorded.output.splitlines()[-1] + "\n"
    assert printed == run_python(JAX, TRAIN).stdout
    assert (recorded.recording.gaps, len(recorded.recording.notes)) == ([], 1)
    assert "jaxlib plugin ran in its place" in recorded.summary["recording"]["notes"][0]
    first, second, third = recorded.calls_of("step")
    assert (second.sources, third.sources) == ([(first, 0), None], [(second, 0), None])
    assert printed == f"cpu 1 {replay(third)[0][0].tolist()}\n"
    text = jaxlib_adapter.parse_mlir(first.program.code).operation.get_asm(enable_debug_info=True)
    lines = (tmp_path / "script.py").read_text().splitlines()
    line = next(number for number, x in enumerate(lines, 1) if "tanh" in x)
    assert f'script.py":{line}:' in text


@pytest.mark.parametrize(
    ("setting", "variables"),
    [
        ("jax.config.update('jax_num_cpu_devices', 2)", {"JAX_PLATFORMS": "cpu"}),
        ("os.environ['XLA_FLAGS'] = '--xla_force_host_platform_device_count=2'", {}),
        ("", {"JAX_PLATFORMS": "jaxlib", "XLAPLUG_CPU_DEVICE_COUNT": 2}),
    ],
)
def test_sharding_keeps_jaxs_device_count(tmp_path, setting, variables):
    script = """
        mesh = jax.sharding.Mesh(jax.devices()[::-1], "x")
        x = jax.device_put(np.arange(4, dtype=np.float32), jax.NamedSharding(mesh, jax.P("x")))
        jax.jit(jnp.cumsum)(x)
    """
    (call,) = record(tmp_path, JAX, setting, script, **variables).calls_of("cumsum")
    assert (call.program.partitions, call.program.shardy) == (2, True)
    assert values_of(call) == [[[0, 1], [2, 3]]]


def test_layouts_tokens_and_changed_host_arrays_on_a_native_plugin(tmp_path, site):
    acme.install(site)
    script = """
        from jax.experimental.layout import Format, Layout
        odd = Format(Layout((2, 0, 1)), jax.sharding.SingleDeviceSharding(jax.devices()[0]))
        x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
        turned = jax.jit(lambda x: x + 1, out_shardings=odd)(x)
        def consume(x, token):
            return x[1, 0], jax.lax.after_all(token)
        print(jax.jit(consume, in_shardings=(odd, None))(turned, jax.lax.create_token())[0])
    """
    recorded = record(tmp_path, JAX, script, JAX_PLATFORMS="acme")
    assert "[13. 14. 15. 16.]" in recorded.output
    assert (recorded.recording.gaps, recorded.recording.notes) == ([], [])
    ((array,), (token,)) = recorded.calls_of("consume")[0].arguments()
    np.testing.assert_array_equal(array, np.arange(24).reshape(2, 3, 4) + 1)
    assert (array.flags.c_contiguous, token.dtype, token.shape) == (True, bool, (0,))


def test_flags_that_change_results(tmp_path):
    script = f"""
        options = {{"xla_allow_excess_precision": False, "xla_dump_to": {str(tmp_path / "dump")!r}}}
        jax.config.update("jax_optimization_level", "O1")
        jax.jit(jnp.sin, compiler_options=options)(1.0)
    """
    flags = "--xla_cpu_enable_fast_math=true --xla_disable_hlo_passes=algsimp,cse"
    (call,) = record(tmp_path, JAX, script, XLA_FLAGS=flags).calls_of("sin")
    assert call.program.flags == {
        **{"xla_allow_excess_precision": False, "optimization_level": "O1"},
        **{"xla_cpu_enable_fast_math": True, "xla_disable_hlo_passes": "algsimp,cse"},
    }
    for plugin in ("cpu", "jaxlib"):
        assert replay(call, plugin)[0][0] == pytest.approx(np.sin(1))


def test_a_warm_compilation_cache(tmp_path):
    cache = {"JAX_COMPILATION_CACHE_DIR": tmp_path / "cache", "JAX_PLATFORMS": "jaxlib"}
    cache["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = 0
    assert run_python(JAX, TRAIN, **cache).returncode == 0
    assert list((tmp_path / "cache").glob("jit_step*"))
    recorded = record(tmp_path, JAX, TRAIN, **cache)
    assert (len(recorded.calls_of("step")), recorded.recording.gaps) == (3, [])


def test_prints_are_left_out_and_other_callbacks_are_refused(tmp_path):
    script = """
        @jax.jit
        def step(x):
            jax.debug.print("x is {}", x, ordered=True)
            jax.debug.callback(print, x)
            return x + 1
        try:
            print("result", step(1))
        except Exception as error:
            print(error)
        try:
            jax.jit(lambda x: jax.pure_callback(np.sin, x, x))(1.0)
        except Exception as error:
            print(error)
    """
    (refused := tmp_path / "refused").mkdir()
    output = record(refused, JAX, script).output
    assert "jax.debug.callback. Add --skip-debug-callbacks" in output
    recorded = record(tmp_path, JAX, script, flags=["--skip-debug-callbacks"])
    assert "result 2\n" in recorded.output
    assert "jax.debug.print was left out" in recorded.output
    assert "calls Python with jax.pure_callback" in recorded.output
    assert len(recorded.recording.notes) == 3
    assert replay(recorded.calls_of("step")[0]) == [[2]]


def test_jaxs_cpu_is_kept_beside_another_platform(tmp_path):
    script = "print(jax.devices()[0], jax.devices('cpu')[0].client.platform_version)"
    (tmp_path / "script.py").write_text(f"{JAX}\n{script}")
    flags = "--output", tmp_path / "trace.json", "--record", tmp_path / "rec"
    command = "--", sys.executable, tmp_path / "script.py"
    result = run_cli("trace", *flags, *command, JAX_PLATFORMS="jaxlib,cpu")
    assert result.stdout == run_python(JAX, script, JAX_PLATFORMS="jaxlib,cpu").stdout != ""
    assert "Recording  " in result.stderr
    assert "Nothing was recorded" in result.stderr


@pytest.mark.skipif(not find_spec("torch_xla"), reason="needs torch_xla")
@pytest.mark.torch_xla
def test_torch_xla(tmp_path, site):
    acme.install(site)
    script = """
        import torch, torch_xla
        w = torch.arange(3.0).to("xla").requires_grad_()
        optimizer = torch.optim.SGD([w], lr=0.25)
        for _ in range(3):
            optimizer.zero_grad()
            (w * w).sum().backward()
            optimizer.step()
            torch_xla.sync()
        print(w.tolist())
    """
    cache = {"XLA_PERSISTENT_CACHE_PATH": tmp_path / "cache"}
    recording, _, output = record(tmp_path, script, PJRT_DEVICE="ACME", **cache)
    assert "[0.0, 0.125, 0.25]" in output
    assert (len(recording.calls), recording.gaps, (tmp_path / "cache").exists()) == (3, [], False)
    last = recording.calls[-1]
    assert [[0, 0.25, 0.5]] in values_of(last)
    assert any(origins_of(last))
    assert [0, 0.125, 0.25] in [shards[0].tolist() for shards in replay(last, "cpu")]
