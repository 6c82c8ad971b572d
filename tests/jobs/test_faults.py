"""Each way in which jaxlib's service, used bare, aborts or hangs."""

import os
import signal
import socket

import pytest

from support.jobs import eventually, is_gone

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


def test_all_absent_ranks_are_named_to_all(job):
    patient = job.rank(0, 12, JOIN)
    job.wait_for_ranks(patient.server(), 1)
    hasty = job.rank(2, 12, "Coordinator.start(timeout=1)")
    for process in (patient, hasty):
        assert "ranks 1, 3-11 of 12 had not joined" in process.raises("DeadlineExceededError")


def test_rank_0_never_starts(job):
    text = job.rank(1, 2, "Coordinator.start(timeout=0.2)").raises("DeadlineExceededError")
    assert f"rank 0 at 127.0.0.1:{job.port}, but nothing answers" in text


def test_rank_0_starts_late(job):
    early = job.rank(1, 2, "say('waiting')", MEET)
    early.hear("waiting")
    assert job.rank(0, 2, "time.sleep(0.5)", MEET).succeeds() == "met\n"
    early.succeeds()


def test_a_rank_is_killed(job):
    *survivors, victim = stuck_ranks(job)
    victim.handle.kill()
    for process in survivors:
        assert f"Rank 2 (process {victim.popen.pid} on" in process.raises("RankFailedError", 2)


@pytest.mark.parametrize("victims", ["rank 0", "server", "rank 0 and server"])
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
    # One that is not waiting is left to finish.
    two.go_on()
    two.succeeds()
    eventually(lambda: is_gone(server))


def test_a_rank_dies_during_the_roll_call(job):
    zero, one = job.rank(0, 3, JOIN), job.rank(1, 3, JOIN)
    job.wait_for_ranks(zero.server(), 2)
    one.handle.kill()
    zero.raises("RankFailedError", 1)


def test_a_rank_dies_between_the_roll_call_and_connecting(job):
    doomed = """
        from xlaplug.coordinator.jaxlib_client import JaxlibClient
        JaxlibClient.connect = lambda *_: (time.sleep(1), os._exit(9))
    """
    zero = job.rank(0, 2, JOIN)
    job.rank(1, 2, doomed, JOIN)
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
    ("ending", "told"),
    [
        ("c = Coordinator.start(); sys.exit(3)", "exited with status 3"),
        ("c = Coordinator.start(); raise SystemExit('no data')", "exited with status 1"),
        ("c = Coordinator.start(); {}['x']", "exited with status 1: KeyError"),
        ("with Coordinator.start(): 1 / 0", "failed: ZeroDivisionError"),
        ("with Coordinator.start(): sys.exit(3)", "failed: SystemExit: 3"),
        ("with Coordinator.start(): sys.exit(0)", "left the job without reaching the barrier"),
        ("c = Coordinator.start()", "left the job without reaching the barrier"),
    ],
)
def test_how_a_rank_ended_is_told_to_the_rest(job, ending, told):
    waiting, ended = job.rank(0, 2, MEET), job.rank(1, 2, ending)
    assert told in waiting.raises("RankFailedError", 1)
    assert ended.end() >= 0


@pytest.mark.parametrize(
    ("rank", "size", "code", "kind", "told"),
    [
        (1, 3, JOIN, "AlreadyExistsError", "Two processes claim rank 1"),
        (0, 3, JOIN, "UnavailableError", "(an xlaplug coordinator)"),
        (2, 4, JOIN, "InvalidArgumentError", "world size of 4, but rank 0 has 3"),
        (2, 3, "Coordinator.start(preemption_sync=True)", "InvalidArgumentError", "disagree"),
        (
            2,
            3,
            f"os.environ['XLAPLUG_JOB_ID'] = 'b'; {JOIN}",
            "PermissionDeniedError",
            "another job",
        ),
    ],
    ids=["same rank", "second rank 0", "other size", "other terms", "other job"],
)
def test_an_intruder_is_turned_away_and_the_job_goes_on(job, rank, size, code, kind, told):
    ranks = [job.rank(number, 3, MEET, XLAPLUG_JOB_ID="a") for number in range(2)]
    job.wait_for_ranks(ranks[0].server(), 2)
    assert told in job.rank(rank, size, code, XLAPLUG_JOB_ID="a").raises(kind)
    ranks.append(job.rank(2, 3, MEET, XLAPLUG_JOB_ID="a"))
    assert [process.succeeds() for process in ranks] == ["met\n"] * 3


def test_the_time_out_tells_who_was_turned_away(job):
    zero = job.rank(0, 3, JOIN)
    job.rank(1, 2, JOIN).raises("InvalidArgumentError")
    job.rank(2, 3, "Coordinator.start(timeout=1)")
    assert "Rejected: Rank 1" in zero.raises("DeadlineExceededError")


def test_another_listener_holds_the_port(job):
    with socket.create_server(("127.0.0.1", job.port)) as listener:
        assert f"in use by process {os.getpid()}" in job.rank(0, 2, JOIN).raises("UnavailableError")
        waiting = job.rank(1, 2, JOIN)
        listener.settimeout(60)
        with listener.accept()[0] as connection:
            connection.sendall(b"SSH-2.0-OpenSSH\r\n")
            assert "not an xlaplug coordinator" in waiting.raises("UnavailableError")
        silent = job.rank(1, 2, "Coordinator.start(timeout=0.3)")
        assert "does not answer as a coordinator" in silent.raises("DeadlineExceededError")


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
    zero = job.rank(0, 2, JOIN, "input()")
    one = job.rank(1, 2, JOIN, f"say('joined'); {call}")
    one.hear("joined")
    if "put" in call:
        zero.server().suspend()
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


def test_a_paused_rank_is_not_taken_for_dead(job):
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
