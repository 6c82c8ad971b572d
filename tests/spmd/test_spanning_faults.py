"""The processes of a mesh disagree, die or are late."""

import re

import pytest

from support.programs import SUM_OF_TWO_REPLICAS
from support.spanning import QUIET, START


def test_ranks_that_disagree_are_named(job):
    code = """
        is_odd_one = rank == 1
        attempt(lambda: mesh.compile(scaling(3 if is_odd_one else 2)))
        attempt(lambda: spmd.all_reduce(x, op="max" if is_odd_one else "sum"))
        attempt(lambda: spmd.all_gather(x) if is_odd_one else mesh.put(1))
        double, triple = (mesh.compile(scaling(n, location=rank)) for n in (2, 3))
        attempt(lambda: (triple if is_odd_one else double)(x))
        say(np.asarray(double(x)[0]))
        attempt(lambda: mesh.put(np.full(3, is_odd_one), "x"))
        attempt(lambda: double(np.full(3, is_odd_one, np.float32)))
        attempt(lambda: mesh.from_shards([np.ones(1 + is_odd_one)]))
        attempt(lambda: spmd.Generator(seed=int(is_odd_one)).normal(mesh, 3))
        turned = spmd.Mesh(client, x=3, devices=client.all_devices[:: -1 if is_odd_one else 1])
        attempt(lambda: turned.compile(scaling(2)))
        attempt(lambda: mesh.from_shards([np.array(is_odd_one)], ()))
        say(float(spmd.all_reduce(x)))
    """
    outputs = {process.succeeds() for process in job.ranks(3, START, code, **QUIET)}
    (output,) = outputs
    *lines, replicas, total = output.splitlines()
    assert (lines.pop(4), total) == ("[2. 4. 6.]", "6.0")
    assert "The shards of ranks 0 and 1 differ" in replicas
    works = [
        ('compile the program "scale"', 'compile the program "scale"'),
        ("compile all-reduce of float32[1]", "compile all-reduce of float32[1]"),
        ("put int64[]", "compile all-gather of float32[1]"),
        ('run the program "scale"', 'run the program "scale"'),
        ("put bool[3]", "mesh.from_shards"),
        ("pass float32[3]", "as argument 0"),
        ("join shards of float64[1]", "join shards of float64[2]"),
        ("draw normal float32[3]", "seed=1"),
        ("compile the program", "[4096, 2048, 0]"),
    ]
    for line, (of_most, of_one) in zip(lines, works, strict=True):
        most, _, one = line.partition("; rank 1 is about to ")
        assert most.startswith("FailedPreconditionError")
        assert f"ranks 0, 2 are about to {of_most}" in most and of_one in one


def test_a_rank_that_compiles_while_the_others_run_is_named(job):
    code = """
        spmd.all_reduce(x).block_until_ready()
        attempt(lambda: float(spmd.all_reduce(x, op="prod" if rank else "sum")))
        Coordinator.current().barrier()
    """
    for process in job.ranks(2, START, code):
        named = "rank 0 is about to run all-reduce .*; rank 1 is about to compile all-reduce"
        assert re.match(f"FailedPreconditionError.*{named}", process.succeeds())


@pytest.mark.parametrize("other", ['counts, op="max"', "wide"])
def test_ranks_that_run_different_compiled_collectives_are_named(job, other):
    code = f"""
        counts, wide = mesh.put([1, 2, 3], "x"), mesh.put(np.arange(3000), "x")
        calls = [lambda: spmd.all_reduce(counts), lambda: spmd.all_reduce({other})]
        for call in calls:
            call().block_until_ready()
        attempt(lambda: np.asarray(calls[rank == 1]()))
        attempt(lambda: mesh.put(1))
        Coordinator.current().barrier()
    """
    for process in job.ranks(3, START, code):
        run, later = process.succeeds().splitlines()
        assert re.match("FailedPrecondition.*different collectives: ranks 0, 2 against rank 1", run)
        assert re.match("FailedPrecondition.*; rank 1 is about to go on after 3 run", later)


def test_a_mesh_of_each_process_is_not_taken_for_one_that_they_share(job):
    code = """
        own = spmd.Mesh(client, devices=client.devices).put([1.0, 2.0])
        attempt(lambda: mesh.put(own))
        attempt(lambda: mesh.put(mesh[rank].put([1.0, 2.0])))
        say(np.asarray(mesh.put(np.asarray(own))))
    """
    for process in job.ranks(2, START, code):
        *refusals, copied = process.succeeds().splitlines()
        assert [x.count("about to move") for x in refusals] == [2, 2] and copied == "[1. 2.]"


def test_correct_programs_are_not_refused(job):
    code = """
        import threading
        def place(count):
            for step in range(30):
                mesh.put(np.full(count, step)), count == 1 and spmd.all_reduce(x)
        prefetch = threading.Thread(target=place, args=[2])
        prefetch.start(), place(1), prefetch.join()
        mesh.from_shards([np.array([0.0, np.nan]) * (-1) ** rank], ())
        # The wait is long enough for the other rank to look for a disagreement.
        spmd.all_reduce(x), time.sleep(2.5 * rank)
        say(float(mesh.put(7)))
    """
    assert [process.succeeds() for process in job.ranks(2, START, code)] == ["7.0\n"] * 2


def test_a_rank_that_never_compiles_is_named(job):
    code = """
        coordinator = Coordinator.start(timeout=1)
        if rank != 2:
            attempt(lambda: mesh.compile(scaling(2)))
            attempt(lambda: mesh.put(1))
        coordinator.barrier(timeout=60)
    """
    for process in job.ranks(3, START, code)[:2]:
        late, after = process.succeeds().splitlines()
        assert re.match("DeadlineExceededError.*After 1 s, rank 2 had not come.* compile", late)
        assert re.match("FailedPreconditionError.*out of step", after)


def test_a_rank_that_ends_before_compiling_is_named(job):
    first, second = job.ranks(2, START, "rank or mesh.compile(scaling(2))")
    assert "Rank 1 left the job, while rank 0 waited to compile" in first.raises(
        "RankFailedError", 1
    )
    assert second.succeeds() == ""


@pytest.mark.parametrize("victim", [0, 2])
def test_a_rank_that_dies_fails_a_collective_on_all_others(job, victim):
    # No survivor exits before all have the error, so that none is woken by another's exit.
    code = f"""
        counts = mesh.put(np.arange(4), "x")
        spmd.all_reduce(counts).block_until_ready()
        total = rank == {victim} or spmd.all_reduce(counts)
        say("waiting")
        rank == {victim} and time.sleep(300)
        attempt(lambda: np.asarray(total.shards[rank]))
        attempt(total.block_until_ready)
        say("own", int(spmd.all_reduce(spmd.Mesh(client).put(5)))), input()
        spmd.all_reduce(counts)
    """
    ranks = job.ranks(4, START, code)
    for process in ranks:
        process.hear("waiting")
    ranks.pop(victim).popen.kill()
    for process in ranks:
        process.hear("own 5")
        assert len(re.findall(f"RankFailedError .Rank {victim} ", process.out)) == 2, process.out
    for process in ranks:
        process.go_on()
        process.raises("RankFailedError", victim)


def test_a_rank_that_dies_before_its_first_collective(job):
    code = f"""
        exe = client.compile({SUM_OF_TWO_REPLICAS!r})
        total = rank or exe(np.ones(8, np.float32))[0]
        Coordinator.current().barrier()
        os._exit(3) if rank else np.asarray(total)
    """
    job.ranks(2, START, code)[0].raises("RankFailedError", 1)


def test_a_rank_that_ends_early_fails_the_collective(job):
    code = "for _ in range(2 - rank): spmd.all_reduce(x).block_until_ready()"
    first, second = job.ranks(2, START, code)
    assert "Rank 1 has stopped running programs" in first.raises("AbortedError", None)
    assert second.succeeds() == ""


def test_a_wait_for_a_slow_rank_can_be_ended_and_taken_up_again(job):
    code = """
        spmd.all_reduce(x).block_until_ready()
        rank and Coordinator.current().barrier()
        total = spmd.all_reduce(x)
        if not rank:
            attempt(lambda: total.block_until_ready(timeout=0.1))
            try:
                signal.signal(signal.SIGALRM, signal.default_int_handler), signal.alarm(1)
                total.block_until_ready()
            except KeyboardInterrupt:
                Coordinator.current().barrier()
        say(float(total))
    """
    first, second = job.ranks(2, START, code)
    assert re.fullmatch("DeadlineExceededError .*\n3.0\n", first.succeeds())
    assert second.succeeds() == "3.0\n"


def test_an_exit_finishes_the_collectives_that_others_wait_for(job):
    code = """
        spmd.all_reduce(x).block_until_ready()
        rank and time.sleep(1)
        totals = [spmd.all_reduce(x) for _ in range(50)]
        rank and say({float(total) for total in totals})
    """
    assert [process.succeeds() for process in job.ranks(2, START, code)] == ["", "{3.0}\n"]


def test_an_exception_ends_a_rank_that_is_inside_a_collective(job):
    code = """
        spmd.all_reduce(x).block_until_ready()
        if rank:
            spmd.all_reduce(x), mesh.select(y=0)
        Coordinator.current().barrier()
    """
    first, second = job.ranks(2, START, code)
    second.raises("InvalidArgumentError", None)
    first.raises("RankFailedError", 1)


@pytest.mark.slow
def test_a_rank_that_fails_during_a_long_computation_does_not_abort(job):
    code = """
        import jax
        axes = jax.sharding.AbstractMesh((2,), ("x",))
        def slow(x):
            x = jax.lax.fori_loop(0, 3 * 10**8, lambda _, x: jax.lax.sin(x), x)
            return jax.lax.psum(x, "x")
        mapped = jax.shard_map(slow, mesh=axes, in_specs=jax.P("x"), out_specs=jax.P("x"))
        like = jax.ShapeDtypeStruct((2,), "f", sharding=jax.NamedSharding(axes, jax.P("x")))
        mesh.compile(jax.jit(mapped).trace(like).lower(lowering_platforms=("cpu",)).as_text())(x)
        time.sleep(0.5), mesh.select(y=0)
    """
    for process in job.ranks(2, START, code, **QUIET):
        process.raises("InvalidArgumentError", None)


@pytest.mark.slow
def test_an_exit_does_not_wait_for_ever_for_ranks_that_never_come(job):
    code = """
        spmd.all_reduce(x).block_until_ready()
        (spmd.all_reduce(x), sys.exit(3)) if rank else Coordinator.current().barrier()
    """
    first, second = job.ranks(2, START, code)
    first.raises("RankFailedError", 1)
    assert second.end() == 3


@pytest.mark.slow
def test_a_rank_may_be_later_than_gloo_would_wait(job):
    code = f"""
        exe = client.compile({SUM_OF_TWO_REPLICAS!r})
        time.sleep(33 * rank)
        say(np.asarray(exe(np.ones(8, np.float32))[0])[0])
    """
    for process in job.ranks(2, START, code):
        assert process.succeeds() == "2.0\n"
