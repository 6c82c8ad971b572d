import sys
from importlib.util import find_spec

import pytest

from support.processes import run_python

needs_torch_xla = pytest.mark.skipif(not find_spec("torch_xla"), reason="needs torch_xla")

MODEL = """
import copy, torch, torch_xla
torch.manual_seed(0)
eager = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8))
x, y = torch.randn(8, 16), torch.randn(8, 8)
"""
TRAIN = """
def train(model, x, y):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(10):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        torch_xla.sync()
        yield loss.item()
device = torch_xla.device()
ours = list(train(copy.deepcopy(eager).to(device), x.to(device), y.to(device)))
np.testing.assert_allclose(ours, list(train(eager, x, y)), rtol=1e-5)
print(ours[-1] < ours[0], torch_xla.runtime.global_runtime_device_count(), os.environ["ACME_SETUP"])
"""


@needs_torch_xla
@pytest.mark.torch_xla
def test_training_matches_eager(acme):
    result = run_python(MODEL, TRAIN, PJRT_DEVICE="ACME", ACME_COUNT=2)
    assert result.stdout == "True 2 single\n", result.stderr


@needs_torch_xla
@pytest.mark.torch_xla
def test_it_cannot_execute_without_the_layer(cpu_library):
    result = run_python(MODEL, TRAIN, PJRT_DEVICE="LIBRARY", PJRT_LIBRARY_PATH=cpu_library)
    assert "Unexpected PJRT_ExecuteOptions size" in result.stderr


@needs_torch_xla
@pytest.mark.torch_xla
def test_spmd_inference(acme):
    script = """
        import torch_xla.distributed.spmd as xs
        torch_xla.runtime.use_spmd()
        mesh = xs.Mesh(np.arange(4), (2, 2), ("data", "model"))
        model, sharded = copy.deepcopy(eager).to("xla").eval(), x.to("xla")
        xs.mark_sharding(sharded, mesh, ("data", None))
        xs.mark_sharding(model[0].weight, mesh, ("model", None))
        with torch.no_grad():
            compiled = torch.compile(model, backend="openxla")
            for _ in range(2):
                torch.testing.assert_close(compiled(sharded).cpu(), eager(x))
        print(torch_xla._XLAC._get_xla_sharding_spec(sharded))
    """
    result = run_python(MODEL, script, PJRT_DEVICE="ACME")
    assert result.stdout.startswith("{devices=[2,1,2]"), result.stderr


@needs_torch_xla
@pytest.mark.torch_xla
def test_only_the_plugin_that_was_asked_for_can_fail(acme):
    script = "import torch, torch_xla; print((torch.ones(2, device='xla') * 2).sum().item())"
    assert run_python(script, PJRT_DEVICE="CPU").stdout == "4.0\n"
    assert "No module named 'nowhere'" in run_python(script, PJRT_DEVICE="BROKEN").stderr


@needs_torch_xla
@pytest.mark.torch_xla
def test_torch_xlas_launch_starts_no_more_processes_under_ours(job, site, cpu_library, tmp_path):
    site.plugin_package(
        "acme",
        f"""
import xlaplug
class Plugin(xlaplug.DevicePlugin):
    library_path = lambda self: {cpu_library!r}
    physical_chip_count = lambda self: 2
    client_create_options = lambda self: dict(cpu_device_count=1)
""",
    )
    (program := tmp_path / "train.py").write_text("""
import torch, torch_xla
def train(index):
    print(index, (torch.ones(2, device="xla") * index).sum().item())
if __name__ == "__main__":
    torch_xla.launch(train)
""")
    launcher = job.launch("--plugin", "acme", "--", sys.executable, program)
    assert launcher.end() == 0, launcher.err
    assert sorted(launcher.out.splitlines()) == ["[rank 0] 0 0.0", "[rank 1] 1 2.0"]


def test_the_hooks_as_torch_xla_calls_them(acme, site):
    """Uses a fake of torch_xla's registry, so that it runs without a 7 GB install."""
    folder = site.root / "torch_xla/experimental"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    (folder / "plugins.py").write_text(
        "registry = {}\nregister_plugin = registry.__setitem__\nclass DevicePlugin: ..."
    )
    script = """
        from importlib.metadata import entry_points
        from torch_xla.experimental.plugins import registry
        entry_points(group="torch_xla.plugins")["xlaplug"].load()()
        print("acme_plugin" in sys.modules, "CPU" in registry, "BROKEN" in registry)
        acme = registry["ACME"]
        acme.configure_multiprocess(1, 3)
        print(acme.requires_xla_coordinator(), acme.physical_chip_count(), acme.host_index())
        client = xlaplug.create_client(acme.library_path())
        print(client.platform_name, acme.client_create_options())
        print(os.path.basename(acme.library_path()), os.environ["ACME_SETUP"])
    """
    result = run_python(script)
    assert result.stdout.splitlines() == [
        "False False True",
        "False 1 0",
        "cpu {'cpu_device_count': 4}",
        "libxlaplug_layer.so 1/3",
    ], result.stderr
