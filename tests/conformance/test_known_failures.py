"""The CUDA class's known failures follow the library that is checked. No plugin is started."""

import pytest

import xlaplug
from support.command_line import call_cli
from support.environments import build_library, forwarding_to
from support.processes import document_of
from xlaplug_plugins.cuda import CudaPlugin

ALL = {"buffers-15", "compiling-17", "store-5"}


def wheel(site, release, major=12, content=b"library"):
    path = f"jax_plugins/xla_cuda{major}/xla_cuda_plugin.so"
    name = f"jax_cuda{major}_pjrt"
    site.file(f"{name}-{release}.dist-info/METADATA", f"Name: {name}\nVersion: {release}\n")
    site.file(f"{name}-{release}.dist-info/RECORD", f"{path},,{len(content)}\n")
    site.file(path).write_bytes(content)
    return site.root / path


def known(library):
    return set(CudaPlugin().known_failures_of(library))


@pytest.mark.parametrize(
    ("release", "rules"),
    [
        ("0.10.0", {"compiling-17", "store-5"}),
        ("0.10.2", ALL),
        ("0.10.2.dev1+local", ALL),
        ("0.11.0", ALL),
        ("0.11.1", {"store-5"}),
        ("unreleased", set()),
    ],
)
def test_by_release(site, release, rules):
    assert known(wheel(site, release)) == rules


def test_only_the_librarys_own_wheel_counts(site, tmp_path):
    old, new = wheel(site, "0.10.2", 12), wheel(site, "0.12.1", 13)
    (tmp_path / "link.so").symlink_to(old)
    (tmp_path / "copy.so").write_bytes(old.read_bytes())
    assert (known(old), known(tmp_path / "link.so")) == (ALL, ALL)
    assert (known(new), known(tmp_path / "copy.so")) == ({"store-5"}, set())
    # pip install --target leaves the earlier release's record behind.
    assert known(wheel(site, "0.12.1", 12, b"a newer library")) == {"store-5"}
    old.unlink()
    assert known(old) == set()


def test_a_subclass_may_set_the_attribute(site):
    class Ours(CudaPlugin):
        known_failures = {"events-1": "ours", "buffers-15": "ours"}  # noqa: RUF012

    class Other(xlaplug.DevicePlugin):
        known_failures = Ours.known_failures

    library = wheel(site, "0.10.2")
    assert Other().known_failures_of(library) == Ours.known_failures
    found = Ours().known_failures_of(library)
    assert (set(found), found["buffers-15"]) == ({"events-1", *ALL}, "ours")


def test_a_library_given_by_path_has_its_own_known_failures(site, tmp_path, cpu_library):
    content = build_library(tmp_path / "built.so", forwarding_to(cpu_library)).read_bytes()
    # The class itself would choose the one for CUDA 13.
    old, new = wheel(site, "0.10.2", 12, content), wheel(site, "0.12.1", 13, content)
    for plugin, is_known in ((old, True), (new, False), ("cuda", False)):
        report = document_of(call_cli("check", plugin, "--rule", "compiling-17", "--json"))
        (result,) = [x for x in report["results"] if x["rule"] == "compiling-17"]
        assert bool(result["known"]) == is_known
