"""The reader is only ever given the address of a mock on loopback."""

import os
import socket
from http.server import BaseHTTPRequestHandler

import pytest

import xlaplug
from support.loopback import serving
from xlaplug import errors
from xlaplug_plugins.tpu import chips, metadata, processes
from xlaplug_plugins.tpu.slice import Slice

ATTRIBUTES = {
    "tpu-env": "ACCELERATOR_TYPE: 'v4-16'\nCHIPS_PER_HOST_BOUNDS: '2,2,1'\n"
    "HOST_BOUNDS: '1,1,2'\nWORKER_ID: '1'\n",
    "worker-network-endpoints": "w0:11:host-a,w1:22:host-b",
}


@pytest.fixture
def service():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.removeprefix("/computeMetadata/v1/instance/attributes/")
            allowed = self.headers["Metadata-Flavor"] == "Google" and name in server.attributes
            server.requests += 1
            fault = server.faults.pop(0) if server.faults else None
            if fault == "slow":
                self.rfile.read()  # This ends when the client gives up.
                return
            self.send_response(fault or (200 if allowed else 404))
            self.end_headers()
            self.wfile.write(server.attributes.get(name, "").encode())

    with serving(Handler) as server:
        server.attributes = dict(ATTRIBUTES)
        server.faults, server.requests = [], 0
        yield server


def test_the_topology_is_read_without_a_proxy(service):
    os.environ["http_proxy"] = "http://127.0.0.1:9"
    found = processes.rank_variables(Slice(lambda: metadata.read_variables(service.address)), 2, 4)
    assert (found["TPU_PROCESS_BOUNDS"], found["CLOUD_TPU_TASK_ID"]) == ("2,2,2", "6")
    assert found["TPU_PROCESS_ADDRESSES"].split(",")[3:5] == ["host-a:8479", "host-b:8476"]


def test_no_request_is_made_if_variables_give_the_topology():
    os.environ.update(
        TPU_WORKER_HOSTNAMES="a,b",
        TPU_WORKER_ID="0",
        TPU_HOST_BOUNDS="1,1,2",
        TPU_CHIPS_PER_HOST_BOUNDS="2,2,1",
    )
    found = processes.rank_variables(Slice(lambda: pytest.fail("asked the service")), 2, 4)
    assert found["CLOUD_TPU_TASK_ID"] == "2"


def test_a_missing_attribute(service):
    del service.attributes["tpu-env"]
    with pytest.raises(errors.UnavailableError, match=r"HTTP 404\. Set TPU_HOST_BOUNDS"):
        metadata.read_variables(service.address)
    assert service.requests == 1


@pytest.mark.parametrize("fault", ["slow", 429, 503])
def test_a_passing_fault_is_retried(service, fault):
    service.faults = [fault]
    assert metadata.read_variables(service.address, timeout=0.5)["TPU_WORKER_ID"] == "1"


def test_the_retries_are_bounded(service):
    service.faults = [503] * 20
    with pytest.raises(errors.UnavailableError, match="in 6 tries"):
        metadata.read_variables(service.address, timeout=0.3)
    assert service.requests == 6


@pytest.mark.filterwarnings("error")
def test_a_slice_that_only_the_service_knows_is_not_a_silent_job_of_one(service):
    def check():
        found = Slice(lambda: metadata.read_variables(service.address))
        processes.warn_if_world_misses_the_slice(found, xlaplug.World.from_env())

    with pytest.warns(RuntimeWarning, match="TPU_WORKER_ID=1 TPU_WORKER_HOSTNAMES=host-a,host-b"):
        check()
    service.faults = [404]
    check()
    os.environ["WORLD_SIZE"], service.requests = "1", 0
    check()
    assert service.requests == 0


def test_a_service_that_never_answers():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(errors.UnavailableError, match="timed out"),
    ):
        metadata.read_variables(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.05)


@pytest.mark.parametrize(
    ("chip_count", "variables", "allowed"),
    [
        (4, {}, True),
        (0, {}, False),
        (4, {"TPU_SKIP_MDS_QUERY": "1"}, False),
        (4, {"XLAPLUG_SYSROOT": "/copy"}, False),
    ],
)
def test_when_the_service_may_be_asked(monkeypatch, chip_count, variables, allowed):
    # Only the predicate runs, on a stand-in for the environment.
    with monkeypatch.context() as patch:
        patch.setattr(chips, "chip_count", lambda: chip_count)
        patch.setattr(xlaplug.host, "getenv", variables.get)
        assert metadata.may_ask() is allowed
