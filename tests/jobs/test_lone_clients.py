"""A client that does not span the job, in code that expects it to."""

import re
import sys
import warnings

import pytest

import xlaplug
from support.programs import DOUBLE, SUM_OF_TWO_REPLICAS
from xlaplug import errors, spmd

WARNING = r"This client of \w+ does not span the job's 2 processes.* such as jaxlib"


@pytest.fixture
def rank_of_two(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")


@pytest.mark.parametrize(
    "use",
    [
        lambda client: client.compile(SUM_OF_TWO_REPLICAS),
        lambda client: client.compile(DOUBLE, replicas=4, devices=client.all_devices),
        lambda client: spmd.Mesh(client, data=4, devices=client.all_devices),
        lambda client: spmd.Mesh(client, data=2, devices=list(client.all_devices)[:2]),
    ],
)
def test_asking_for_the_jobs_devices_warns_only_in_a_job(use, request):
    client = xlaplug.create_client("cpu")
    with warnings.catch_warnings(action="error"):
        use(client)
    request.getfixturevalue("rank_of_two")
    with pytest.warns(RuntimeWarning, match=WARNING):
        use(client)


def test_work_that_is_meant_for_one_process_does_not_warn(rank_of_two):
    client = xlaplug.create_client("cpu")
    with warnings.catch_warnings(action="error"):
        client.compile(DOUBLE)
        client.compile(SUM_OF_TWO_REPLICAS, devices=client.devices[:2])
        mesh = spmd.Mesh(client, data=2, model=2, ranks=xlaplug.World.from_env())
        assert spmd.all_reduce(mesh.put([1, 2], "model"), "model").shards.keys() == {2, 3}


@pytest.mark.slow
def test_jax_is_warned_about_a_python_plugin_that_cannot_span(job, site):
    site.file(
        "lone.py",
        "from xlaplug import sdk\nclass Lone(sdk.PythonPlugin):\n    backend = sdk.Backend\n",
    )
    site.package("lone", "[xlaplug.plugins]\nlone = lone:Lone")
    code = """
        import jax, xlaplug.jax
        coordinator = xlaplug.jax.initialize_distributed()
        say(jax.process_count())
        # JAX tells the client about the other processes from a thread.
        time.sleep(1), coordinator.barrier()
    """
    for process in job.ranks(2, code, JAX_PLATFORMS="lone"):
        assert (process.end(), process.out) == (0, "1\n"), process.err
        assert "This client of lone does not span the job's 2 processes" in process.err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"num_nodes": 2}, "no key-value store"),
        ({"num_nodes": 2, "node_id": 2}, "node_id is 2 and num_nodes is 2"),
    ],
)
def test_jaxlib_refuses_options_of_a_job_that_cannot_meet(options, words):
    with pytest.raises(errors.InvalidArgumentError, match=words):
        xlaplug.create_client("jaxlib", options)


def test_jaxlib_names_the_interfaces_that_exist(job):
    (process, _) = job.ranks(2, "xlaplug.create_client('jaxlib')", GLOO_SOCKET_IFNAME="absent0")
    text = process.raises("InvalidArgumentError", None)
    assert re.search(r"no network interface \W+absent0.* one of .*\blo\b", text)


def test_jaxlib_is_examined_alone_in_a_job(job):
    command = (sys.executable, "-m", "xlaplug_cli", "info", "jaxlib")
    process = job.run(*command, RANK=1, WORLD_SIZE=2, XLA_COORDINATOR_PORT=job.port)
    assert "num_nodes" in process.succeeds()
