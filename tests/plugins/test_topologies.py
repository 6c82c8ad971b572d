import pytest

import xlaplug
from xlaplug_plugins.cuda import CudaPlugin
from xlaplug_plugins.tpu import TpuPlugin


def test_a_gpu_from_a_file(tmp_path):
    known = CudaPlugin().describe_topology("A100-80GB:4")
    (tmp_path / "my:gpu").write_text(known.options["target_config"], "utf-16")
    assert CudaPlugin().describe_topology(f"{tmp_path}/my:gpu:4") == known
    assert (known.options["topology"], known.device_memory) == ("1x1x4", 85100068864)


@pytest.mark.parametrize(
    ("name", "topology"),
    [("h100", "1x1x1"), ("h100:8", "1x1x8"), ("h100:16", "2x1x8"), ("a100:64", "8x1x8")],
)
def test_no_fast_interconnect_joins_hosts(name, topology):
    assert CudaPlugin().describe_topology(name).options["topology"] == topology


@pytest.mark.parametrize(
    ("name", "wrap"),
    [("v5p-128", [1, 1, 1]), ("v4:2x4x4", None), ("v5e:8x16", [0, 1, 0]), ("v6e-64", None)],
)
def test_a_large_slice_is_a_torus(name, wrap):
    assert TpuPlugin().describe_topology(name).options.get("wrap") == wrap


@pytest.mark.parametrize(
    ("plugin", "name", "advice"),
    [
        (CudaPlugin, "h1000", "as in h100:8"),
        (CudaPlugin, "h100:0", "1 to 8"),
        (CudaPlugin, "h100:12", "a multiple of 8"),
        (TpuPlugin, "v5e", "as in v5e:2x2"),
        (TpuPlugin, "v4-7", "as in v5e:2x2"),
    ],
)
def test_unknown_topologies(plugin, name, advice):
    with pytest.raises(xlaplug.Error, match=advice):
        plugin().describe_topology(name)
