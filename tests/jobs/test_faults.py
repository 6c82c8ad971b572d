"""The faults on which jaxlib's service would abort or hang if it were used directly."""

import os
import signal
import socket
from contextlib import ExitStack

import pytest

from support.jobs import eventually, is_gone, on_each
from xlaplug import Coordinator, errors

JOIN = "c = Coordinator.start()"
MEET = "c = Coordinator.start(); c.barrier(); say('met')"
STUCK = """
    c = Coordinator.start()
    c.barrier("all here")
    say("joined")
    if rank == 0: c.barrier("never")
    if rank == 1: c.get("never")
    if rank == 2: input()
"""


def stuck_ranks(job):
    ranks = job.ranks(3, STUCK)
    for process in ranks:
        process.hear("joined")
    return ranks


def test_every_rank_is_told_all_absent_ranks(job):
    patient = job.join_on_thread(0, 12)
    job.wait_for_ranks(job.server(), 1)
    for joining in (patient, job.join_on_thread(2, 12, timeout=0.2)):
        with pytest.raises(
            errors.DeadlineExceededError, match="ranks 1, 3-11 of 12 had not joined"
        ):
            joining.result()


def test_rank_0_never_starts(job):
    message = f"rank 0 at 127.0.0.1:{job.port}, but nothing answers"
    with pytest.raises(errors.DeadlineExceededError, match=message):
        job.join(1, 2, timeout=0.2)


def test_rank_0_starts_late(job):
    early = job.join_on_thread(1, 2)
    with pytest.raises(TimeoutError):
        early.result(0.2)
    on_each([job.join(0, 2), early.result()], Coordinator.barrier)


def test_a_rank_is_killed(job):
    *survivors, victim = stuck_ranks(job)
    victim.handle.kill()
    for process in survivors:
        assert f"Rank 2 (process {victim.popen.pid} on" in process.raises("RankFailedError", 2)


@pytest.mark.parametrize(
    "victims",
    [
        pytest.param("rank 0", marks=pytest.mark.slow),
        "server",
        pytest.param("rank 0 and server", marks=pytest.mark.slow),
    ],
)
def test_rank_0_or_its_server_is_killed(job, victims):
    zero, one, two = stuck_ranks(job)
    server = zero.server()
    if "server" in victims:
        server.kill()
    if "rank 0" in victims:
        zero.handle.kill()
    else:
        zero.raises("RankFailedError", 0)
    one.raises("RankFailedError", 0)
    # A rank that is not waiting can finish normally.
    two.go_on()
    two.succeeds()
    eventually(lambda: is_gone(server))


def test_a_rank_dies_while_others_are_still_joining(job):
    zero, one = job.join_on_thread(0, 3), job.rank(1, 3, JOIN)
    job.wait_for_ranks(job.server(), 2)
    one.handle.kill()
    assert (type(zero.exception()), zero.exception().rank) == (errors.RankFailedError, 1)


@pytest.mark.slow
def test_a_rank_dies_after_it_is_admitted_but_before_it_connects(job):
    die_at_connect = """
        from xlaplug._distributed.coordinator.jaxlib_client import JaxlibClient
        JaxlibClient.connect = lambda *_: (time.sleep(1), os._exit(9))
    """
    zero = job.rank(0, 2, JOIN)
    job.rank(1, 2, die_at_connect, JOIN)
    zero.raises("RankFailedError", 1)


def test_what_a_rank_did_before_it_died_still_counts(job):
    zero, _ = job.ranks(
        2,
        JOIN,
        """
        if rank == 1: c.put("last", "words")
        c.barrier()
        if rank == 1: os._exit(9)
        try:
            while c.try_get("never") is None: pass
        except errors.RankFailedError:
            say(c.get("last"))
        """,
    )
    assert zero.succeeds() == "b'words'\n"


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("c = Coordinator.start(); sys.exit(3)", "exited with status 3"),
        pytest.param(
            "c = Coordinator.start(); raise SystemExit('no data')",
            "exited with status 1",
            marks=pytest.mark.slow,
        ),
        ("c = Coordinator.start(); {}['x']", "exited with status 1: KeyError"),
        ("with Coordinator.start(): 1 / 0", "failed: ZeroDivisionError"),
        pytest.param(
            "with Coordinator.start(): sys.exit(3)", "failed: SystemExit: 3", marks=pytest.mark.slow
        ),
        pytest.param(
            "with Coordinator.start(): sys.exit(0)",
            "left the job without reaching the barrier",
            marks=pytest.mark.slow,
        ),
        ("c = Coordinator.start()", "left the job without reaching the barrier"),
    ],
)
def test_the_other_ranks_learn_how_a_rank_ended(job, ending, message):
    ended = job.rank(1, 2, ending)
    with pytest.raises(errors.RankFailedError, match=message) as caught:
        job.join(0, 2).barrier()
    assert caught.value.rank == 1
    assert ended.end() >= 0


def test_wrong_processes_are_rejected_and_the_job_goes_on(job):
    joining = [job.join_on_thread(rank, 3, job_id="a") for rank in range(2)]
    job.wait_for_ranks(job.server(), 2)
    for rank, size, options, kind, message in [
        (1, 3, {}, errors.AlreadyExistsError, "Two processes claim rank 1"),
        (0, 3, {}, errors.UnavailableError, r"\(an xlaplug coordinator\)"),
        (2, 4, {}, errors.InvalidArgumentError, "world size of 4, but rank 0 has 3"),
        (2, 3, {"preemption_sync": True}, errors.InvalidArgumentError, "disagree"),
        (2, 3, {"job_id": "b"}, errors.PermissionDeniedError, "another job"),
    ]:
        with pytest.raises(kind, match=message):
            job.join(rank, size, **{"job_id": "a", **options})
    ranks = [job.join(2, 3, job_id="a"), *(future.result() for future in joining)]
    on_each(ranks, Coordinator.barrier)


def test_a_time_out_lists_the_rejected_processes(job):
    zero = job.join_on_thread(0, 3)
    with pytest.raises(errors.InvalidArgumentError):
        job.join(1, 2)
    job.wait_for_ranks(job.server(), 1)
    job.join_on_thread(2, 3, timeout=0.2)
    with pytest.raises(errors.DeadlineExceededError, match="Rejected: Rank 1"):
        zero.result()


def test_another_listener_holds_the_port(job):
    with socket.create_server(("127.0.0.1", job.port)) as listener:
        with pytest.raises(errors.UnavailableError, match=f"in use by process {os.getpid()}"):
            job.join(0, 2)
        waiting = job.join_on_thread(1, 2)
        listener.settimeout(60)
        with listener.accept()[0] as connection:
            connection.sendall(b"SSH-2.0-OpenSSH\r\n")
            with pytest.raises(errors.UnavailableError, match="not an xlaplug coordinator"):
                waiting.result()
        with pytest.raises(errors.DeadlineExceededError, match="does not answer as a coordinator"):
            job.join(1, 2, timeout=0.3)


def test_proxy_variables_change_nothing(job):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        for process in job.ranks(2, MEET, http_proxy=url, https_proxy=url, grpc_proxy=url):
            process.succeeds()
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_exit_without_closing_while_threads_wait(job):
    code = """
        import threading
        def wait():
            try:
                while True: c.get("never", 0.001)
            except errors.DeadlineExceededError: wait()
            except xlaplug.Error: pass
        for _ in range(4): threading.Thread(target=wait, daemon=True).start()
        c.barrier()
    """
    for process in job.ranks(2, JOIN, code):
        process.succeeds()


def test_a_forked_child_neither_ends_the_job_nor_hides_a_death(job):
    zero, one = job.ranks(
        2,
        """
        import warnings; warnings.simplefilter("ignore")
        with Coordinator.start() as c:
            if os.fork() == 0:
                try: c.barrier()
                except errors.FailedPreconditionError as error: say(error)
                sys.exit(4)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 4
            c.barrier()
            if rank == 1:
                if os.fork() == 0: input(), os._exit(0)
                os._exit(9)
            c.get("never")
        """,
    )
    zero.raises("RankFailedError", 1)
    assert "was forked from" in zero.out
    one.go_on()


@pytest.mark.parametrize("call", ["c.barrier()", "c.get('never')", "input(); c.put('k', 'v')"])
def test_ctrl_c(job, call):
    one = job.rank(1, 2, JOIN, f"say('joined'); {call}")
    job.join(0, 2)
    one.hear("joined")
    with ExitStack() as stack:
        if "put" in call:
            stack.callback((server := job.server()).resume)
            server.suspend()
            one.go_on()
        eventually(lambda: one.handle.status() == "sleeping")
        one.handle.send_signal(signal.SIGINT)
        assert one.end() == -signal.SIGINT


@pytest.mark.parametrize("rank", [0, 1])
def test_ctrl_c_while_joining(job, rank):
    process = job.rank(rank, 2, "say('joining')", JOIN)
    process.hear("joining")
    server = process.server() if rank == 0 else None
    process.handle.send_signal(signal.SIGINT)
    assert process.end() == -signal.SIGINT
    eventually(lambda: not server or is_gone(server))


@pytest.mark.slow
def test_a_paused_rank_does_not_count_as_dead(job):
    zero, one = job.ranks(
        2,
        JOIN,
        """
        if rank == 1: os.kill(os.getpid(), signal.SIGSTOP)
        else: time.sleep(2.5), say("slept")
        c.barrier()
        """,
        XLAPLUG_COORDINATOR_LINK_TIMEOUT=1,
    )
    zero.hear("slept")
    one.handle.resume()
    zero.succeeds(), one.succeeds()


def test_too_few_descriptors(job):
    code = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))"
    assert "ulimit -Hn 16448" in job.rank(0, 4096, code, JOIN).raises("ResourceExhaustedError")
