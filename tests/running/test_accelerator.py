"""Memory that is shared with another library, on a fake plugin that acts like a GPU or TPU."""

import gc
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest

from support.accelerator import accelerator_client, on_gpu
from support.arrays import aligned, is_freed
from support.programs import DOUBLE
from xlaplug import errors

X = np.arange(8, dtype=np.float32)
USES = {
    "call": lambda client, view: client.compile(DOUBLE)(view)[0],
    "copy": lambda client, view: client.put(view, client.devices[1]),
    "replicas": lambda client, view: client.compile(DOUBLE, replicas=2).run_per_device([view, X])[
        0
    ][0],
}
each_use = pytest.mark.parametrize("use", USES.values(), ids=USES)


@pytest.fixture
def fake(make_fake):
    made = make_fake(ACCELERATOR=1)
    yield made
    made.control.FakeResumeWork()


@pytest.fixture
def client(fake):
    return accelerator_client(fake)


def hold_work_briefly(fake):
    fake.control.FakeHoldWork()
    threading.Timer(0.1, fake.control.FakeResumeWork).start()


@each_use
@pytest.mark.parametrize("deleted", [False, True])
def test_an_imported_array_lives_as_long_as_the_work_that_reads_it(fake, client, use, deleted):
    array = aligned(X)
    reference, view = weakref.ref(array), client.from_dlpack(on_gpu(array))
    fake.control.FakeHoldWork()
    result = use(client, view)
    if deleted:
        view.delete()
    else:
        del view
    del array
    gc.collect()
    assert (result.is_ready(), reference() is None) == (False, False)
    fake.control.FakeResumeWork()
    np.testing.assert_array_equal(result, X)
    assert is_freed(reference)


@each_use
@pytest.mark.parametrize(
    "defect", [("NULL_SLOT", "PJRT_Event_OnReady"), ("FAULT", "PJRT_Event_OnReady:13")]
)
def test_without_a_callback_the_use_of_an_imported_array_waits(fake, monkeypatch, use, defect):
    monkeypatch.setenv(f"FAKE_PJRT_{defect[0]}", defect[1])
    client = accelerator_client(fake)
    view = client.from_dlpack(on_gpu(aligned(X)))
    hold_work_briefly(fake)
    assert use(client, view).is_ready()


def test_a_program_without_results_waits_for_its_use_of_an_imported_array(fake, client):
    exe = client.compile("func.func @main(%x: tensor<8xf32>) {\n  return\n}")
    array = aligned(X)
    reference = weakref.ref(array)
    hold_work_briefly(fake)
    assert exe(client.from_dlpack(on_gpu(array))) == ()
    assert client.put(client.put(X), client.devices[1]).is_ready()
    del array
    assert is_freed(reference)


def test_an_upload_succeeds_when_its_callback_cannot_be_registered(fake, client, monkeypatch):
    monkeypatch.setenv("FAKE_PJRT_FAULT", "PJRT_Event_OnReady:13")
    hold_work_briefly(fake)
    np.testing.assert_array_equal(client.put(aligned(X), copy=None), X)


def test_a_buffer_shared_with_another_library_is_not_donated(client):
    exe = client.compile(DOUBLE, donate=0)
    imported, exported = client.from_dlpack(on_gpu(aligned(X))), client.put(X)
    capsule = exported.__dlpack__()
    for argument in (imported, exported):
        np.testing.assert_array_equal([exe(argument)[0], argument], [X, X])
    del capsule
    exe(exported)
    assert exported.is_deleted()


def test_one_exported_shard_prevents_the_donation_of_all_shards(client):
    shards = [client.put(X, device) for device in client.devices]
    capsule = shards[1].__dlpack__()
    (results,) = client.compile(DOUBLE, donate=0, replicas=2).run_per_device(shards)
    np.testing.assert_array_equal([*results, *shards], [X] * 4)
    del capsule


@pytest.mark.parametrize(("device", "copy", "start"), [(0, True, 0), (1, None, 0), (0, None, 1)])
def test_an_array_that_was_copied_may_be_changed_at_once(fake, client, device, copy, start):
    array = aligned(np.ones(9, np.float32))[start : start + 8]
    hold_work_briefly(fake)
    buffer = client.from_dlpack(on_gpu(array), client.devices[device], copy=copy)
    array[:] = 0
    assert np.asarray(client.compile(DOUBLE)(buffer)[0]).all()


def test_only_an_aligned_array_is_shared(client):
    array = aligned(X)
    with pytest.raises(errors.SharingError, match="multiple of 16 bytes"):
        client.from_dlpack(on_gpu(array[2:]), copy=False)
    shared = client.from_dlpack(on_gpu(array[4:]), copy=False)
    array[4:] = 1
    assert np.asarray(shared).tolist() == [1] * 4


@pytest.mark.parametrize("calls_back", [False, True])
def test_a_refused_view_releases_the_array_once(client, monkeypatch, calls_back):
    monkeypatch.setenv("FAKE_PJRT_FAULT", "PJRT_Client_CreateViewOfDeviceBuffer:14")
    if calls_back:
        monkeypatch.setenv("FAKE_PJRT_CALLS_BACK_ON_FAILURE", "1")
    array = aligned(X)
    reference = weakref.ref(array)
    with pytest.raises(errors.UnavailableError):
        client.from_dlpack(on_gpu(array))
    del array
    gc.collect()
    assert is_freed(reference)


def test_a_tiled_vector_is_not_exported(client):
    with pytest.raises(errors.SharingError, match="tiled"):
        client.put(X.astype(ml_dtypes.bfloat16)).__dlpack__()


def test_the_plugin_is_not_asked_about_a_deleted_buffer(client):
    buffer = client.put(X)
    buffer.delete()
    assert buffer.memory == client.devices[0].default_memory
    for use in (buffer.__dlpack__, buffer.__dlpack_device__, lambda: client.put(buffer, copy=None)):
        with pytest.raises(errors.FailedPreconditionError, match="was deleted"):
            use()
