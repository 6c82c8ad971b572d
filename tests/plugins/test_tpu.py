import os

import pytest

import xlaplug
from support.plugins import listed, plugin_for
from xlaplug import errors


@pytest.fixture
def tpu():
    return xlaplug.get_plugin("tpu")


@pytest.fixture
def libtpu(site, fake):
    return site.library("libtpu/libtpu.so", fake)


def settings(*names):
    return tuple(os.environ.get(name) for name in names)


def test_counts_chips_and_no_other_google_device(tpu, machine):
    for device in (0x27, 0x5E, 0x62, 0x63, 0x6F, 0x76, 0x83, 0x7C):
        machine.tpus(1, device)
    machine.pci(0x1AE0, 0x42)
    machine.pci(0x10DE, 0x5E)
    assert tpu.physical_chip_count() == 8
    os.environ["TPU_VISIBLE_CHIPS"] = "2, 3"
    assert tpu.physical_chip_count() == 2


def test_the_variable_shadows_the_wheel(libtpu, fake):
    assert listed()["tpu"].library == str(libtpu)
    os.environ["TPU_LIBRARY_PATH"] = str(fake)
    info = listed()["tpu"]
    assert (info.library, info.library_origin) == (str(fake), "TPU_LIBRARY_PATH")
    assert [shadowed.library for shadowed in info.shadowed] == [str(libtpu)]
    os.environ["TPU_LIBRARY_PATH"] = "/absent/libtpu.so"
    with pytest.raises(errors.NotFoundError, match="TPU_LIBRARY_PATH is /absent") as raised:
        xlaplug.create_client("tpu")
    assert raised.value.variable == "TPU_LIBRARY_PATH"


def test_a_missing_library_names_its_package(tpu):
    with pytest.raises(errors.NotFoundError) as raised:
        tpu.library_path()
    assert raised.value.requirement == "jax[tpu]"


@pytest.mark.parametrize("route", ["name", "path", "variable", "class"])
def test_the_metadata_query_is_off_however_libtpu_is_loaded(libtpu, route):
    # The library is the fake, so nothing here could make the query.
    os.environ.update(TPU_SKIP_MDS_QUERY="true", PJRT_LIBRARY_PATH=str(libtpu))
    specs = {"name": "tpu", "path": libtpu, "variable": "library", "class": plugin_for(libtpu)}
    client = xlaplug.create_client(specs[route])
    assert os.environ["TPU_SKIP_MDS_QUERY"] == "1"
    assert not {"node_id", "num_nodes"} & client.create_options.keys()


@pytest.mark.parametrize(
    ("hosts", "host_bounds", "chips", "worker", "rank", "size", "expected"),
    [
        ("localhost", "1,1,1", "2,2,1", 0, 2, 4, ("2,2,1", "8478", "2", "2")),
        ("", "", "", 0, 2, 4, ("2,2,1", "8478", "2", "2")),
        ("", "1,1,1", "2,4,1", 0, 5, 8, ("2,4,1", "8481", "5", "5")),
        ("", "", "4, 2, 1", 0, 5, 8, ("4,2,1", "8481", "5", "5")),
        ("a,b", "1,1,2", "2,2,1", 1, 2, 4, ("2,2,2", "8478", "6", "2")),
    ],
)
def test_one_process_per_chip(tpu, hosts, host_bounds, chips, worker, rank, size, expected):
    os.environ.update(
        TPU_WORKER_HOSTNAMES=hosts,
        TPU_HOST_BOUNDS=host_bounds,
        TPU_CHIPS_PER_HOST_BOUNDS=chips,
        TPU_WORKER_ID=str(worker),
    )
    for _ in range(2):
        tpu.configure_multiprocess(rank, size)
        names = "TPU_PROCESS_BOUNDS", "TPU_PROCESS_PORT", "CLOUD_TPU_TASK_ID", "TPU_VISIBLE_CHIPS"
        assert settings(*names) == expected
    assert settings("TPU_CHIPS_PER_PROCESS_BOUNDS") == ("1,1,1",)
    assert tpu.host_index() == worker


def test_addresses_are_ordered_by_host(tpu):
    os.environ.update(
        TPU_WORKER_HOSTNAMES="a, b",
        TPU_WORKER_ID="0",
        TPU_HOST_BOUNDS="2,1,1",
        TPU_CHIPS_PER_HOST_BOUNDS="1,2,1",
    )
    tpu.configure_multiprocess(0, 2)
    assert settings("TPU_PROCESS_ADDRESSES") == ("a:8476,a:8477,b:8476,b:8477",)


@pytest.mark.parametrize(
    ("variables", "size", "bounds"),
    [
        ({"TPU_PROCESS_BOUNDS": "4,2,1"}, 8, "4,2,1"),
        ({"TPU_ACCELERATOR_TYPE": "v3-32", "TPU_WORKER_HOSTNAMES": "a,b,c,d"}, 4, "4,4,1"),
        ({"TPU_ACCELERATOR_TYPE": "tpu7x-8", "TPU_CHIPS_PER_HOST_BOUNDS": "2,2,1"}, 8, "2,2,1,2"),
        (
            {
                "TPU_PROCESS_BOUNDS": "1,1,2",
                "TPU_CHIPS_PER_PROCESS_BOUNDS": "2,2,1",
                "TPU_WORKER_HOSTNAMES": "a,b",
            },
            4,
            "2,2,2",
        ),
    ],
)
def test_other_sources_of_bounds(tpu, variables, size, bounds):
    os.environ.update(variables, TPU_WORKER_ID="0")
    tpu.configure_multiprocess(1, size)
    assert settings("TPU_PROCESS_BOUNDS") == (bounds,)


def test_part_of_a_host(tpu, machine):
    machine.tpus(4)
    with pytest.raises(errors.InvalidArgumentError, match=r"4 TPU chip.*2 process"):
        tpu.configure_multiprocess(1, 2)
    os.environ.update(TPU_PROCESS_BOUNDS="1,2,1", TPU_VISIBLE_CHIPS="2, 3")
    for _ in range(2):
        tpu.configure_multiprocess(1, 2)
        assert settings("TPU_PROCESS_BOUNDS", "TPU_VISIBLE_CHIPS") == ("1,2,1", "3")


def test_tpu7x_has_a_process_for_each_half_chip(tpu, machine):
    machine.tpus(8, 0x76)
    with pytest.raises(errors.InvalidArgumentError, match=r"4 TPU chip.*Start two processes"):
        tpu.configure_multiprocess(1, 4)
    for _ in range(2):
        tpu.configure_multiprocess(5, 8)
        names = "TPU_PROCESS_BOUNDS", "TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_VISIBLE_CHIPS"
        assert settings(*names) == ("2,2,1,2", "1,1,1,1", "5")


POD = {"TPU_WORKER_HOSTNAMES": "a,b", "TPU_WORKER_ID": "1", "TPU_HOST_BOUNDS": "1,1,2"}


def test_preset_bounds_and_ports_keep_a_job_on_part_of_a_pod(tpu):
    addresses = "localhost:9000,localhost:9001"
    os.environ.update(POD, TPU_PROCESS_BOUNDS="1,2,1", TPU_PROCESS_ADDRESSES=addresses)
    tpu.configure_multiprocess(1, 2)
    names = "TPU_PROCESS_BOUNDS", "TPU_PROCESS_ADDRESSES", "TPU_PROCESS_PORT", "CLOUD_TPU_TASK_ID"
    assert settings(*names) == ("1,2,1", addresses, "9001", "1")


def test_a_job_that_is_smaller_than_the_slice(tpu):
    os.environ.update(POD, RANK="0", WORLD_SIZE="4", LOCAL_RANK="0", LOCAL_WORLD_SIZE="4")
    with pytest.warns(RuntimeWarning, match="--nnodes 2 --node-rank 1 --address a"):
        tpu.configure_process(xlaplug.World.from_env())


def test_a_job_that_misses_the_other_slices(tpu):
    os.environ.update(POD, RANK="4", WORLD_SIZE="8", LOCAL_RANK="0", LOCAL_WORLD_SIZE="4")
    os.environ.update(MEGASCALE_NUM_SLICES="3", MEGASCALE_SLICE_ID="2")
    os.environ.update(MEGASCALE_COORDINATOR_ADDRESS="m:8080")
    with pytest.warns(RuntimeWarning, match=r"--nnodes 6 --node-rank 5 --address m\."):
        tpu.configure_process(xlaplug.World.from_env())
    assert (tpu.host_index(), *settings("CLOUD_TPU_TASK_ID")) == (5, "4")


@pytest.mark.parametrize("hosts", ["TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES"])
@pytest.mark.filterwarnings("error")
def test_a_slice_with_one_process_on_each_host(tpu, libtpu, hosts):
    listed = "a,b" if hosts == "TPU_WORKER_HOSTNAMES" else "a:8471,b:8471"
    os.environ.update({hosts: listed}, TPU_WORKER_ID="1")
    xlaplug.create_client("tpu")
    assert xlaplug.World.from_env() == xlaplug.World(rank=1, size=2)
    assert (tpu.host_index(), *settings("TPU_VISIBLE_CHIPS", hosts)) == (1, None, listed)


@pytest.mark.parametrize("own", ["TPU_WORKER_ID", "CLOUD_TPU_TASK_ID"])
@pytest.mark.filterwarnings("error")
def test_the_addresses_alone_name_the_hosts(tpu, own):
    os.environ.update({own: "1"}, TPU_PROCESS_ADDRESSES="a:8471,b:8471", TPU_HOST_BOUNDS="1,1,2")
    os.environ.update(LOCAL_RANK="2", LOCAL_WORLD_SIZE="4")
    for _ in range(2):
        world = xlaplug.World.from_env()
        assert (world.rank, world.size, world.address) == (6, 8, "a")
        tpu.configure_process(world)
        assert settings("CLOUD_TPU_TASK_ID", "TPU_PROCESS_BOUNDS") == ("6", "2,2,2")


def test_variables_inherited_from_another_rank_are_replaced(tpu):
    names = "TPU_VISIBLE_CHIPS", "TPU_PROCESS_BOUNDS", "TPU_CHIPS_PER_PROCESS_BOUNDS"
    tpu.configure_single_process()
    assert settings(*names) == ("0", "1,1,1", "1,1,1")
    os.environ["CLOUD_TPU_TASK_ID"] = "0"
    for rank in "31":
        tpu.configure_multiprocess(int(rank), 4)
        assert settings(*names, "CLOUD_TPU_TASK_ID") == (rank, "2,2,1", "1,1,1", rank)


def test_create_client_splits_the_chips_only_among_several_processes(libtpu):
    xlaplug.create_client("tpu")
    assert settings("TPU_VISIBLE_CHIPS") == (None,)
    os.environ.update(LOCAL_RANK="3", LOCAL_WORLD_SIZE="4")
    xlaplug.create_client("tpu")
    assert settings("TPU_VISIBLE_CHIPS") == ("3",)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"TPU_WORKER_HOSTNAMES": "a,b"}, "TPU_WORKER_ID is not set"),
        ({"TPU_WORKER_HOSTNAMES": "a,b", "TPU_WORKER_ID": "0"}, "TPU_HOST_BOUNDS is not set"),
        ({"TPU_HOST_BOUNDS": "1,1,2"}, "describes 2 host"),
        ({"TPU_WORKER_ID": "1"}, "names 1 host"),
        ({"TPU_WORKER_ID": "first"}, "TPU_WORKER_ID is 'first'"),
        ({"TPU_VISIBLE_CHIPS": "0,1"}, "lists 2 chips for 4"),
    ],
)
def test_an_inconsistent_topology_changes_no_variable(tpu, variables, message):
    os.environ.update(variables)
    before = dict(os.environ)
    with pytest.raises(xlaplug.Error, match=message) as raised:
        tpu.configure_multiprocess(0, 4)
    assert raised.value.hint and raised.value.variable in raised.value.summary
    assert os.environ == before
