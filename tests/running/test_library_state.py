"""What xlaplug knows about a library holds for every way of reaching that library."""

import ctypes
import shutil

import numpy as np
import pytest

import xlaplug
from support.fake import cxx
from support.gate import WIDTH, Gate
from support.plugins import plugin_for
from xlaplug import errors, layer

ALL_REDUCE = """
func.func @main(%x: TYPE) -> TYPE {
  %0 = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
  }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (TYPE) -> TYPE
  return %0 : TYPE
}""".replace("TYPE", f"tensor<{WIDTH}xf32>")
ONES = np.ones(WIDTH, np.float32)


@pytest.fixture(scope="module")
def renamed_cpu(cpu_library, tmp_path_factory):
    """The CPU plugin under a file name that no plugin class recognizes."""
    folder = tmp_path_factory.mktemp("renamed")
    (folder / "other.cc").write_text(f"""
        #include <dlfcn.h>
        extern "C" void* GetPjrtApi() {{
          return ((void* (*)())dlsym(dlopen("{cpu_library}", RTLD_NOW), "GetPjrtApi"))();
        }}""")
    cxx("-shared", folder / "other.cc", "-ldl", "-o", folder / "libother.so")
    return folder / "libother.so"


def test_a_library_is_loaded_and_logged_once(fake, caplog, tmp_path):
    (tmp_path / "link.so").symlink_to(fake)
    with caplog.at_level("DEBUG", "xlaplug"):
        xlaplug.create_client(fake)
        xlaplug.create_client(tmp_path / "link.so")
    (line,) = (x for x in caplog.messages if x.startswith("Loaded"))
    assert line.startswith(f"Loaded {fake}, which has PJRT API 0.")


def test_a_forwarding_library_shares_its_handlers(cpu, renamed_cpu, handlers):
    library, other = ctypes.CDLL(handlers), xlaplug.create_client(renamed_cpu)
    for client in (cpu, other):
        client.register_ffi_handler("shared", library.AddOne)
    with pytest.raises(errors.AlreadyExistsError):
        other.register_ffi_handler("shared", library.Gate)


@pytest.mark.parametrize("way", ["name", "path", "renamed", "layer"])
def test_the_cpu_is_protected_from_deadlock(way, cpu_library, renamed_cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("XLAPLUG_LAYER_PLUGIN", cpu_library)
    # A copy, because the layer keeps its first plugin for the life of the process.
    wrapped = shutil.copy(layer.library_path(), tmp_path)
    ways = {"name": "cpu", "path": cpu_library, "renamed": renamed_cpu, "layer": wrapped}
    client = xlaplug.create_client(ways[way])
    assert client._limiter.limit == 16
    exe = client.compile(ALL_REDUCE, replicas=2)
    results = [exe.run_per_device([ONES, ONES])[0] for _ in range(160)]
    assert results[-1][0].is_ready()
    np.testing.assert_array_equal(results[-1], [2 * ONES] * 2)


def test_a_failed_argument_is_raised_before_a_collective_starts(renamed_cpu, handlers):
    client = xlaplug.create_client(renamed_cpu)
    gate = Gate(client, handlers)
    failed = gate.pending()
    gate.open(fail=True)
    with pytest.raises(xlaplug.Error, match="the gate failed"):
        client.compile(ALL_REDUCE, replicas=2).run_per_device([failed, ONES])


def test_a_class_sets_the_limit_of_its_own_platform(fake):
    def limit(**members):
        return xlaplug.create_client(plugin_for(fake, **members))._limiter.limit

    assert (limit(), limit(collective_limits={"fake": 3})) == (None, 3)
    with pytest.raises(errors.InvalidArgumentError, match=r"AcmePlugin\.collective_limits"):
        limit(collective_limits={"fake": 0})
