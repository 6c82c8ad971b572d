import pytest

import xlaplug

NVIDIA = 0x10DE


def count():
    return xlaplug.get_plugin("cuda").physical_chip_count()


def test_no_gpus():
    assert count() == 0


def test_without_a_driver_only_gpus_on_the_pci_bus_are_counted(machine):
    machine.pci(NVIDIA, device_class=0x030000)
    machine.pci(NVIDIA, device_class=0x030200)
    machine.pci(NVIDIA, device_class=0x068000, count=4)
    machine.pci(NVIDIA, device_class=0x040300)
    machine.pci(0x8086, device_class=0x030000)
    machine.file("sys/bus/pci/devices/damaged/vendor", "?")
    assert count() == 2


def test_a_container_has_only_its_own_nodes(machine, monkeypatch):
    machine.gpus(8, nodes=[3, 5])
    assert count() == 2
    for visible, expected in [("1", 1), ("3", 0), ("GPU-ab5", 1), ("GPU-ab0", 0)]:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert count() == expected


def test_nodes_without_gpus_behind_them(machine):
    machine.gpus(2, nodes=range(8))
    assert count() == 2


def test_nodes_without_proc(machine):
    machine.pci(NVIDIA, count=8)
    machine.file("dev/nvidia12")
    assert count() == 1


def test_missing_nodes_are_made_on_a_host_but_not_in_a_container(machine):
    machine.gpus(4, nodes=[])
    machine.file("proc/self/mounts", "tmpfs /dev tmpfs rw 0 0\n")
    assert count() == 0
    machine.file("proc/self/mounts", "udev /dev devtmpfs rw 0 0\n")
    assert count() == 4


def test_a_container_that_sees_only_the_bus(machine):
    machine.pci(NVIDIA, count=8)
    machine.file(".dockerenv")
    assert count() == 0


def test_wsl(machine, monkeypatch):
    machine.file("dev/dxg")
    assert count() == 1
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert count() == 1


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("", 0),
        ("-1", 0),
        ("NoDevFiles", 0),
        ("2", 1),
        ("0, 1", 2),
        ("3,2,1,", 3),
        ("0,2,-1,1", 2),
        ("0,9,1", 1),
        ("1,1", 0),
        ("GPU-ab1cd-0000,GPU-ab2", 2),
        ("GPU-ab", 0),
        ("GPU-ffff", 0),
        ("MIG-1234-5678", 1),
        ("MIG-GPU-ab1cd-0000/1/0", 1),
    ],
)
def test_cuda_visible_devices(machine, monkeypatch, visible, expected):
    machine.gpus(4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert count() == expected


def test_a_listed_name_counts_only_if_there_is_a_gpu(monkeypatch):
    for visible in ("0,1", "GPU-ab1", "MIG-1234"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert count() == 0


def test_gpu_num_devices(machine, monkeypatch):
    machine.gpus(4)
    for stated, expected in [("", 4), ("2", 2), ("0", 0)]:
        monkeypatch.setenv("GPU_NUM_DEVICES", stated)
        assert count() == expected
    monkeypatch.setenv("GPU_NUM_DEVICES", "3")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert count() == 1
    monkeypatch.setenv("GPU_NUM_DEVICES", "all")
    with pytest.raises(xlaplug.Error, match="GPU_NUM_DEVICES"):
        count()


def test_a_missing_sysroot_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("XLAPLUG_SYSROOT", str(tmp_path / "absent"))
    with pytest.raises(xlaplug.Error, match="XLAPLUG_SYSROOT"):
        count()
