"""A plugin's key-value callbacks. The fake stands in for CUDA, which needs a GPU to use them."""

import gc
import os
import signal

import pytest

import xlaplug
from support.plugins import plugin_for
from support.processes import document_of, run_cli
from xlaplug import errors


@pytest.fixture
def cuda(site, fake):
    """Return the start of a script in which `exchanged()` is what the plugin got from each rank."""
    library = site.library("jax_plugins/xla_cuda13/xla_cuda_plugin.so", fake)
    return f"""
        import ctypes
        os.environ["PJRT_DEVICE"] = "cuda"
        control = ctypes.CDLL({str(library)!r})
        control.FakeExchanged.restype = ctypes.c_char_p
        exchanged = lambda: control.FakeExchanged().decode()
    """


def test_several_clients_in_one_job(job, cuda):
    code = """
        for base in (10, 20):
            client = xlaplug.create_client(options={"tag": xlaplug.Unchecked(base + rank)})
            say(exchanged())
        with Coordinator.start() as c:
            assert c is Coordinator.current()
            c.barrier()
        assert control.FakeLateGet(0) == 0
    """
    for process in job.ranks(3, cuda, code):
        assert process.succeeds() == "10 11 12 \n20 21 22 \n"


@pytest.mark.slow
def test_a_later_start_keeps_its_time_out_and_reports_a_failure(job, cuda):
    code = """
        xlaplug.create_client()
        try:
            with Coordinator.start(timeout=0.1) as c:
                c.get("never", None if rank else 600)
        except errors.DeadlineExceededError:
            input()
    """
    zero, _ = job.ranks(2, cuda, code)
    assert "failed: xlaplug.errors.DeadlineExceededError" in zero.raises("RankFailedError", 1)


def test_an_open_coordinator_is_used_until_it_is_closed(job, cuda):
    code = """
        with Coordinator.start():
            client = xlaplug.create_client()
        say(exchanged(), control.FakeLateGet(0))
    """
    for process in job.ranks(2, cuda, code):
        assert process.succeeds() == f"0 1  {errors.FailedPreconditionError.code}\n"


def test_a_rank_fails_while_the_plugin_waits_for_it(job, cuda):
    zero = job.rank(0, 2, cuda, "xlaplug.create_client()")
    job.rank(1, 2, cuda, "xlaplug.create_client()", FAKE_PJRT_FAULT="PJRT_Client_Create:9")
    assert "Cannot create a client of the plugin cuda. Rank 1" in zero.raises("RankFailedError", 1)


def test_ctrl_c_while_the_plugins_threads_wait(job, cuda):
    zero = job.rank(0, 2, cuda, "xlaplug.create_client()")
    one = job.rank(
        1,
        2,
        r"c = Coordinator.start(); c.get(b'xlaplug/cuda/1/node//\0\xff0'); say('asked'); input()",
    )
    one.hear("asked")
    zero.handle.send_signal(signal.SIGINT)
    assert zero.end() == -signal.SIGINT


@pytest.mark.parametrize("key", [0, 5], ids=["busy", "waiting"])
@pytest.mark.slow
def test_exit_while_a_plugins_thread_uses_the_store(job, cuda, key):
    code = f"client = xlaplug.create_client(); control.FakeKeepGetting({key}); time.sleep(0.1)"
    for process in job.ranks(2, cuda, code):
        process.succeeds()


def test_a_probe_does_not_wait_for_the_job(cuda, machine):
    machine.gpus(1)
    document = document_of(run_cli("info", "cuda", "--json", RANK=1, WORLD_SIZE=2))
    assert len(document["devices"]) == 2


class DictStore(dict):
    put = dict.__setitem__
    try_get = dict.get

    def get(self, key, timeout):
        if key not in self:
            raise TimeoutError
        return self[key]


def test_any_other_store(fake):
    store = DictStore()
    plugin = plugin_for(fake, requires_xla_coordinator=lambda: True)
    client = xlaplug.create_client(plugin, {"num_nodes": 1, "tag": 7}, store=store)
    assert store == {b"xlaplug/acme/1/node//\0\xff0": b"\x007"}
    assert xlaplug.Coordinator.current() is None
    assert fake.control.FakeLateGet(0) == 0
    del client
    gc.collect()
    assert fake.control.FakeLateGet(0) == errors.FailedPreconditionError.code


def test_a_restart_does_not_read_the_keys_of_the_attempt_before(fake):
    os.environ.update(TORCHELASTIC_RESTART_COUNT="2", GROUP_WORLD_SIZE="1")
    xlaplug.create_client(
        plugin_for(fake), {"num_nodes": 1, "tag": 7}, store=(store := DictStore())
    )
    assert list(store) == [b"xlaplug/acme/1/restart-2/node//\0\xff0"]


def test_a_store_lets_cuda_have_peers_outside_a_job(cuda):
    with pytest.raises(errors.DeadlineExceededError, match="No rank put the key"):
        xlaplug.create_client("cuda", {"num_nodes": 2}, store=DictStore())


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"put": lambda *_: 1 / 0}, r"put\(\).*ZeroDivisionError"),
        ({"get": lambda *_: "text"}, "returned str instead of bytes"),
        ({"try_get": None}, "is not a store"),
    ],
)
def test_a_broken_store(fake, members, message):
    with pytest.raises(xlaplug.Error, match=message):
        xlaplug.create_client(fake, {"num_nodes": 1}, store=type("Bad", (DictStore,), members)())
    assert fake.control.FakeLiveHandles() == 0


def test_the_real_cpu_plugin_in_a_job(job, cpu_library):
    code = f"""
        class Plugin(xlaplug.DevicePlugin):
            library_path = lambda self: {cpu_library!r}
            requires_xla_coordinator = lambda self: True
        client = xlaplug.create_client(Plugin())
        say(float(client.put(2.5)), Coordinator.current().world.size)
    """
    assert [process.succeeds() for process in job.ranks(2, code)] == ["2.5 2\n"] * 2


def test_a_plugin_that_needs_no_store_gets_no_callbacks(fake):
    os.environ.update(RANK="1", WORLD_SIZE="2")
    xlaplug.create_client(fake)
    assert fake.exchanged() == "no store"
