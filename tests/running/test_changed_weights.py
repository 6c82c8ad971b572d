"""A matrix product must use this call's weights, also if the last call's had the same address."""

import shutil
import warnings

import numpy as np
import pytest

import xlaplug
from support.acme import install
from support.plugins import plugin_for
from support.processes import run_python
from xlaplug import layer
from xlaplug._programs.storage import container

PRODUCT = """
func.func @main(%x: tensor<16x3072xf32>, %w: tensor<3072x768xf32>) -> tensor<16x768xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
    : (tensor<16x3072xf32>, tensor<3072x768xf32>) -> tensor<16x768xf32>
  return %0 : tensor<16x768xf32>
}"""
CALLS = range(20)
SUMS = [3072 * call for call in CALLS]


@pytest.mark.parametrize("way", ["name", "class", "layer"])
def test_each_call_uses_its_own_weights(way, cpu_library, tmp_path, monkeypatch):
    monkeypatch.setenv("XLAPLUG_LAYER_PLUGIN", cpu_library)
    ways = {
        "name": "cpu",
        "class": plugin_for(cpu_library),
        "layer": shutil.copy(layer.library_path(), tmp_path),
    }
    exe = xlaplug.create_client(ways[way]).compile(PRODUCT)
    x = np.ones((16, 3072), np.float32)
    found = [np.asarray(exe(x, np.full((3072, 768), n, np.float32))[0]).max() for n in CALLS]
    assert found == SUMS


def test_the_layer_does_the_same_for_jax(site, tmp_path):
    install(site)
    script = f"""
        import jax, numpy as np
        flags = dict(xla_dump_to={str(tmp_path / "dump")!r})
        product, x = jax.jit(lambda x, w: x @ w, compiler_options=flags), np.ones((16, 3072))
        print([int(product(x, jax.numpy.full((3072, 768), float(n))).max()) for n in {CALLS}])
    """
    result = run_python(script, JAX_PLATFORMS="acme")
    assert result.stdout == f"{SUMS}\n", result.stderr
    # Only some processors get the kernel, but the flag shows on all of them.
    (options,) = (tmp_path / "dump").glob("*.debug_options")
    assert "xla_cpu_use_xnnpack: false" in options.read_text()


def test_a_program_that_was_saved_with_the_kernel_loads_with_a_warning(cpu):
    chosen = cpu.compile(PRODUCT, flags={"xla_cpu_use_xnnpack": True}).serialize()
    with warnings.catch_warnings(action="error"):
        cpu.load(chosen)
        cpu.load(cpu.compile(PRODUCT).serialize())
    header, payload = container.unpack(chosen)
    if b"xnn-fusion" not in payload:
        pytest.skip("XLA does not choose XNNPACK on this processor")
    with pytest.warns(UserWarning, match="may use the operand of an earlier call. Compile"):
        cpu.load(container.pack(header | {"flags": {}}, payload))
