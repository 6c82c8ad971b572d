import os
from pathlib import Path

import numpy as np
import pytest

import xlaplug
from support.plugins import plugin_for
from xlaplug import Option, Unchecked, errors

STRING, INT64, INT64_LIST, FLOAT, BOOL = range(5)
SCHEMA = (
    Option("lanes", int, minimum=1, env=["ACME_LANES"]),
    Option("share", float),
    Option("mode", str, choices=["fast", "safe"]),
)


@pytest.fixture
def acme(fake):
    plugin = plugin_for(fake, option_schema=SCHEMA, client_create_options=lambda: {"lanes": 1})
    xlaplug.register_plugin("acme", plugin)
    return plugin


def test_all_five_types_arrive_exactly(fake):
    options = {
        "text": "café",
        "blank": "",
        "digits": "4",
        "least": -(2**63),
        "list": [2**63 - 1, 0, -1],
        "none": [],
        "share": 0.1,
        "whole": 2.0,
        "yes": True,
        "no": False,
    }
    client = xlaplug.create_client(fake, {**options, "absent": None})
    assert client.create_options == options
    assert fake.recorded_options() == {
        "text": (STRING, 5, "café"),
        "blank": (STRING, 0, ""),
        "digits": (STRING, 1, "4"),
        "least": (INT64, 1, "-9223372036854775808"),
        "list": (INT64_LIST, 3, "9223372036854775807,0,-1"),
        "none": (INT64_LIST, 0, ""),
        "share": (FLOAT, 1, "0.100000001"),
        "whole": (FLOAT, 1, "2"),
        "yes": (BOOL, 1, "1"),
        "no": (BOOL, 1, "0"),
    }


def test_numpy_values_and_paths(fake):
    given = [np.int8(1), np.float32(0.5), np.True_, np.arange(2), (3, np.int64(4)), Path("/a")]
    client = xlaplug.create_client(fake, dict(zip("abcdef", given, strict=True)))
    assert repr(list(client.create_options.values())) == "[1, 0.5, True, [0, 1], [3, 4], '/a']"


@pytest.mark.parametrize("value", [2**63, 1e39, [1.5], [True], [[1]], {}, b"x", 1j, object()])
def test_value_of_no_pjrt_type(fake, value):
    with pytest.raises(errors.InvalidArgumentError, match=r"Option x is .*from the call"):
        xlaplug.create_client(fake, {"x": value})
    assert not fake.is_loaded


@pytest.mark.parametrize("options", ["a=1", [("a", 1)], {1: 2}])
def test_options_that_are_no_dict_of_names(fake, options):
    with pytest.raises(errors.InvalidArgumentError, match="Give a dict"):
        xlaplug.create_client(fake, options)


def test_precedence_and_sources(acme, monkeypatch):
    def lanes(**options):
        client = xlaplug.create_client("acme", options)
        return client.create_options.get("lanes"), client.create_option_sources.get("lanes")

    assert lanes() == (1, "client_create_options()")
    monkeypatch.setenv("ACME_LANES", "2")
    assert lanes() == (2, "ACME_LANES")
    monkeypatch.setenv("XLAPLUG_ACME_LANES", "")
    assert lanes() == (2, "ACME_LANES")
    monkeypatch.setenv("XLAPLUG_ACME_LANES", "3")
    assert lanes() == (3, "XLAPLUG_ACME_LANES")
    assert lanes(lanes=4) == (4, "the call")
    assert lanes(lanes=None) == (None, None)


def test_an_instance_reads_the_variables_of_its_registered_name(fake, monkeypatch):
    plugin = plugin_for(fake, option_schema=SCHEMA)
    xlaplug.register_plugin("my-chip", plugin)
    monkeypatch.setenv("XLAPLUG_MY_CHIP_SHARE", "1")
    xlaplug.create_client(plugin)
    assert fake.recorded_options() == {"share": (FLOAT, 1, "1")}


def test_variables_of_a_plugin_with_a_longer_name_are_left_alone(acme, fake, monkeypatch):
    xlaplug.register_plugin("acme_pro", plugin_for(fake))
    monkeypatch.setenv("XLAPLUG_ACME_PRO_TURBO", "yes")
    assert xlaplug.create_client("acme").create_options == {"lanes": 1}
    assert xlaplug.create_client("acme_pro").create_options == {"turbo": True}


@pytest.mark.parametrize(
    ("default", "sent"), [(0.5, "1.0"), (np.float32(0.5), "1.0"), ((0, 1), "[1]"), ("a", "'1'")]
)
def test_without_a_schema_the_hooks_value_gives_the_type(fake, monkeypatch, default, sent):
    monkeypatch.setenv("XLAPLUG_ACME_X", "1")
    plugin = plugin_for(fake, client_create_options=lambda: {"x": default})
    assert repr(xlaplug.create_client(plugin).create_options["x"]) == sent
    if not isinstance(default, str):
        assert repr(xlaplug.create_client(plugin, {"x": 1}).create_options["x"]) == sent


def test_hook_runs_at_each_creation_and_never_earlier(fake):
    calls = []

    def options():
        calls.append(1)
        return {"tag": os.environ.get("ACME_TAG")}

    xlaplug.register_plugin("acme", plugin_for(fake, client_create_options=options))
    xlaplug.list_plugins()
    xlaplug.get_plugin("acme")
    assert not calls
    assert xlaplug.create_client("acme").create_options == {}
    os.environ["ACME_TAG"] = "late"
    assert xlaplug.create_client("acme").create_options == {"tag": "late"}


def test_did_you_mean(acme, monkeypatch):
    with pytest.raises(errors.InvalidArgumentError, match=r"Did you mean 'lanes'.*Unchecked"):
        xlaplug.create_client("acme", {"lane": 2})
    monkeypatch.setenv("XLAPLUG_ACME_SHAER", "1")
    with pytest.raises(errors.InvalidArgumentError, match=r"XLAPLUG_ACME_SHAER.*mean 'share'"):
        xlaplug.create_client("acme")


def test_unchecked_passes_new_names_and_choices_but_not_wrong_types(acme):
    client = xlaplug.create_client("acme", {"newer": Unchecked(3), "mode": Unchecked("turbo")})
    assert client.create_options == {"lanes": 1, "newer": 3, "mode": "turbo"}
    with pytest.raises(errors.InvalidArgumentError, match="must be an integer"):
        xlaplug.create_client("acme", {"lanes": Unchecked("3")})


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("2", r"must be an integer, not str\. Pass 2\."),
        (2.0, r"not float\. Pass 2\."),
        ("many", "must be an integer"),
        (True, "not bool"),
        ([2], "not list"),
        (0, "at least 1"),
        (-1, "at least 1"),
        (10**6, "at most"),
    ],
)
@pytest.mark.parametrize("route", ["name", "path", "symlink", "class"])
def test_cpu_device_count_is_guarded_on_every_route(cpu_library, tmp_path, route, value, message):
    (tmp_path / "renamed.so").symlink_to(cpu_library)
    routes = {
        "name": "cpu",
        "path": cpu_library,
        "symlink": tmp_path / "renamed.so",
        "class": plugin_for(cpu_library),
    }
    with pytest.raises(errors.InvalidArgumentError, match=message):
        xlaplug.create_client(routes[route], {"cpu_device_count": value})


def test_a_borrowed_schema_stops_typos_only(cpu_library):
    assert xlaplug.create_client(plugin_for(cpu_library), {"own": 1}).create_options == {"own": 1}
    with pytest.raises(errors.InvalidArgumentError, match="Did you mean 'cpu_device_count'"):
        xlaplug.create_client(plugin_for(cpu_library), {"cpu_devices_count": 2})


@pytest.mark.parametrize("value", [2, None])
def test_a_known_library_refuses_unknown_names_by_path_too(cpu_library, value):
    with pytest.raises(errors.InvalidArgumentError, match="no option 'num_devices'"):
        xlaplug.create_client(cpu_library, {"num_devices": value})


@pytest.mark.parametrize(
    "variable", ["XLAPLUG_CPU_CPU_DEVICE_COUNT", "XLAPLUG_CPU_DEVICE_COUNT", "CPU_NUM_DEVICES"]
)
def test_the_real_plugin_obeys(monkeypatch, variable):
    monkeypatch.setenv(variable, " 3")
    assert len(xlaplug.create_client("cpu").devices) == 3
    assert len(xlaplug.create_client("cpu", {"cpu_device_count": 2}).devices) == 2
