"""A rank dies before, during or after the exchange of topologies, and the other gets an error."""

import signal
import sys

import pytest

from support.jobs import script
from support.programs import SUM_OF_TWO_REPLICAS

pytestmark = pytest.mark.gpu

# The plugin opens its GPU after the rank has joined the job, and before it offers its topology.
DEATHS = {
    "before": "Coordinator.start()\nif rank == doomed: os.kill(os.getpid(), 9)",
    "during": "if rank == doomed: os.environ['SIMULATED_CUDA_FAIL'] = 'cuStreamCreate=kill'",
}
CLIENT = f"""
import numpy as np
client = xlaplug.create_client("cuda", {{"preallocate": False}})
total, x = {SUM_OF_TWO_REPLICAS!r}, np.ones(8, np.float32)
"""


@pytest.mark.parametrize("doomed", [0, 1])
@pytest.mark.parametrize("moment", DEATHS)
def test_the_other_rank_gets_no_client(job, simulated_driver, moment, doomed):
    ranks = job.ranks_on_one_host(2, f"doomed = {doomed}", DEATHS[moment], CLIENT)
    assert ranks[doomed].end() == -signal.SIGKILL
    ranks[1 - doomed].raises("RankFailedError", doomed)


@pytest.mark.parametrize("doomed", [0, 1])
def test_after_the_exchange_only_programs_that_span_both_ranks_fail(job, gpus, doomed):
    gpus.require(count=2)
    code = """
        exe = client.compile(total)
        saved = exe.serialize()
        coordinator = Coordinator.start()
        coordinator.barrier()
        if rank == doomed:
            os.kill(os.getpid(), 9)
        with contextlib.suppress(errors.RankFailedError):
            coordinator.barrier()
        for attempt in (lambda: client.compile(total), lambda: client.load(saved), lambda: exe(x)):
            try:
                attempt()
            except errors.RankFailedError as error:
                say("rank", error.rank)
        say(np.asarray(client.put(x)).sum())
    """
    ranks = job.ranks_on_one_host(2, f"import contextlib; doomed = {doomed}", CLIENT, code)
    survivor = ranks[1 - doomed]
    survivor.end()
    assert survivor.out.startswith(f"rank {doomed}\n" * 3 + "8.0\n"), survivor.out + survivor.err


def test_a_rank_that_waits_for_nccls_id_is_woken(job, simulated_driver):
    code = """
        exe = client.compile(total)
        Coordinator.start().barrier()
        np.asarray(exe(x)[0])
    """
    simulated_driver.fail(ncclGetUniqueId="kill")
    zero, one = job.ranks_on_one_host(2, CLIENT, code)
    assert (zero.end(), one.end()) == (-signal.SIGKILL, 1)
    assert "raised RankFailedError 0 " in one.out, one.out + one.err


@pytest.mark.wheels("cuda12-new")
@pytest.mark.parametrize(
    "launcher", ["launch", pytest.param("torchrun", marks=pytest.mark.cluster)]
)
@pytest.mark.parametrize("moment", [*DEATHS, "after"])
def test_the_launcher_ends_the_job(request, job, simulated_driver, launcher, moment, tmp_path):
    path = tmp_path / "job.py"
    after = "os.kill(os.getpid(), 9) if rank else np.asarray(client.compile(total)(x)[0])"
    path.write_text(script("doomed = 1", DEATHS.get(moment, ""), CLIENT, after, "time.sleep(600)"))
    if launcher == "launch":
        process = job.launch("-n", 2, "--", sys.executable, path)
    else:
        process = request.getfixturevalue("torchrun")(path)
    assert process.end() == (128 + signal.SIGKILL if launcher == "launch" else 1)
    assert "SIGKILL" in process.err
