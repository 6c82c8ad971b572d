import os
import signal
import sys
import threading

import pytest

import xlaplug
from support.jobs import eventually, is_gone, script
from support.plugins import plugin_for
from xlaplug import errors


def test_results_come_back_in_order():
    def work(rank, offset):
        with xlaplug.Coordinator.start() as coordinator:
            coordinator.put(f"from{rank}", str(rank + offset))
            return int(coordinator.get(f"from{(rank + 1) % 3}"))

    before = dict(os.environ)
    assert xlaplug.spawn(work, (10,), nprocs=3) == [11, 12, 10]
    assert dict(os.environ) == before


def test_a_plugin_that_only_this_process_knows(cpu_library):
    plugin = plugin_for(
        cpu_library,
        physical_chip_count=lambda: 2,
        client_create_options=lambda: {"cpu_device_count": xlaplug.World.from_env().rank + 1},
    )
    assert xlaplug.spawn(lambda: len(xlaplug.create_client().devices), plugin=plugin) == [1, 2]


def test_a_ranks_exception_is_the_cause():
    def work(rank):
        with xlaplug.Coordinator.start() as coordinator:
            return {}["missing"] if rank else coordinator.barrier()

    with pytest.raises(errors.RankFailedError, match=r"(?s)Rank 1 exited.*KeyError") as caught:
        xlaplug.spawn(work, nprocs=2)
    assert (caught.value.rank, type(caught.value.__cause__)) == (1, KeyError)


def test_values_that_cannot_be_sent():
    lock = threading.Lock()
    with pytest.raises(errors.InvalidArgumentError, match="Cannot send the function"):
        xlaplug.spawn(lambda: lock)
    with pytest.raises(errors.RankFailedError, match="Cannot send the function's result"):
        xlaplug.spawn(lambda: threading.Lock())
    with pytest.raises(errors.InvalidArgumentError, match="cannot take the rank"):
        xlaplug.spawn(lambda a, b: None)


@pytest.mark.slow
def test_a_module_that_spawns_as_it_is_imported(job, site):
    site.file("eager.py", "import xlaplug\ndef work(): pass\nxlaplug.spawn(work)")
    process = job.run(sys.executable, "-c", "import eager")
    assert process.end() == 1
    assert "spawn() was called while a rank imported" in process.err


def test_a_rank_can_pickle_what_the_script_defines(job):
    code = """
        import pickle
        class Config: pass
        say(xlaplug.spawn(lambda: type(pickle.loads(pickle.dumps(Config()))).__name__))
    """
    assert job.run(sys.executable, "-c", script(code)).succeeds() == "['Config']\n"


def test_ctrl_c(job):
    code = script("xlaplug.spawn(lambda: (print('running'), time.sleep(300)), nprocs=2)")
    parent = job.run(sys.executable, "-c", code)
    parent.hear("running", times=2)
    descendants = parent.handle.children(recursive=True)
    parent.handle.send_signal(signal.SIGINT)
    assert parent.end() == -signal.SIGINT
    eventually(lambda: all(map(is_gone, descendants)))


def test_a_rank_that_outlasts_the_grace_is_named_before_the_signal_ends_the_caller(job):
    code = """
        def work():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            print("running")
            time.sleep(300)
        xlaplug.spawn(work, nprocs=1, grace=0.1)
    """
    parent = job.run(sys.executable, "-c", script(code))
    parent.hear("running")
    parent.handle.terminate()
    assert parent.end() == -signal.SIGTERM
    assert "Rank 0 was killed" in parent.err and "`grace` in spawn" in parent.err
