"""What was released keeps working. Each folder here was written by its release: never edit one."""

import inspect
import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import xlaplug
from released import surface
from support.fake import cxx
from support.jobs import require
from support.processes import document_of, run_cli

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/names.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def recorded(release, part, file="names"):
    found = json.loads((release / f"{file}.json").read_text())[part]
    assert found
    return found


def accepts(new, old):
    """Whether every call that the old signature allowed means the same under the new one."""
    new, old = (
        list(inspect.signature(eval(f"lambda {x}: 0")).parameters.values()) for x in (new, old)
    )
    by_name = {parameter.name: parameter for parameter in new}
    rest = any(x.kind is x.VAR_KEYWORD for x in new)
    kept = []
    for index, was in enumerate(old):
        if was.kind in (was.KEYWORD_ONLY, was.VAR_KEYWORD):
            now = by_name.get(was.name)
        else:
            now = new[index] if index < len(new) else None
        if was.kind is was.VAR_KEYWORD and rest:
            continue
        if now is None or now.kind not in (was.kind, was.POSITIONAL_OR_KEYWORD):
            return False
        is_by_position = was.kind in (was.POSITIONAL_ONLY, was.VAR_POSITIONAL)
        if not (is_by_position or now.name == was.name) or was.default not in (
            was.empty,
            now.default,
        ):
            return False
        if was.kind is was.VAR_POSITIONAL and now.kind is not was.kind:
            return False
        kept.append(now)
    added = [x for x in new if x not in kept and x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    return all(x.default is not x.empty for x in added)


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        ("a, b=1, *, c=2", True),
        ("a=0, b=1, d=3, *, c=2, e=4", True),
        ("a, b=1, c=2", True),
        ("x, b=1, *, c=2", False),
        ("a, /, b=1, *, c=2", False),
        ("a, d=3, b=1, *, c=2", False),
        ("a, *, b=1, c=2", False),
        ("a, b=5, *, c=2", False),
        ("a, b, *, c=2", False),
        ("a, b=1", False),
        ("a, b=1, *, c=2, d", False),
    ],
)
def test_which_changes_of_a_signature_are_breaks(new, verdict):
    assert accepts(new, "a, b=1, *, c=2") is verdict


def broken(released, current):
    return {
        name: (old, current.get(name, "removed"))
        for name, old in released.items()
        if name not in current
        or (old is not None and (current[name] is None or not accepts(current[name], old)))
    }


def test_python_names_and_signatures(release):
    assert broken(recorded(release, "python"), surface.python_names()) == {}


def test_torch_names_and_signatures(release):
    require(find_spec("torch"), "the torch extra")
    assert broken(recorded(release, "torch"), dict(surface.names_in("xlaplug.torch"))) == {}


@pytest.mark.parametrize("part", surface.LISTS)
def test_other_names(release, part):
    assert set(recorded(release, part)) - set(surface.LISTS[part]()) == set()


@pytest.mark.parametrize("command", surface.COMMANDS)
def test_json_fields(release, command, tmp_path):
    released = recorded(release, command, "json_fields")
    assert set(released) - set(surface.json_fields(command, tmp_path)) == set()


def test_a_saved_report_can_still_be_compared(release):
    report = release / "check_report.json"
    result = run_cli("check", "cpu", "--group", "client", "--compare", report, "--json")
    assert (result.returncode, document_of(result)["changes"]) == (0, [])


@pytest.mark.slow
def test_a_package_that_new_wrote(release, site):
    (site.root / "acme").mkdir()
    shutil.copy(release / "new_package/__init__.py.txt", site.root / "acme/__init__.py")
    site.package("acme", "[xlaplug.plugins]\nacme = acme:AcmePlugin")
    source, library = release / "new_package/backend.cc.txt", site.root / "acme/libpjrt_acme.so"
    cxx("-shared", "-pthread", "-xc++", source, "-o", library)
    client = xlaplug.create_client("acme", {"device_count": 3})
    assert np.asarray(client.put(np.arange(3), client.devices[2])).tolist() == [0, 1, 2]
