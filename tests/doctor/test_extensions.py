"""Extension modules of the frameworks that the real loader refuses, or that crash."""

import os
import shutil

import pytest

from doctor import stand_ins
from doctor.stand_ins import SUFFIX, extension, module, rpath, torch_xla
from support.environments import build_library
from support.machine import write


def calling(symbol):
    return f"void {symbol}(); void use() {{ {symbol}(); }}"


def with_xlac(env, source="", torch="", torch_version=None, **arguments):
    files = [extension(env, "_XLAC", source, **arguments)]
    torch_xla(env, "import _XLAC", files=files, torch=torch, torch_version=torch_version)


def with_jaxlib(env, source="", before="", **arguments):
    stand_ins.jax(env, f"{before}\nimport jaxlib.xla_extension")
    files = [extension(env, "jaxlib.xla_extension", source, **arguments)]
    module(env, "jaxlib", "0.10.2", files=files)


def test_a_library_that_lies_off_the_search_path(env):
    with_xlac(env, needs=[build_library(env.root / "lib/libpython9.so.1")])
    report = env.examine()
    finding = report.only("library-missing", "torch-xla 2.9.0 needs", "lib/libpython9.so.1")
    assert report["torch-xla-import-failed"].caused_by == "library-missing"
    env.cure(finding)


def test_all_missing_libraries_are_listed_with_the_package_that_has_them(env, tmp_path):
    gone = [build_library(tmp_path / f"a/b/c/d/libmkl_{x}.so.2") for x in ("core", "intel_lp64")]
    library = build_library(env.site / "torch/lib/libtorch_global_deps.so", needs=gone)
    shutil.rmtree(tmp_path / "a")
    torch_xla(env, torch=f"import ctypes; ctypes.CDLL({str(library)!r})")
    finding = env.examine().only("library-missing", "torch 2.9.0", *(x.name for x in gone))
    assert "mkl<2026,>=2021.4" in finding.command and "LD_LIBRARY_PATH" in finding.command


def test_an_older_copy_that_another_module_loaded_first(env):
    versions = {"CXX_3.4.9": "old", "CXX_3.4.30": "fresh"}
    new = build_library(
        env.root / "lib/libcxx.so.6", "void old() {} void fresh() {}", versions=versions
    )
    old = build_library(env.root / "os/libcxx.so.6", "void old() {}", versions={"CXX_3.4.9": "old"})
    first = extension(env, "first", needs=[old], flags=[rpath(old.parent)])
    with_jaxlib(env, calling("fresh"), "import first", needs=[new], flags=[rpath(new.parent)])
    words = ("needs CXX_3.4.30", old, f"already loaded, for {env.site / first}")
    finding = env.examine().only("library-too-old", *words)
    assert str(new) in finding.fix
    env.cure(finding)


def test_a_library_behind_torch_gets_a_shadowing_copy(env, tmp_path):
    own = build_library(env.site / "vendor/link/lib/liblink.so.12", "void link_12_4() {}")
    os.environ["LD_LIBRARY_PATH"] = str(build_library(tmp_path / "sdk/liblink.so.12").parent)
    flags = [rpath(own.parent)]
    sparse = build_library(
        own.with_name("libsparse.so"), calling("link_12_4"), needs=[own], flags=flags
    )
    extension(env, "torch._C", needs=[sparse], flags=flags)
    module(env, "torch", "2.5.0", "__version__ = '0'; import torch._C")
    report = env.examine()
    assert report["torch-import-failed"].caused_by == "symbol-undefined"
    env.cure(report.only("symbol-undefined", "link_12_4", "sdk/liblink.so.12"))


def test_a_healthy_torch_alone_is_not_imported(env):
    extension(env, "torch._C")
    module(env, "torch", "2.9.0", "raise SystemExit('It was imported.')")
    assert env.examine().faults == []


OLD_ABI = "_ZN5torch4lazy13MetricFnValueEd"
NEW_ABI = "_ZN5torch4lazy13MetricFnValueB5cxx11Ed"


@pytest.mark.parametrize(
    ("defined", "torch_version", "words", "wanted"),
    [
        ("other", "2.8.0", "MetricFnValue[abi:cxx11](double), which torch 2.8.0 lacks", "==2.9.*"),
        ("other", "2.9.0", "another build of that torch", None),
        (OLD_ABI, "2.9.0", "torch-xla 2.9.0 was built with the C++11 ABI, and torch 2.9.0", None),
    ],
)
def test_a_symbol_that_torch_lacks(env, defined, torch_version, words, wanted):
    library = build_library(env.site / "torch/lib/libtorch_cpu.so", f"void {defined}() {{}}")
    torch = f"import ctypes; ctypes.CDLL({str(library)!r})"
    with_xlac(env, calling(NEW_ABI), torch, torch_version, needs=[library])
    finding = env.examine()["torch-xla-import-failed"]
    assert words in finding.message
    assert f"torch{wanted}" in finding.command if wanted else not finding.command


def test_a_library_that_needs_static_thread_local_storage(env, tmp_path):
    source = '__thread char big[1 << 16] __attribute__((tls_model("initial-exec")));'
    library = build_library(tmp_path / "libomp.so.1", source + "char* get() { return big; }")
    with_jaxlib(env, needs=[library], flags=[rpath(tmp_path)])
    env.cure(env.examine().only("jax-import-failed", f"{library} needs thread-local storage"))


@pytest.mark.parametrize(
    ("signal", "words"), [(4, "uses instructions that this processor lacks"), (11, "It stopped in")]
)
def test_an_extension_that_crashes_as_it_loads(env, signal, words):
    with_jaxlib(
        env, f"int raise(int); __attribute__((constructor)) void f() {{ raise({signal}); }}"
    )
    finding = env.examine().only("jax-import-failed")
    text = finding.message + finding.fix
    assert (words in text, f"xla_extension{SUFFIX}" in text, finding.command) == (True, True, "")


def test_a_preloaded_library_that_crashes_the_import(env, tmp_path):
    with_jaxlib(
        env, "void f() __attribute__((weak)); __attribute__((constructor)) g() { f && (f(), 0); }"
    )
    crashing = build_library(tmp_path / "libcrash.so", "int raise(int); void f() { raise(11); }")
    os.environ.update(LD_PRELOAD=str(crashing), JAX_ENABLE_X64="1")
    assert env.examine().only("jax-import-failed", "works without").command == "unset LD_PRELOAD"


def test_an_extension_for_another_processor(env):
    with_jaxlib(env)
    path = env.site / f"jaxlib/xla_extension{SUFFIX}"
    content = path.read_bytes()
    path.write_bytes(content[:18] + (243).to_bytes(2, "little") + content[20:])
    assert "jaxlib==0.10.2" in env.examine().only("library-wrong-processor", "riscv").command


def test_an_extension_for_another_python(env):
    name = f"_XLAC.cpython-38-{os.uname().machine}-linux-gnu.so"
    write(env.site / name)
    torch_xla(env, "import _XLAC", files=[name])
    finding = env.examine().only("torch-xla-import-failed", "was built for Python 3.8, but")
    assert "torch-xla==2.9.0" in finding.command


def test_a_symbol_of_another_python(env):
    with_jaxlib(env, calling("_PyThreadState_Future"))
    env.examine().only("jax-import-failed", "was built for another Python")
