"""Other vendors' wheels, staged with the layouts of the real ones."""

import os

import pytest

import xlaplug
from support.environments import Environment, examine, paste
from support.machine import Site
from xlaplug._base.isolation.backtraces import split_backtrace
from xlaplug._doctor.settings import misspellings
from xlaplug.errors import InternalError, NotFoundError

INTEL = "intel_extension_for_openxla"
NOT_RUN = "raise AssertionError('imported')\n"


def listed():
    return {info.name: info for info in xlaplug.list_plugins()}


@pytest.fixture
def intel(site, fake):
    site.file(f"jax_plugins/{INTEL}/__init__.py", NOT_RUN + "xb.register_plugin('sycl', x=1)")
    return site.library(f"jax_plugins/{INTEL}/pjrt_plugin_xpu.so", fake)


@pytest.mark.parametrize(
    ("file", "source", "name"),
    [
        ("__init__.py", 'def initialize():\n  xb.register_plugin(\n"tt", priority=500)', "tt"),
        ("__init__.py", "NAME: str = 'TT'\nregister_plugin(plugin_name=NAME)", "tt"),
        ("_start.py", "register_backend_factory('tt', make)", "tt"),
        ("__init__.py", "# register_plugin('old')\nregister_plugin('tt')", "tt"),
        ("__init__.py", "register_plugin(choose())", "libtt"),
        ("__init__.py", "register_plugin('a') if x else register_plugin('b')", "libtt"),
        ("__init__.py", "register_plugin('tt'", "libtt"),
        ("__init__.py", "register_plugin('cpu')", "libtt"),
    ],
)
def test_a_wheel_has_the_name_that_it_gives_jax(site, file, source, name):
    site.file("jax_plugins/libtt/__init__.py", NOT_RUN)
    site.file(f"jax_plugins/libtt/{file}", NOT_RUN + source)
    library = str(site.file("jax_plugins/libtt/libtt.so"))
    site.package("jax-tt-plugin", "[jax_plugins]\nlibtt = jax_plugins.libtt\n")
    assert [x.name for x in listed().values() if x.library == library] == [name]
    assert xlaplug.get_plugin("libtt").library_path() == library


@pytest.mark.parametrize("name", ["sycl", INTEL])
def test_option_variables_may_use_either_name(intel, name):
    os.environ[f"XLAPLUG_{INTEL.upper()}_LANES"] = "4"
    os.environ[f"XLAPLUG_{INTEL.upper()}_ROWS"] = "1"
    os.environ["XLAPLUG_SYCL_ROWS"] = "2"
    assert xlaplug.create_client(name).create_options == {"lanes": 4, "rows": 2}
    assert list(misspellings({"sycl": xlaplug.get_plugin(name)})) == []


def test_jax_platforms_needs_jaxs_name(intel):
    plugins = {"sycl": xlaplug.get_plugin("sycl")}
    os.environ["JAX_PLATFORMS"] = f"{INTEL},cpu"
    (finding,) = misspellings(plugins)
    paste(finding.command)
    assert (os.environ["JAX_PLATFORMS"], list(misspellings(plugins))) == ("sycl,cpu", [])


@pytest.mark.parametrize(
    ("file", "start", "system"),
    [
        ("pjrt_qnn.dll", b"MZ", "Windows"),
        ("lib/libpjrt_qnn.dylib", b"\xcf\xfa\xed\xfe", "macOS"),
        ("pjrt_qnn.so", b"\xcf\xfa\xed\xfe", "macOS"),
    ],
)
def test_a_library_for_another_system(site, file, start, system):
    site.file(f"jax_plugins/qnn/{file}").write_bytes(start)
    site.package("jax-qnn", "[jax_plugins]\nqnn = jax_plugins.qnn\n", [f"jax_plugins/qnn/{file}"])
    problem = listed()["qnn"].problem
    assert f"only for {system} ({os.path.basename(file)})" in problem
    assert "Reinstall" not in problem


@pytest.mark.parametrize("entry_points", ["", "[jax_plugins]\nacme = jax_plugins.acme\n"])
def test_only_a_lost_library_is_to_be_reinstalled(site, entry_points):
    files = [f"jax_plugins/acme/{name}" for name in ("__init__.py", "pjrt.dll", "pjrt.so")]
    site.file(files[0])
    site.package("acme", entry_points, files[:1])
    assert "ships no PJRT library" in listed()["acme"].problem
    site.file(files[1])
    site.package("acme", entry_points, files)
    assert listed()["acme"].problem.endswith("pjrt.so. Reinstall it.")


def test_a_wheel_without_its_own_library_is_a_fault_only_if_it_is_asked_for(tmp_path):
    env = Environment(tmp_path / "env")
    Site(env.site).file("acme.py")
    Site(env.site).package("acme", "[jax_plugins]\nacme = acme\n", ["acme.py"])
    assert env.examine().faults == []
    env.examine("acme").only("plugin-unavailable", "ships no PJRT library")


def test_openxlas_cuda_wheel_is_used_unless_jaxs_is_there(site):
    openxla = str(site.file("xla_plugins/xla_cuda12_pjrt/xla_gpu_pjrt.so"))
    cuda = listed()["cuda"]
    assert (cuda.library, cuda.problem, cuda.shadowed) == (openxla, None, ())
    assert "cuda12" not in listed()
    jaxs = str(site.file("jax_plugins/xla_cuda12/xla_cuda_plugin.so"))
    assert listed()["cuda"].library == jaxs
    assert [x.library for x in listed()["cuda"].shadowed] == [openxla]
    assert xlaplug.get_plugin("cuda12").library_path() == openxla


def test_the_release_of_openxlas_wheel_that_has_no_cuda(tmp_path, machine, monkeypatch):
    machine.gpus(1)
    env = Environment(tmp_path / "env")
    env.package("xla_cuda12_pjrt", "0.0.1", files=["xla_plugins/xla_cuda12_pjrt/xla_gpu_pjrt.so"])
    finding = env.examine("cuda")["plugin-not-installed"]
    assert "0.0.1 is installed, but" in finding.message and "jax[cuda" in finding.command
    monkeypatch.syspath_prepend(env.site)
    with pytest.raises(NotFoundError, match="built without XLA's CUDA platform"):
        xlaplug.create_client("cuda")


def test_the_doctor_says_that_jax_does_not_use_openxlas_wheel(tmp_path, machine, fake):
    machine.gpus(1)
    env = Environment(tmp_path / "env")
    env.jax("0.10.2")
    Site(env.site).library("xla_plugins/xla_cuda12_pjrt/xla_gpu_pjrt.so", fake)
    report = env.examine("cuda")
    assert "JAX has no CUDA plugin" in report["plugin-not-installed"].message
    assert "library-missing" not in report.faults


def test_an_exception_is_not_blamed_on_types(fake):
    os.environ["FAKE_PJRT_FAULT"] = "PJRT_Client_Create:throw"
    assert "types" not in examine(fake).only("client-failed", "thrown on request").fix


@pytest.mark.parametrize(
    "frames",
    [
        "backtrace:" + "\n --- acme::Open()" * 3,
        "Stack trace (most recent call first):" + "\nframe #0: Open + 0x1 (libacme.so)" * 3,
        "*** Check failure stack trace: ***" + "\n    @     0x7f00  Open()" * 3,
        "libacme.so(+0x1) [0x7f00]\n" * 2 + "libc.so.6(+0x2) [0x7f01]",
    ],
)
def test_a_backtrace_is_taken_from_between_the_librarys_words(frames):
    said = f"No chips\n{frames}\nSee the manual"
    short, taken = split_backtrace(InternalError(f"Failed ({said}).", hint="Ask.")._quoting(said))
    assert (str(short), taken) == ("Failed (No chips\nSee the manual).\nAsk.", frames)
