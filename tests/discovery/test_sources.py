import json

import pytest

import xlaplug
from support.plugins import listed, plugin_for
from support.processes import run_python
from xlaplug import errors


def class_text(library):
    return (
        "import xlaplug\n"
        "class Plugin(xlaplug.DevicePlugin):\n"
        f"    def library_path(self): return {str(library)!r}\n"
    )


def test_order_of_precedence_and_shadowing(site, make_fake, monkeypatch):
    registered, named, single, declared = (str(make_fake()) for _ in range(4))
    in_wheel = str(site.library("jax_plugins/library/pjrt.so", declared))
    site.plugin_package("library", class_text(declared))
    monkeypatch.setenv("PJRT_LIBRARY_PATH", single)
    monkeypatch.setenv("PJRT_NAMES_AND_LIBRARY_PATHS", f"LIBRARY:{named}")
    xlaplug.register_plugin("Library", plugin_for(registered))

    info = listed()["library"]
    assert [(x.origin, x.library) for x in (info, *info.shadowed)] == [
        ("register_plugin", registered),
        ("PJRT_NAMES_AND_LIBRARY_PATHS", named),
        ("PJRT_LIBRARY_PATH", single),
        ("entry point of library-plugin", declared),
        ("package jax_plugins.library", in_wheel),
    ]


def test_the_cpu_wheel_is_not_shown_as_its_own_rival(cpu_library):
    info = listed()["cpu"]
    assert (info.library, info.shadowed) == (cpu_library, ())


def test_entry_point(site, fake):
    site.plugin_package("acme", class_text(fake))
    assert xlaplug.get_plugin("ACME") is xlaplug.get_plugin("acme")
    assert xlaplug.create_client().platform_name == "fake"


def test_a_vendors_package_takes_a_built_in_name_over(site, fake):
    site.plugin_package("tpu", class_text(fake))
    assert listed()["tpu"].origin == "entry point of tpu-plugin"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import not_installed", "not_installed"),
        ("raise SystemExit(3)", "SystemExit"),
        ("def broken(:", "SyntaxError"),
        ("Plugin = 5", "not a plugin"),
        ("import xlaplug\nclass Plugin(xlaplug.DevicePlugin): pass", "library_path"),
    ],
)
def test_a_broken_entry_point_harms_no_other(site, text, cause):
    site.plugin_package("broken", text)
    assert cause in listed()["broken"].problem
    with pytest.warns(UserWarning, match="Using cpu, not broken"):
        assert xlaplug.create_client().platform_name == "cpu"
    with pytest.raises(errors.LoadError, match=f"(?s){cause}.*remove broken-plugin"):
        xlaplug.create_client("broken")


def test_corrupt_metadata_harms_no_other(site):
    site.package("corrupt", "[xlaplug.plugins]\nno equals sign\n")
    with pytest.warns(UserWarning, match=r"corrupt-1\.0"):
        assert listed()["cpu"].default


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("jax_plugins.xla_rocm7", "rocm"),
        ("jax_plugins.xla_oneapi", "oneapi"),
        ("xla_plugins.xla_acme_pjrt", "acme"),
        ("pjrt_plugin_tt", "tt"),
    ],
)
def test_a_wheel_is_usable_by_name_without_being_imported(site, fake, module, name):
    folder, entry = module.replace(".", "/"), module.rpartition(".")[2]
    site.file(f"{folder}/__init__.py", "raise AssertionError('imported')")
    library = site.library(f"{folder}/plugin.so", fake)
    site.package("their-wheel", f"[jax_plugins]\n{entry} = {module}\n")

    info = listed()[name]
    assert (info.origin, info.library) == ("wheel their-wheel", str(library))
    assert (info.chips, info.default) == (None, False)
    assert xlaplug.create_client(name).platform_name == "fake"
    assert xlaplug.create_client(entry).platform_name == "fake"


def test_the_plugin_is_told_from_the_wheels_other_libraries(site, make_fake):
    site.library("jax_plugins/acme/a_helper.so", make_fake(ENTRY="Helper"))
    site.file("jax_plugins/acme/b_damaged.so", "\x7fELF")
    library = site.library("jax_plugins/acme/lib/z.so.1", make_fake())
    assert listed()["acme"].library == str(library)


def test_a_library_elsewhere_in_the_wheel(site, fake):
    site.file("jax_plugins/acme/__init__.py")
    library = site.library("acme_libs/runtime.so", fake)
    site.package("acme", "[jax_plugins]\nacme = jax_plugins.acme\n", ["acme_libs/runtime.so"])
    assert listed()["acme"].library == str(library)


def test_a_wheel_without_a_library(site):
    site.file("jax_plugins/hollow/__init__.py")
    assert "no PJRT library" in listed()["hollow"].problem


def test_library_path_with_a_tilde(fake, monkeypatch):
    monkeypatch.setenv("HOME", str(fake.path.parent))
    monkeypatch.setenv("PJRT_LIBRARY_PATH", "~/libpjrt_fake.so")
    for spec in (None, "LIBRARY", "~/libpjrt_fake.so"):
        assert xlaplug.create_client(spec).platform_name == "fake"


def test_names_and_paths_with_a_bad_entry(fake, monkeypatch):
    monkeypatch.setenv("PJRT_NAMES_AND_LIBRARY_PATHS", f"oops, a:{fake} , B : {fake},")
    assert "name:path" in listed()["oops"].problem
    assert [xlaplug.create_client(name).platform_name for name in "ab"] == ["fake", "fake"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_form(fake, monkeypatch, encoding):
    options = {"s": "é", "i": 1, "f": 0.5, "b": True, "l": [1, 2]}
    config = fake.path.with_name("acme.json")
    text = json.dumps(
        {"library_path": fake.path.name, "create_options": options}, indent=1, ensure_ascii=False
    )
    config.write_text(text, encoding, newline="\r\n")
    monkeypatch.setenv("PJRT_NAMES_AND_LIBRARY_PATHS", f"acme:{config}")
    client = xlaplug.create_client("acme", {"i": 2})
    assert client.create_options == {**options, "i": 2}
    assert client.create_option_sources["s"] == str(config)


def test_json_options_are_read_by_the_librarys_schema(cpu_library, tmp_path):
    config = {"library_path": cpu_library, "create_options": {"cpu_device_count": "3"}}
    (tmp_path / "cpu.json").write_text(json.dumps(config))
    assert len(xlaplug.create_client(tmp_path / "cpu.json").devices) == 3
    (tmp_path / "cpu.json").write_text(json.dumps(config).replace("cpu_device_count", "devices"))
    with pytest.raises(errors.InvalidArgumentError, match=r"no option 'devices'.*cpu\.json"):
        xlaplug.create_client(tmp_path / "cpu.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"{", "not valid JSON.*line 1"),
        (b"[]", "no library_path"),
        (b'{"library_path": "caf\xe9"}', "Save it as UTF-8"),
        (b'{"library_path": "a", "options": {}}', "unknown key 'options'"),
        (b'{"library_path": "a", "create_options": [1]}', "not an object"),
    ],
)
def test_bad_json(tmp_path, text, message):
    (tmp_path / "bad.json").write_bytes(text)
    with pytest.raises(errors.InvalidArgumentError, match=message):
        xlaplug.create_client(tmp_path / "bad.json")


def test_finding_is_not_loading(site, fake):
    site.library("jax_plugins/xla_cuda12/xla_cuda_plugin.so", fake)
    site.library("libtpu/libtpu.so", fake)
    result = run_python("""
        before = dict(os.environ)
        libraries = [info.library for info in xlaplug.list_plugins() if info.library]
        maps = open("/proc/self/maps").read()
        print(len(libraries), [x for x in libraries if x in maps], before == os.environ)
        print({"jax", "jaxlib", "torch", "libtpu", "xlaplug._native"} & set(sys.modules))
    """)
    assert result.stdout == "4 [] True\nset()\n", result.stderr
