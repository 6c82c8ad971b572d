"""Tests the checks of any plugin's library. The real loader must also reject each staged fault.

Of the tests that start the plugin twice, one runs by default and the others are marked as slow.
"""

import os
import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.environments import build_library, examine, forwarding_to, paste
from xlaplug._base import elf

RUNPATH = "-Wl,--enable-new-dtags,-rpath,"
RPATH = "-Wl,--disable-new-dtags,-rpath,"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "a [folder] it's"


@pytest.fixture
def plugin(root, cpu_library):
    def build(source="", **arguments):
        path = root / "plugin/bin/libpjrt_acme.so"
        return build_library(path, forwarding_to(cpu_library) + source, **arguments)

    return build


def fails_to_load(library, name, *words):
    report = examine(library)
    assert report["load-failed"].caused_by == name
    return report.only(name, *words)


def cure(finding, library):
    paste(finding.command)
    assert examine(library).faults == []


# Each case links six libraries and starts the plugin in a child process.
@pytest.mark.parametrize("tag", [RPATH, pytest.param(RUNPATH, marks=pytest.mark.slow)])
@pytest.mark.parametrize("middle_tag", [None, RUNPATH])
def test_the_winner_is_the_one_that_the_real_loader_takes(root, plugin, tag, middle_tag):
    inner = [build_library(root / place / "libinner.so.1") for place in ("own", "variable", "deep")]
    flags = [f"{middle_tag}$ORIGIN/../deep"] if middle_tag else []
    middle = build_library(root / "own/libmiddle.so.1", needs=inner[:1], flags=flags)
    build_library(root / "variable/libmiddle.so.1", needs=inner[:1])
    library = plugin(needs=[middle], flags=[f"{tag}$ORIGIN/../../own"])
    os.environ["LD_LIBRARY_PATH"] = f"/absent;{root / 'variable'}"

    listing = subprocess.run(["ldd", library], capture_output=True, text=True).stdout
    truth = {
        k: os.path.realpath(v) for k, v in re.findall(r"\t(lib[im]\w+\S+) => (.*) \(", listing)
    }
    report = examine(library)
    ours = {x["name"]: x for x in report.diagnosis.plugins[0].libraries}
    assert {name: x["path"] for name, x in ours.items() if name in truth} == truth
    assert (len(truth), len(ours["libmiddle.so.1"]["shadows"]), report.faults) == (2, 1, [])


def test_all_that_is_missing_at_once(root, plugin):
    gone = [
        build_library(root.parent / f"far/away/x/y/lib{x}.so.2") for x in ("one", "two", "three")
    ]
    middle = build_library(root / "own/libmiddle.so.1", needs=gone[2:])
    library = plugin(needs=[*gone[:2], middle], flags=[f"{RUNPATH}{root}/own:/no/such"])
    shutil.rmtree(root.parent / "far")
    other = build_library(root / "plugin/lib/libtwo.so.1")
    fails_to_load(
        library,
        "library-missing",
        "libone.so.2, needed by libpjrt_acme.so",
        f"libtwo.so.2, needed by libpjrt_acme.so; on disk: {other}",
        "libthree.so.2, needed by libmiddle.so.1",
        f"Searched: {root}/own",
        "not there: /no/such",
    )


@pytest.mark.slow
def test_a_missing_library_that_is_on_disk(root, plugin):
    library = plugin(needs=[build_library(root / "plugin/lib/libone.so.1")])
    os.environ["LD_LIBRARY_PATH"] = "/kept"
    cure(fails_to_load(library, "library-missing"), library)
    assert os.environ["LD_LIBRARY_PATH"].endswith(":/kept")


def test_an_old_copy_lacks_a_symbol_version(root, plugin):
    source = "void old() {} void fresh() {}"
    versions = {"CXX_3.4.9": "old", "CXX_3.4.30": "fresh"}
    new = build_library(root / "new/libcxx.so.6", source, versions=versions)
    old = build_library(root / "old/libcxx.so.6", "void old() {}", versions={"CXX_3.4.9": "old"})
    library = plugin(
        "void fresh(); void f() { fresh(); }", needs=[new], flags=[f"{RUNPATH}{new.parent}"]
    )
    os.environ["LD_LIBRARY_PATH"] = str(old.parent)
    words = ("needs CXX_3.4.30", f"{old} (found by LD_LIBRARY_PATH)", "up to CXX_3.4.9")
    cure(fails_to_load(library, "library-too-old", *words), library)


def test_a_newer_glibc(root, plugin):
    libm = build_library(
        root / "future/libm.so.6", "void soon() {}", versions={"GLIBC_2.99": "soon"}
    )
    library = plugin("void soon(); void f() { soon(); }", needs=[libm])
    finding = fails_to_load(library, "glibc-too-old", "needs GLIBC_2.99", "libm.so.6")
    assert f"up to GLIBC_{os.confstr('CS_GNU_LIBC_VERSION').split()[1][:2]}" in finding.message


@pytest.mark.slow
def test_an_undefined_symbol_with_its_supplier(root, plugin):
    new = build_library(root / "new/libsycl.so.7", "void _ZN4sycl5queue4waitEv() {}")
    old = build_library(root / "old/libsycl.so.7")
    source = "void _ZN4sycl5queue4waitEv(); void f() { _ZN4sycl5queue4waitEv(); }"
    library = plugin(source, needs=[new], flags=[f"{RUNPATH}{new.parent}"])
    os.environ["LD_LIBRARY_PATH"] = str(old.parent)
    cure(fails_to_load(library, "symbol-undefined", "sycl::queue::wait()", old), library)


def test_a_library_for_another_processor(plugin):
    library = plugin()
    content = bytearray(library.read_bytes())
    content[18:20] = (243).to_bytes(2, "little")
    library.write_bytes(content)
    fails_to_load(library, "library-wrong-processor", "riscv")


def test_a_damaged_dependency(root, plugin):
    needed = build_library(root / "own/libone.so.1")
    library = plugin(needs=[needed], flags=[f"{RUNPATH}{needed.parent}"])
    needed.write_text("version https://git-lfs\n" * 9)
    fails_to_load(library, "library-corrupt", needed, "not an ELF file")


def test_any_damage_is_read_without_an_exception(tmp_path, working_plugin):
    original = working_plugin.read_bytes()
    places = st.integers(0, 1500) | st.integers(len(original) - 2000, len(original) - 1)

    @settings(max_examples=150)
    @given(st.dictionaries(places, st.integers(0, 255), max_size=8))
    def read(changes):
        content = bytes(changes.get(index, byte) for index, byte in enumerate(original))
        (tmp_path / "damaged.so").write_bytes(content)
        elf._read.cache_clear()
        found = elf.read_elf(tmp_path / "damaged.so")
        assert found.damage or isinstance(found.defined | set(found.undefined), set)

    read()


def test_a_library_that_was_replaced_is_read_again(tmp_path):
    path = build_library(tmp_path / "libone.so", "void before() {}")
    assert elf.read_elf(path).defines("before")
    build_library(path, "void after() {}")
    assert elf.read_elf(path).defines("after") and not elf.read_elf(path).defines("before")


def test_symbols_that_clash_with_jaxlibs(plugin):
    library = plugin(
        "void _ZN6google8protobuf5ArenaD1Ev() {} void _ZN4acme3runEN4absl6StatusE() {}"
    )
    examine(library).only("symbols-exported", "1 symbol(s) of protobuf", "protobuf::Arena")


@pytest.mark.slow
def test_a_processor_without_avx(machine):
    machine.file("proc/cpuinfo", "flags\t\t: fpu sse4_2 avx avx2\n")
    assert examine("cpu").faults == []
    machine.file("proc/cpuinfo", "flags\t\t: fpu sse4_2\n")
    examine("cpu").only("cpu-lacks-avx", "AVX")
