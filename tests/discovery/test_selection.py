import pytest

import xlaplug
from support.plugins import listed, plugin_for
from support.programs import DOUBLE
from xlaplug import World, errors


def default():
    (name,) = [info.name for info in xlaplug.list_plugins() if info.default]
    return name


def test_the_best_plugin_that_has_chips(fake):
    assert default() == "cpu"
    xlaplug.register_plugin("idle", plugin_for(fake, priority=900, physical_chip_count=lambda: 0))
    xlaplug.register_plugin("low", plugin_for(fake, priority=-1))
    assert default() == "cpu"
    xlaplug.register_plugin("acme", plugin_for(fake))
    assert default() == "acme"
    assert xlaplug.get_plugin() is xlaplug.get_plugin("acme")
    assert (listed()["idle"].reason, listed()["cpu"].reason) == ("no chips", "acme outranks it")


@pytest.mark.parametrize(("value", "expected"), [("CPU", "cpu"), (" cpu ", "cpu"), ("", "acme")])
def test_pjrt_device(fake, monkeypatch, value, expected):
    xlaplug.register_plugin("acme", plugin_for(fake))
    monkeypatch.setenv("PJRT_DEVICE", value)
    assert default() == expected
    assert xlaplug.create_client().plugin is xlaplug.get_plugin(expected)
    assert xlaplug.create_client("acme").platform_name == "fake"


def test_pjrt_device_may_be_a_path(fake, monkeypatch):
    monkeypatch.setenv("PJRT_DEVICE", str(fake))
    assert (default(), xlaplug.create_client().platform_name) == ("fake", "fake")


def test_unknown_name(monkeypatch):
    monkeypatch.setenv("PJRT_DEVICE", "CUDAA")
    with pytest.raises(errors.NotFoundError, match=r"PJRT_DEVICE is 'CUDAA'.*mean 'cuda'.*cpu"):
        xlaplug.create_client()
    assert "Did you mean" in listed()[default()].problem


def test_an_explicit_choice_is_tried_without_chips(fake):
    xlaplug.register_plugin("acme", plugin_for(fake, physical_chip_count=lambda: 0))
    assert xlaplug.create_client("acme").platform_name == "fake"


@pytest.mark.parametrize("spec", ["acme", None])
def test_a_failure_never_falls_back(fake, monkeypatch, spec):
    xlaplug.register_plugin("acme", plugin_for(fake))
    monkeypatch.setenv("FAKE_PJRT_FAULT", "PJRT_Client_Create:9")
    with pytest.raises(
        errors.FailedPreconditionError,
        match=r"(?s)failed on request.*n=1 \(the call\).*xlaplug doctor acme",
    ):
        xlaplug.create_client(spec, {"n": 1})


def test_passing_over_chips_that_lack_a_library_warns(tmp_path):
    xlaplug.register_plugin("acme", plugin_for(tmp_path / "absent.so"))
    with pytest.warns(UserWarning, match=r"Using cpu, not acme: .*absent\.so") as caught:
        assert xlaplug.create_client().platform_name == "cpu"
    assert caught[0].filename == __file__


def test_no_usable_plugin(fake):
    xlaplug.register_plugin("cpu", plugin_for(fake, physical_chip_count=lambda: 0))
    with pytest.raises(errors.NotFoundError, match="cpu: no chips"):
        xlaplug.create_client()


def test_defaults_describe_one_local_device(fake):
    plugin = plugin_for(fake)
    assert plugin.physical_chip_count() == 1
    assert plugin.client_create_options() == {}
    assert (plugin.requires_xla_coordinator(), plugin.host_index()) == (False, 0)


@pytest.mark.parametrize(
    ("variables", "configured"),
    [({}, "single"), ({"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}, (1, 2))],
)
def test_the_process_is_prepared_before_the_load(fake, monkeypatch, variables, configured):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    calls = []
    plugin = plugin_for(
        fake,
        configure_single_process=lambda: calls.append("single"),
        configure_multiprocess=lambda *ranks: calls.append(ranks),
        client_create_options=lambda: calls.append("options"),
        before_load=lambda library: calls.append((library, fake.is_loaded)),
    )
    xlaplug.create_client(plugin)
    assert calls == [configured, "options", (fake.path, False)]


@pytest.mark.parametrize("hook", ["client_create_options", "before_load", "validate_options"])
def test_a_hook_that_raises(fake, hook):
    with pytest.raises(
        xlaplug.Error, match=r"ZeroDivisionError.*test_selection\.py, line"
    ) as caught:
        xlaplug.create_client(plugin_for(fake, **{hook: lambda *_: 1 / 0}))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("count", [lambda: 1 / 0, lambda: "2", lambda: -1])
def test_a_bad_chip_count_is_that_plugins_problem(fake, count):
    xlaplug.register_plugin("acme", plugin_for(fake, physical_chip_count=count))
    assert listed()["acme"].problem
    assert default() == "cpu"


def test_registration_is_validated(fake):
    good = plugin_for(fake)
    for name, plugin, message in [
        ("a/b", good, "is not a valid plugin name"),
        ("", good, "is not a valid plugin name"),
        ("acme", type(good), r"Pass AcmePlugin\(\)"),
        ("acme", str(fake), "not a plugin"),
        ("acme", xlaplug.DevicePlugin(), "library_path"),
        ("acme", plugin_for(fake, option_schema={"a": int}), "list of Option"),
        ("acme", plugin_for(fake, option_schema=[xlaplug.Option("a", int)] * 2), "once"),
        ("acme", plugin_for(fake, probe_topology="2x2"), "a name and a dict"),
        ("acme", plugin_for(fake, host_index=0), "Make it a method"),
        ("acme", plugin_for(fake, priority=property(lambda _: 1 / 0)), "ZeroDivisionError"),
        ("acme", plugin_for(fake, priority="high"), "integer"),
    ]:
        with pytest.raises(xlaplug.Error, match=message):
            xlaplug.register_plugin(name, plugin)
    assert "acme" not in listed()


@pytest.mark.parametrize(("name", "value"), [("RANK", "2"), ("RANK", "x"), ("WORLD_SIZE", "0")])
def test_bad_rank_variables_stop_only_plugins_that_use_them(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(errors.InvalidArgumentError, match=name):
        World.from_env()
    assert xlaplug.create_client().platform_name == "cpu"


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("PJRT_LIBRARY_PATH", "/no/x.so", "No such file"),
        ("PJRT_LIBRARY_PATH", "/no/libtpu.so", "No such file"),
        ("PJRT_LIBRARY_PATH", "/no/x.json", "Cannot read"),
        ("PJRT_NAMES_AND_LIBRARY_PATHS", "acme:/no/x.so", "No such file"),
        ("PJRT_NAMES_AND_LIBRARY_PATHS", "/no/x.so", "name:path"),
    ],
)
def test_a_named_library_that_is_broken_is_not_passed_over(monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(xlaplug.Error, match=message):
        xlaplug.create_client()
    assert xlaplug.create_client("cpu").platform_name == "cpu"


def test_a_named_library_without_chips_is_passed_over_with_a_warning(fake, monkeypatch):
    monkeypatch.setenv("PJRT_LIBRARY_PATH", str(fake.path.rename(fake.path.with_name("libtpu.so"))))
    with pytest.warns(UserWarning, match="not library: no chips"):
        assert xlaplug.create_client().platform_name == "cpu"


def test_gpu_means_cuda():
    assert xlaplug.get_plugin("GPU") is xlaplug.get_plugin("cuda")


def test_a_hook_that_returns_no_dict(fake):
    with pytest.raises(errors.InvalidArgumentError, match="return a dict"):
        xlaplug.create_client(plugin_for(fake, compile_flags=lambda _: None)).compile(DOUBLE)
