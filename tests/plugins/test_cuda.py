"""The fake replaces the CUDA library, because the real one creates no client without a GPU."""

import os
from pathlib import Path

import pytest

import xlaplug
from support.plugins import listed
from xlaplug import errors

ALONE = {"platform_name": "gpu", "node_id": 0, "num_nodes": 1}


@pytest.fixture
def cuda():
    return xlaplug.get_plugin("CUDA")


@pytest.fixture
def install(site, fake):
    return lambda major: site.library(f"jax_plugins/xla_cuda{major}/xla_cuda_plugin.so", fake)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"PJRT_ALLOCATOR_FRACTION": "", "XLA_PYTHON_CLIENT_ALLOCATOR": ""}, {}),
        ({"PJRT_ALLOCATOR_CUDA_ASYNC": "TRUE"}, {"allocator": "cuda_async"}),
        ({"PJRT_ALLOCATOR_CUDA_ASYNC": "0"}, {}),
        (
            {"PJRT_ALLOCATOR_CUDA_ASYNC": "no", "XLA_PYTHON_CLIENT_ALLOCATOR": "Platform"},
            {"allocator": "platform"},
        ),
        ({"PJRT_ALLOCATOR_FRACTION": " .5"}, {"memory_fraction": 0.5}),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "1"}, {"memory_fraction": 1.0}),
        (
            {"XLA_CLIENT_MEM_FRACTION": ".25", "XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"},
            {"memory_fraction": 0.25},
        ),
        ({"PJRT_ALLOCATOR_PREALLOCATE": "true"}, {"preallocate": True}),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "FALSE"}, {"preallocate": False}),
        ({"XLA_PYTHON_CLIENT_COLLECTIVE_MEM_SIZE_MB": "3"}, {"collective_memory_size": 3 << 20}),
    ],
)
def test_variables(cuda, install, variables, expected):
    install(13)
    os.environ.update(variables)
    assert cuda.client_create_options() == ALONE | expected
    client = xlaplug.create_client("cuda")
    assert client.create_options == ALONE | expected
    assert all(client.create_option_sources[name] in variables for name in expected)


def test_arguments_override_variables(install):
    install(13)
    os.environ.update(PJRT_ALLOCATOR_FRACTION=".5", XLAPLUG_CUDA_VISIBLE_DEVICES="0, 1")
    sent = xlaplug.create_client("cuda", {"memory_fraction": 1}).create_options
    assert (repr(sent["memory_fraction"]), sent["visible_devices"]) == ("1.0", [0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory_fraction": 7.5}, "memory_fraction from the call.*more than all"),
        ({"memory_fraction": -1}, "at least 0"),
        ({"memory_fraction": float("nan")}, "at least 0"),
        ({"memory_fracton": 0.5}, "Did you mean 'memory_fraction'"),
        ({"preallocate": "no"}, "Pass False"),
        ({"allocator": "jemalloc"}, "one of default, platform"),
        ({"visible_devices": [-1, 99]}, "at least 0"),
        ({"visible_devices": [0, 2]}, "sees 2 GPU"),
        ({"visible_devices": []}, "empty"),
        ({"num_nodes": 2}, "needs the coordinator"),
        ({"node_id": 1}, "below num_nodes"),
    ],
)
def test_values_that_the_library_does_not_check_are_rejected(install, machine, options, message):
    install(13)
    machine.gpus(2)
    with pytest.raises(errors.InvalidArgumentError, match=message) as raised:
        xlaplug.create_client("cuda", options)
    assert raised.value.hint and options.keys() <= set(raised.value.options)


@pytest.mark.parametrize(
    ("variables", "at_fault"),
    [
        ({"XLA_CLIENT_MEM_FRACTION": "2"}, "XLA_CLIENT_MEM_FRACTION"),
        ({"XLAPLUG_CUDA_VISIBLE_DEVICES": "5"}, "XLAPLUG_CUDA_VISIBLE_DEVICES"),
        (
            {"LOCAL_RANK": "2", "LOCAL_WORLD_SIZE": "3", "CUDA_VISIBLE_DEVICES": "0,1"},
            "CUDA_VISIBLE_DEVICES",
        ),
    ],
)
def test_an_error_names_the_variable_at_fault(install, machine, variables, at_fault):
    install(13)
    machine.gpus(4)
    os.environ.update(variables)
    with pytest.raises(errors.InvalidArgumentError) as raised:
        xlaplug.create_client("cuda")
    assert raised.value.variable == at_fault


def test_unified_memory_allows_a_fraction_above_one(install):
    install(13)
    os.environ["TF_FORCE_UNIFIED_MEMORY"] = "1"
    client = xlaplug.create_client("cuda", {"memory_fraction": 4})
    assert client.create_options["memory_fraction"] == 4


def test_one_process_per_host_sees_every_gpu(cuda):
    assert not cuda.requires_xla_coordinator()
    os.environ.update(RANK="1", WORLD_SIZE="2")
    assert cuda.client_create_options() == ALONE | {"node_id": 1, "num_nodes": 2}
    assert (cuda.requires_xla_coordinator(), cuda.host_index()) == (True, 1)


def test_each_local_rank_gets_its_own_gpu(cuda):
    os.environ.update(RANK="6", WORLD_SIZE="8")
    cuda.configure_multiprocess(2, 4)
    expected = {"node_id": 6, "num_nodes": 8, "visible_devices": [2]}
    assert (cuda.client_create_options(), cuda.host_index()) == (ALONE | expected, 1)
    os.environ["CUDA_VISIBLE_DEVICES"] = "2"
    assert cuda.client_create_options()["visible_devices"] == [0]


def test_cuda_is_the_default_only_with_a_gpu(install, machine):
    install(13)
    assert listed()["cpu"].default
    machine.gpus(1)
    assert xlaplug.create_client().create_options == ALONE


@pytest.mark.parametrize(("driver", "winner", "loser"), [("570.1", 12, 13), ("580.65.06", 13, 12)])
def test_the_driver_decides_between_two_wheels(install, machine, driver, winner, loser):
    libraries = {major: str(install(major)) for major in (12, 13)}
    machine.driver(driver)
    info = listed()["cuda"]
    assert (info.library, info.library_origin) == (
        libraries[winner],
        f"wheel jax-cuda{winner}-pjrt",
    )
    assert libraries[loser] in [shadowed.library for shadowed in info.shadowed]


@pytest.mark.parametrize(
    ("major", "own", "other"), [(12, "cuda_nvrtc", "cu13"), (13, "cu13", "cuda_nvrtc")]
)
def test_preloads_the_wheels_of_its_own_cuda(cuda, install, site, fake, major, own, other):
    wanted = [site.library(f"nvidia/{own}/lib/libnvrtc.so.{major}", fake)]
    wanted.append(site.library("nvidia/cudnn/lib/libcudnn.so.9", fake))
    unwanted = site.library(f"nvidia/{other}/lib/libnvrtc.so.1", fake)
    cuda.before_load(install(major))
    maps = Path("/proc/self/maps").read_text(errors="replace")
    assert [str(path) in maps for path in (*wanted, unwanted)] == [True, True, False]


def test_a_wheel_that_does_not_load_is_a_warning(cuda, install, site):
    site.file("nvidia/cufft/lib/libcufft.so.11", "damaged")
    with pytest.warns(UserWarning, match="libcufft"):
        cuda.before_load(install(12))


@pytest.mark.parametrize(("major", "folder"), [(12, "cuda_nvcc"), (13, "cu13")])
def test_uses_the_wheels_ptxas_unless_xla_flags_names_a_folder(cuda, install, site, major, folder):
    site.file("nvidia/cuda_nvcc/bin/ptxas")
    site.file("nvidia/cu13/bin/ptxas")
    library = install(major)
    assert cuda.compile_flags(library) == {
        "xla_gpu_cuda_data_dir": str(site.root / "nvidia" / folder)
    }
    os.environ["XLA_FLAGS"] = "--xla_gpu_cuda_data_dir=/opt/cuda"
    assert cuda.compile_flags(library) == {}


def test_an_argument_overrides_even_a_bad_variable(install):
    install(13)
    os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "newer"
    assert xlaplug.create_client("cuda", {"allocator": "bfc"}).create_options["allocator"] == "bfc"
    with pytest.raises(errors.InvalidArgumentError, match="XLA_PYTHON_CLIENT_ALLOCATOR"):
        xlaplug.create_client("cuda")


def test_a_later_client_cannot_have_other_gpus(install):
    install(12)
    for _ in range(2):
        xlaplug.create_client("cuda", {"visible_devices": [0]})
    with pytest.raises(errors.FailedPreconditionError, match=r"keeps visible_devices=\[0\]"):
        xlaplug.create_client("cuda", {"visible_devices": [1]})


def test_the_host_index_of_round_robin_ranks(cuda):
    os.environ.update(SLURM_PROCID="1", SLURM_NTASKS="4", SLURM_LOCALID="0", SLURM_NODEID="1")
    os.environ["SLURM_STEP_NODELIST"] = "gpu[1-2]"
    assert cuda.host_index() == 1
