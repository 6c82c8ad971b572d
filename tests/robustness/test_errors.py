"""An error is data: its parts survive context, pickling and a child process."""

import json
import pickle

import pytest

import xlaplug
from xlaplug import errors
from xlaplug._base.isolation.parent import run_isolated


def parts_of(error):
    names = ("summary", "hint", "variable", "options", "requirement", "_upstream", "rank")
    return type(error), str(error), error.args, [getattr(error, name, None) for name in names]


ERRORS = [
    errors.NotFoundError("It is gone."),
    errors.NotFoundError("It is gone.", hint="Install it.", requirement="acme>=2"),
    errors.InvalidArgumentError("Bad.", hint="Fix it.", variable="ACME_LANES", options=["lanes"]),
    errors.InternalError("It failed: oops.", hint="Report it.")._quoting("oops."),
    errors.RankFailedError("Rank 3 died.", 3, hint="Read its log."),
]


def test_the_text_has_the_summary_and_the_hint():
    assert [str(error) for error in ERRORS] == [
        "It is gone.",
        "It is gone. Install it.",
        "Bad. Fix it.",
        "It failed: oops.\nReport it.",
        "Rank 3 died. Read its log.",
    ]
    assert [(x.summary, x.hint) for x in ERRORS[:2]] == [
        ("It is gone.", None),
        ("It is gone.", "Install it."),
    ]


@pytest.mark.parametrize("error", ERRORS, ids=str)
def test_the_parts_survive(error):
    as_json = json.loads(json.dumps(error._to_data()))
    for copy in pickle.loads(pickle.dumps(error)), errors.Error._from_data(as_json):
        assert parts_of(copy) == parts_of(error)
    wrapped = error._with_context("While loading: ")
    assert wrapped.summary == f"While loading: {error.summary}"
    assert (type(wrapped), parts_of(wrapped)[3][1:]) == (type(error), parts_of(error)[3][1:])


@pytest.mark.parametrize("data", [{}, {"type": "os"}, {"type": [], "summary": 3, "options": "x"}])
def test_malformed_data_is_an_unknown_error(data):
    error = errors.Error._from_data(data)
    assert (type(error), error.summary, error.options) == (errors.UnknownError, "", ())


def test_a_subclass_with_a_constructor_of_its_own():
    class LicenceError(errors.PermissionDeniedError):
        def __init__(self, seats, limit):
            super().__init__(f"{seats} seats are more than {limit}.")

    error = LicenceError(3, 2)._with_context("Cannot start. ", hint="Buy more.")
    assert (type(error), str(error)) == (
        LicenceError,
        "Cannot start. 3 seats are more than 2. Buy more.",
    )
    assert type(errors.Error._from_data(error._to_data())) is errors.PermissionDeniedError


def test_a_child_raises_the_same_error(site, monkeypatch):
    site.file("task.py", "import xlaplug\ndef start(report): xlaplug.create_client('cpu')")
    monkeypatch.setenv("CPU_NUM_DEVICES", "many")
    with pytest.raises(errors.InvalidArgumentError) as here:
        xlaplug.create_client("cpu")
    assert (here.value.variable, here.value.options) == ("CPU_NUM_DEVICES", ("cpu_device_count",))
    assert parts_of(run_isolated("task:start", {}, timeout=None).error) == parts_of(here.value)


def test_a_subclass_keeps_its_own_attributes():
    class VendorError(errors.InvalidArgumentError):
        def __init__(self, message, options):
            self.options = options
            super().__init__(message)

    assert VendorError("It failed.", {"a": 1}).options == {"a": 1}


@pytest.mark.parametrize(
    ("variable", "value"),
    [("PJRT_LIBRARY_PATH", "{}"), ("PJRT_NAMES_AND_LIBRARY_PATHS", "acme:{}")],
)
def test_the_variable_that_names_a_missing_library(monkeypatch, tmp_path, variable, value):
    monkeypatch.setenv(variable, value.format(tmp_path / "absent.so"))
    with pytest.raises(xlaplug.Error, match=r"absent\.so") as caught:
        xlaplug.create_client()
    assert caught.value.variable == variable
