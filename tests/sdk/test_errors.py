"""A Python backend's exceptions and mistakes."""

from concurrent.futures import Future

import numpy as np
import pytest

import xlaplug
from support.programs import DOUBLE
from support.python_backends import Boxed, Boxing, client_of, plugin_of, running
from xlaplug import errors, sdk

X = np.arange(8, dtype=np.float32)


def raising(error):
    def fail_deep_inside(*_):
        raise error

    return fail_deep_inside


@pytest.mark.parametrize("hook", ["__init__", "compile", "run", "to_device", "to_host"])
def test_an_exception_keeps_its_message_and_traceback(hook):
    fail = raising(ValueError("The chip is too warm: 91 °C."))
    function = fail if hook == "run" else lambda x: x
    with pytest.raises(errors.InternalError) as caught:
        np.asarray(running(function, Boxing, **{hook: fail}).compile(DOUBLE)(X)[0])
    assert "ValueError: The chip is too warm: 91 °C." in caught.value.summary
    assert f'{__file__}", line' in str(caught.value)
    assert "in fail_deep_inside" in str(caught.value)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (NotImplementedError("no sine"), errors.UnimplementedError),
        (MemoryError("no room"), errors.ResourceExhaustedError),
        (TimeoutError("no answer"), errors.DeadlineExceededError),
        (errors.UnavailableError("no chip"), errors.UnavailableError),
        (SystemExit("no more"), errors.InternalError),
    ],
)
def test_an_exception_chooses_the_status(error, kind):
    with pytest.raises(kind, match=error.args[0]):
        running(raising(error)).compile(DOUBLE)(X)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ([X.astype(np.float64)], r"result 0 is float64\[8\], and it must be float32\[8\]"),
        ([X.view(np.int32)], r"result 0 is int32\[8\]"),
        ([X.astype(">f4")], r"result 0 is >f4\[8\]"),
        ([X.reshape(2, 4)], r"result 0 is float32\[2, ?4\]"),
        (["text"], r"result 0 is str"),
        ([Future()], r"result 0 is a Future, and not an array"),
        ([X, X], r"returned 2 result\(s\), and there must be 1"),
        (None, r"returned 0 result\(s\)"),
    ],
)
def test_a_wrong_result_is_an_error_that_says_so(returned, message):
    with pytest.raises(errors.InternalError, match=message):
        running(lambda x: returned).compile(DOUBLE)(X)


def test_a_wrong_array_of_the_backends_own_is_an_error_when_it_is_read():
    (y,) = running(lambda x: Boxed(X.view(np.int32), 0), Boxing).compile(DOUBLE)(X)
    with pytest.raises(errors.InternalError, match=r"to_host\(\) is int32\[8\]"):
        np.asarray(y)


def test_a_client_works_after_a_failure():
    results = [2 * X, None]
    executable = running(lambda x: results.pop()).compile(DOUBLE)
    with pytest.raises(errors.InternalError):
        executable(X)
    assert np.array_equal(executable(X)[0], 2 * X)


def test_a_compile_that_returns_no_function():
    with pytest.raises(errors.InvalidArgumentError, match="compiled the program to None"):
        running(None).compile(DOUBLE)


@pytest.mark.parametrize(
    ("name", "value"),
    [("platform_name", lambda self: "acme"), ("platform_version", 2), ("job_devices", [0, 1])],
)
def test_a_wrong_attribute_is_named(name, value):
    with pytest.raises(errors.InvalidArgumentError, match=rf"Running\.{name} is") as caught:
        running(abs, **{name: value})
    # The doctor could not find a class that is not installed.
    assert "doctor" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "value"), [("optimized_hlo", b"HloModule m"), ("costs", None), ("code_bytes", 1.5)]
)
def test_so_is_one_of_an_executable(name, value):
    with pytest.raises(errors.InvalidArgumentError, match=name):
        running(type("Wrong", (sdk.Executable,), {name: value})()).compile(DOUBLE)


def test_a_mistake_in_importing_the_backend_is_shown():
    with pytest.raises(xlaplug.Error, match="has no attribute 'flaot32'"):
        client_of(property(lambda self: np.flaot32))


def test_a_backend_without_a_compiler():
    client = client_of(sdk.Backend)
    assert np.array_equal(client.put(X), X)
    with pytest.raises(errors.UnimplementedError, match=r"Define compile\(\)"):
        client.compile(DOUBLE)


@pytest.mark.parametrize("backend", [None, int, sdk.Backend({}, None)])
def test_a_plugin_without_a_backend_class(backend):
    with pytest.raises(xlaplug.Error, match=r"subclass of xlaplug\.sdk\.Backend"):
        xlaplug.create_client(plugin_of(backend))
