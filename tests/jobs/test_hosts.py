"""Jobs across two hosts."""

import pytest

pytestmark = pytest.mark.cluster

MEET = "c = Coordinator.start(); c.barrier(); say('met')"


@pytest.fixture
def node(job, network):
    def launch(index, code, address=network.ipv4[0]):
        shape = ("-n", 2, "--nnodes", 2, "--node-rank", index, "--address", address)
        return job.launch(*shape, "--grace", 1, code=code, on=network.host(index))

    return launch


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
@pytest.mark.slow
def test_the_second_host_can_finish_last(node, network, family):
    code = f"""
        {MEET}
        if rank >= 2: time.sleep(1), c.put(f"late{{rank}}", ""), c.get(f"late{{5 - rank}}")
    """
    launchers = [node(index, code, getattr(network, family)[0]) for index in (1, 0)]
    lines = sorted(line for launcher in launchers for line in launcher.succeeds().splitlines())
    assert lines == [f"[rank {rank}] met" for rank in range(4)]


@pytest.mark.slow
def test_a_failure_stops_the_other_host_too(node):
    first, second = (
        node(i, f"{MEET}; sys.exit(5) if rank == 3 else time.sleep(300)") for i in (0, 1)
    )
    assert (first.end(), second.end()) == (1, 5)
    assert "failed on another host. Rank 3" in first.err


def pair(job, network, code, link_timeout):
    variables = {"MASTER_ADDR": network.ipv4[0], "XLAPLUG_COORDINATOR_LINK_TIMEOUT": link_timeout}
    ranks = [job.rank(i, 2, MEET, code, on=network.host(i), **variables) for i in (0, 1)]
    for process in ranks:
        process.hear("met")
    return ranks


@pytest.mark.parametrize("call", ["c.get('never')", "c.put('big', bytes(1 << 24))"])
@pytest.mark.slow
def test_a_cut_link_is_an_error_on_both_sides(job, network, call):
    near, far = pair(job, network, f"(input(), {call}) if rank else c.barrier()", link_timeout=2)
    network.set_link("down")
    far.go_on()
    assert "unreachable for 2 s" in near.raises("RankFailedError", 1)
    assert "unreachable for 2 s" in far.raises("RankFailedError", 0)


@pytest.mark.slow
def test_a_link_that_comes_back_in_time(job, network):
    near, far = pair(job, network, "input(); say('asking'); c.barrier()", link_timeout=30)
    network.set_link("down")
    for process in (near, far):
        process.go_on()
        process.hear("asking")
    network.set_link("up")
    near.succeeds(), far.succeeds()


@pytest.mark.slow
def test_an_address_that_is_not_rank_0s_own(job, network):
    """This happens behind NAT. Rank 0 then listens on every interface."""
    zero = job.rank(0, 2, MEET, on=network.host(0), MASTER_ADDR="10.77.0.99")
    job.rank(1, 2, MEET, on=network.host(1), MASTER_ADDR=network.ipv6[0]).succeeds()
    zero.succeeds()


@pytest.mark.slow
def test_open_mpi_4_lists_an_unreachable_address_first(job, network):
    def start(rank):
        own = {"RANK": rank, "SIZE": 2, "LOCAL_RANK": 0, "LOCAL_SIZE": 1}
        variables = {f"OMPI_COMM_WORLD_{name}": value for name, value in own.items()}
        uri = f"1.0;tcp://172.17.0.1,{network.ipv4[0]}:4000"
        return job.rank("", "", MEET, on=network.host(rank), OMPI_MCA_orte_hnp_uri=uri, **variables)

    assert [process.succeeds() for process in [start(0), start(1)]] == ["met\n"] * 2


def test_a_name_that_does_not_resolve(job, network):
    code = "Coordinator.start(timeout=0.2)"
    process = job.rank(1, 2, code, on=network.host(1), MASTER_ADDR="head.invalid")
    assert "its name does not resolve" in process.raises("DeadlineExceededError")
