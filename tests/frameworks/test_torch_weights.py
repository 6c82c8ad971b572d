"""No write may leave a compiled model with an outdated weight, whether it is shared or copied."""

import gc
import os
import sys
import weakref
from importlib.util import find_spec
from subprocess import PIPE, Popen
from unittest import mock

import numpy as np
import pytest

import xlaplug
from xlaplug.spmd import Mesh, ShardedArray

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.skipif(not find_spec("torchax"), reason="needs the torch extra")

ROWS, ROW = 2048, 1001


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def transfers(monkeypatch):
    """Records the `copy` argument of each transfer that is as large as a weight's shard."""
    made, real = [], xlaplug.Client.put

    def put(client, array, device=None, *, copy=True):
        if array.size >= ROWS:
            made.append(copy)
        return real(client, array, device, copy=copy)

    monkeypatch.setattr(xlaplug.Client, "put", put)
    return made


def misaligned(values):
    """Safetensors files leave their tensors at any address."""
    raw = xlaplug.empty(values.nbytes + 4, np.uint8)[4:]
    return torch.from_numpy(raw.view(np.float32)).view(values.shape).copy_(values)


def mapped(path, shared=False):
    """The weight starts after a header, as in a safetensors file."""
    if not path.exists():
        path.write_bytes(torch.randn(1 + ROWS * 16).numpy().tobytes())
    return torch.from_file(str(path), shared, 1 + ROWS * 16)[1:].view(ROWS, 16)


@pytest.fixture(
    params=["shared", "misaligned", "mapped", "transposed", "accelerator", "rows", "columns"]
)
def placed(request, cpu, monkeypatch, tmp_path):
    """Returns an embedding and its compiled form, for each way in which a weight is placed."""
    from xlaplug.torch import _weight_cache, mark_sharding

    values = torch.randn(ROWS, 16)
    if request.param == "misaligned":
        values = misaligned(values)
    elif request.param == "mapped":
        values = mapped(tmp_path / "weights")
    elif request.param == "transposed":
        values = values.t().contiguous().t()
    elif request.param == "accelerator":
        monkeypatch.setitem(_weight_cache._can_share, cpu, False)
    model = nn.Embedding(ROWS, 16, _weight=values)
    if spec := {"rows": ("model", None), "columns": (None, "model")}.get(request.param):
        mark_sharding(model.weight, Mesh(cpu, model=4), spec)
    return model, compiled(model, cpu)


def compiled(model, client):
    return torch.compile(model, backend="xlaplug", fullgraph=True, options={"client": client})


def step(optimizer, **options):
    def write(weight):
        weight.grad = torch.zeros_like(weight)
        weight.grad[ROW, 3] = 1
        optimizer([weight], lr=0.5, **options).step()

    return write


def changed(weight):
    values = weight.detach().clone()
    values[ROW, 3] += 1
    return values


def move_storage(weight):
    storage, values = weight.untyped_storage(), changed(weight)
    if storage.resizable():
        storage.resize_(0)
        occupied = torch.zeros(ROWS, 16)
        storage.resize_(occupied.nbytes)
    weight.data.copy_(values)


def write_storage(weight):
    index = 4 * (weight.storage_offset() + ROW * weight.stride(0)) + 2
    weight.untyped_storage()[index] ^= 1


WRITES = {
    "in place": lambda w: w[ROW, 3].add_(1),
    "fused Adam": step(torch.optim.Adam, fused=True),
    "fused SGD": step(torch.optim.SGD, fused=True),
    "foreach Adam": step(torch.optim.Adam, foreach=True),
    "data": lambda w: w.data[ROW, 3].add_(1),
    "storage": write_storage,
    "moved storage": move_storage,
    "DLPack": lambda w: torch.from_dlpack(w.detach())[ROW, 3].add_(1),
    "NumPy": lambda w: w.detach().numpy()[ROW, 3:4].fill(7),
    "set_": lambda w: w.set_(changed(w)),
    "new data": lambda w: setattr(w, "data", changed(w)),
}


def test_every_write_is_seen(placed):
    model, fast = placed
    row = torch.tensor([ROW])
    before = fast(row).view(torch.int32)
    for name, write in WRITES.items():
        write(model.weight)
        after = fast(row).view(torch.int32)
        assert torch.equal(after, model(row).view(torch.int32)), name
        assert not torch.equal(after, before), name
        before = after


def test_an_unchanged_weight_is_transferred_once(placed, transfers):
    (model, fast), row = placed, torch.tensor([ROW])
    model.weight[5, 5] = torch.nan
    fast(row)
    assert len(transfers) in (1, 4)  # There is one for each device.
    transfers.clear()
    model.weight.mul_(1)
    fast(row)
    assert not transfers


@pytest.mark.parametrize(("layout", "expected"), [(torch.clone, []), (misaligned, [False])])
def test_only_a_copied_weight_is_transferred_after_a_write(cpu, transfers, layout, expected):
    model = nn.Embedding(ROWS, 16, _weight=layout(torch.randn(ROWS, 16)))
    fast, row = compiled(model, cpu), torch.tensor([ROW])
    fast(row)
    assert transfers == [False]
    model.load_state_dict({"weight": changed(model.weight)})
    assert torch.equal(fast(row), model(row))
    assert transfers[1:] == expected


@pytest.mark.skipif(not os.path.exists("/proc/self/pagemap"), reason="the kernel has no pagemap")
def test_a_mapped_weight_is_compared_only_once_it_was_written(cpu, tmp_path, monkeypatch):
    from xlaplug.torch import _weight_cache

    model, row = nn.Embedding(ROWS, 16, _weight=mapped(tmp_path / "weights")), torch.tensor([ROW])
    fast, compare = compiled(model, cpu), mock.Mock(wraps=_weight_cache._memcmp)
    monkeypatch.setattr(_weight_cache, "_memcmp", compare)
    for _ in range(2):
        fast(row)
    assert not compare.called
    model.weight.data[-1, -1] += 0
    fast(row)
    assert compare.called


@pytest.mark.parametrize("through", ["file", "mapping"])
def test_a_write_to_the_file_of_a_mapped_weight_is_seen(cpu, tmp_path, through):
    path, row = tmp_path / "weights", torch.tensor([ROW])
    model = nn.Embedding(ROWS, 16, _weight=mapped(path))
    other = mapped(path, shared=True).add_(0) if through == "mapping" else None
    fast = compiled(model, cpu)
    fast(row)
    if other is None:
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
    else:
        other.zero_()
    assert fast(row).tolist() == model(row).tolist() == [[0] * 16]


def test_a_write_by_a_process_that_had_already_mapped_the_file_is_seen(cpu, tmp_path):
    path, row = tmp_path / "weights", torch.tensor([ROW])
    model = nn.Embedding(ROWS, 16, _weight=mapped(path))
    script = f"""import sys, numpy as np
values = np.memmap({str(path)!r}, "f", "r+")
for line in sys.stdin:
    values[:] = float(line)
    print(flush=True)"""
    fast = compiled(model, cpu)
    with Popen([sys.executable, "-c", script], stdin=PIPE, stdout=PIPE, text=True) as writer:
        for value in (1, 2):
            print(value, file=writer.stdin, flush=True)
            writer.stdout.readline()
            assert fast(row).tolist() == [[value] * 16]


def test_the_sign_of_a_zero_is_a_change(cpu):
    model = nn.Embedding(ROWS, 16, _weight=misaligned(torch.zeros(ROWS, 16)))
    fast, row = compiled(model, cpu), torch.tensor([ROW])
    assert not fast(row).signbit().any()
    model.weight.data[ROW, 3].neg_()
    assert fast(row).signbit().sum() == 1


def test_threads_compare_every_byte(monkeypatch):
    from xlaplug.torch import _weight_cache

    monkeypatch.setattr(_weight_cache, "_BYTES_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    zeros = np.zeros(11, np.uint8)
    pairs = {i: (row, zeros) for i, row in enumerate(np.eye(12, 11, dtype=np.uint8))}
    assert _weight_cache._unequal(pairs) == set(range(11))


def test_a_collective_and_eager_batch_statistics_are_seen(cpu):
    model, x = nn.BatchNorm1d(5000).eval(), torch.randn(2, 5000)
    fast = compiled(model, cpu)
    fast(x)
    model.train()(x)
    torch.testing.assert_close(fast.eval()(x), model(x))
    distributed = torch.distributed
    options = distributed.ProcessGroupGloo._Options()
    options._devices = [distributed.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
    group = distributed.ProcessGroupGloo(distributed.HashStore(), 0, 1, options)
    group.allgather([[model.bias.data[77:78]]], [torch.ones(1)]).wait()
    assert model.bias[77] == 1
    torch.testing.assert_close(fast(x), model(x))


def test_a_result_does_not_change_with_the_weight(cpu):
    model = nn.Linear(16, 16)
    result = compiled(lambda: model.weight.clone(), cpu)()
    expected = model.weight.clone()
    model.weight.zero_()
    assert torch.equal(result, expected)


@pytest.mark.parametrize("layout", [torch.clone, misaligned])
def test_the_cache_keeps_no_weight_alive(cpu, layout):
    from xlaplug.torch._weight_cache import on_devices

    weight = layout(torch.ones(64))
    with on_devices({0: (weight, ((),))}, Mesh(cpu)) as arrays:
        references = [weakref.ref(x) for x in (weight.untyped_storage(), arrays.pop(0))]
    assert all(reference() is not None for reference in references)
    del weight
    assert [reference() for reference in references] == [None, None]


def test_an_interrupted_call_keeps_the_memory_while_the_plugin_has_it(cpu):
    from xlaplug.torch._weight_cache import on_devices

    weight, mesh = torch.ones(1 << 20), Mesh(cpu)
    storage = weakref.ref(weight.untyped_storage())
    with pytest.raises(KeyboardInterrupt), on_devices({0: (weight, ((),))}, mesh) as arrays:
        raise KeyboardInterrupt
    del weight
    gc.collect()
    assert storage() is not None
    assert isinstance(arrays[0], ShardedArray) and np.asarray(arrays[0]).all()
    arrays.clear()
    gc.collect()
    assert storage() is None
