"""A matrix product must use this call's weights, also if the last call's had the same address.

XLA chooses the faulty kernel only on some processors, such as AMD's Zen 3.
"""

import shutil

import numpy as np
import pytest

import xlaplug
from support.acme import install
from support.plugins import plugin_for
from support.processes import output_of
from xlaplug import layer
from xlaplug._programs.compile_options import CORRECTING_FLAGS

PRODUCT = """
func.func @main(%x: tensor<16x3072xf32>, %w: tensor<3072x768xf32>) -> tensor<16x768xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
    : (tensor<16x3072xf32>, tensor<3072x768xf32>) -> tensor<16x768xf32>
  return %0 : tensor<16x768xf32>
}"""
FLAG = "xla_cpu_use_xnnpack"
CALLS = range(20)
SUMS = [3072 * call for call in CALLS]


def sums_of(exe):
    x = np.ones((16, 3072), np.float32)
    return [np.asarray(exe(x, np.full((3072, 768), n, np.float32))[0]).max() for n in CALLS]


def test_each_call_uses_its_own_weights(cpu, cpu_library):
    assert sums_of(cpu.compile(PRODUCT)) == SUMS
    assert sums_of(xlaplug.create_client(plugin_for(cpu_library)).compile(PRODUCT)) == SUMS


def test_the_kernel_cannot_be_turned_on(cpu):
    with pytest.warns(UserWarning, match=f"{FLAG} stays off"):
        assert sums_of(cpu.compile(PRODUCT, flags={FLAG: True})) == SUMS


def test_the_layer_turns_it_off_for_any_caller(cpu_library, tmp_path, monkeypatch):
    monkeypatch.delitem(CORRECTING_FLAGS, FLAG)
    monkeypatch.setenv("XLAPLUG_LAYER_PLUGIN", cpu_library)
    client = xlaplug.create_client(shutil.copy(layer.library_path(), tmp_path))
    flags = {FLAG: True, "xla_dump_to": tmp_path / "dump"}
    assert sums_of(client.compile(PRODUCT, flags=flags)) == SUMS
    # The flag shows on every processor.
    (options,) = (tmp_path / "dump").glob("*.debug_options")
    assert f"{FLAG}: false" in options.read_text()


def test_a_program_that_was_saved_or_cached_with_the_kernel_is_right(cpu, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.delitem(CORRECTING_FLAGS, FLAG)
        saved = xlaplug.create_client("cpu").compile(PRODUCT, cache=tmp_path).serialize()
    assert sums_of(cpu.load(saved)) == SUMS
    assert not cpu.compile(PRODUCT, cache=tmp_path).from_cache


def test_a_constant_that_starts_like_the_kernel_is_left_alone(cpu):
    values = list(b"\n\nxnn-fusion\x12\xff\xff" + b"\n\nxnn-fusion\x32\x02\x28\x01")
    kind = f"tensor<{len(values)}xui8>"
    exe = cpu.compile(f"""func.func @main() -> {kind} {{
        %0 = stablehlo.constant dense<{values}> : {kind}
        return %0 : {kind} }}""")
    assert np.asarray(cpu.load(exe.serialize())()[0]).tolist() == values


@pytest.mark.slow
def test_a_program_in_the_cache_of_jax_is_right(site, tmp_path):
    install(site)
    without_the_layer = """
        from jaxlib.xla_client import load_pjrt_plugin_dynamically as load
        from xlaplug.jax import _backend
        _backend.table_through_layer = lambda library: load("bare", str(library))
    """
    script = f"""
        import jax, numpy as np
        product, x = jax.jit(lambda x, w: x @ w), np.ones((16, 3072))
        sums = [np.asarray(product(x, jax.numpy.full((3072, 768), 1.0 * n))) for n in {CALLS}]
        print([int(x.max()) for x in sums])
    """
    variables = {
        "JAX_PLATFORMS": "acme",
        "JAX_COMPILATION_CACHE_DIR": tmp_path / "cache",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    output_of(without_the_layer, script, **variables)
    entries = set((tmp_path / "cache").glob("*-cache"))
    assert output_of(script, **variables) == f"{SUMS}\n"
    assert entries and entries == set((tmp_path / "cache").glob("*-cache"))
