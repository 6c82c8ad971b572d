import gc
import re
import threading
import time

import numpy as np
import pytest

import xlaplug
from support.programs import DOUBLE
from xlaplug import errors

STATUSES = (
    "Cancelled Unknown InvalidArgument DeadlineExceeded NotFound AlreadyExists PermissionDenied "
    "ResourceExhausted FailedPrecondition Aborted OutOfRange Unimplemented Internal Unavailable "
    "DataLoss Unauthenticated"
)
NEEDED = [
    "PJRT_Plugin_Initialize",
    "PJRT_Client_Create",
    "PJRT_Client_AddressableDevices",
    "PJRT_Device_GetDescription",
    "PJRT_Client_Compile",
    "PJRT_LoadedExecutable_GetExecutable",
    "PJRT_Executable_NumOutputs",
    "PJRT_Client_BufferFromHostBuffer",
    "PJRT_LoadedExecutable_Execute",
    "PJRT_Buffer_ElementType",
    "PJRT_Buffer_ReadyEvent",
    "PJRT_Event_Await",
    "PJRT_Buffer_ToHostBuffer",
]


def main_job(library):
    client = xlaplug.create_client(library)
    (y,) = client.compile(DOUBLE)(client.put(np.ones(8, np.float32)))
    return np.asarray(y.block_until_ready()).tolist()


@pytest.mark.parametrize(("code", "name"), list(enumerate(STATUSES.split(), start=1)))
def test_each_status_has_its_class(fake, monkeypatch, code, name):
    monkeypatch.setenv("FAKE_PJRT_FAULT", f"PJRT_Client_Create:{code}")
    with pytest.raises(xlaplug.Error, match=re.escape(r"failed on request [\xff]")) as caught:
        xlaplug.create_client(fake)
    assert (type(caught.value).__name__, caught.value.code) == (f"{name}Error", code)
    assert fake.control.FakeLiveHandles() == 0


@pytest.mark.parametrize(("code", "hint"), [(14, None), (8, "Delete or donate buffers")])
def test_the_plugins_message_is_kept_apart_from_the_hint(fake, monkeypatch, code, hint):
    monkeypatch.setenv("FAKE_PJRT_FAULT", f"PJRT_Client_BufferFromHostBuffer:{code}")
    with pytest.raises(xlaplug.Error) as caught:
        main_job(fake)
    error = caught.value
    assert error._upstream == r"failed on request [\xff]"
    assert error.summary.startswith(f"PJRT_Client_BufferFromHostBuffer failed: {error._upstream}")
    assert error.hint.startswith(hint) if hint else error.hint is None


def test_a_check_before_the_call_has_a_summary_and_a_hint(cpu):
    with pytest.raises(errors.InvalidArgumentError) as caught:
        cpu.compile(DOUBLE)(np.ones(4, np.float32))
    error = caught.value
    assert error.summary == "Argument 0 is float32[4] but the program takes float32[8]."
    assert error.hint == "Reshape it, or compile the program for float32[4]."
    assert (str(error), error._upstream) == (f"{error.summary} {error.hint}", None)


@pytest.mark.parametrize("code", [0, 99, -1])
def test_an_error_with_no_known_status_is_unknown(fake, monkeypatch, code):
    monkeypatch.setenv("FAKE_PJRT_FAULT", f"PJRT_Client_Create:{code}")
    with pytest.raises(errors.UnknownError):
        xlaplug.create_client(fake)


@pytest.mark.parametrize("function", NEEDED)
def test_null_slot(fake, monkeypatch, function):
    monkeypatch.setenv("FAKE_PJRT_NULL_SLOT", function)
    with pytest.raises(errors.UnimplementedError, match=f"no {function}: the slot is null"):
        main_job(fake)


@pytest.mark.parametrize("function", NEEDED)
def test_failure_anywhere_is_raised_and_leaks_nothing(fake, monkeypatch, function):
    monkeypatch.setenv("FAKE_PJRT_FAULT", f"{function}:14")
    with pytest.raises(errors.UnavailableError, match=f"{function} failed"):
        main_job(fake)
    gc.collect()
    assert fake.control.FakeLiveHandles() == 0


@pytest.mark.parametrize("slot", ["Destroy", "Message", "GetCode"])
def test_an_error_is_raised_even_if_it_cannot_be_read(fake, monkeypatch, slot):
    monkeypatch.setenv("FAKE_PJRT_NULL_SLOT", f"PJRT_Error_{slot}")
    monkeypatch.setenv("FAKE_PJRT_FAULT", "PJRT_Client_Create:5")
    with pytest.raises(xlaplug.Error, match="PJRT_Client_Create failed"):
        xlaplug.create_client(fake)


@pytest.mark.parametrize("slot", ["Client", "Event"])
def test_a_missing_destructor_only_leaks(fake, monkeypatch, slot):
    monkeypatch.setenv("FAKE_PJRT_NULL_SLOT", f"PJRT_{slot}_Destroy")
    assert main_job(fake) == [1] * 8


@pytest.mark.parametrize(
    "function",
    [
        "PJRT_Client_Create",
        "PJRT_Client_Compile",
        "PJRT_Client_BufferFromHostBuffer",
        "PJRT_LoadedExecutable_Execute",
    ],
)
def test_success_without_a_result(fake, monkeypatch, function):
    monkeypatch.setenv("FAKE_PJRT_FAULT", f"{function}:nothing")
    with pytest.raises(errors.InternalError, match="returned a null"):
        main_job(fake)


def test_client_without_devices(fake, monkeypatch):
    monkeypatch.setenv("FAKE_PJRT_FAULT", "PJRT_Client_AddressableDevices:nothing")
    with pytest.raises(errors.FailedPreconditionError, match="no devices"):
        xlaplug.create_client(fake)


def test_exception_that_escapes_the_plugin(fake, monkeypatch):
    monkeypatch.setenv("FAKE_PJRT_FAULT", "PJRT_Client_Create:throw")
    with pytest.raises(errors.InternalError, match="thrown on request"):
        xlaplug.create_client(fake)


@pytest.mark.parametrize(
    "function",
    [
        "PJRT_Plugin_Initialize",
        "PJRT_Client_Create",
        "PJRT_Client_Compile",
        "PJRT_Client_BufferFromHostBuffer",
        "PJRT_LoadedExecutable_Execute",
        # PJRT_Event_Await only gets events that are ready. test_waiting.py tests the waiting.
        "PJRT_Buffer_ToHostBuffer",
        "PJRT_LoadedExecutable_Destroy",
        "PJRT_Client_Destroy",
    ],
)
def test_python_runs_while_the_plugin_waits(fake, monkeypatch, function):
    monkeypatch.setenv("FAKE_PJRT_FAULT", f"{function}:block")
    control = fake.control
    worker = threading.Thread(target=main_job, args=(fake,))
    worker.start()
    # If the call held the GIL, this thread would not run until the call had timed out.
    while worker.is_alive() and not control.FakeBlockedCalls():
        time.sleep(0.001)
    saw_it_waiting = control.FakeBlockedCalls()
    control.FakeRelease()
    worker.join()
    assert saw_it_waiting


def test_memory_stats_hold_only_what_is_set(fake, cpu):
    device = xlaplug.create_client(fake).devices[0]
    assert device.memory_stats() == {"bytes_in_use": 7, "bytes_limit": 9}
    assert cpu.devices[0].memory_stats() is None
