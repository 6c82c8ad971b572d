"""Reads a TPU VM's place in its slice from the VM's metadata service."""

import re
import time

from xlaplug import errors, host
from xlaplug_plugins.tpu.chips import on_real_tpu_host

_SERVICE = "169.254.169.254"

# The variable that each key of the tpu-env attribute stands for; a later key wins.
_VARIABLES = {
    "ACCELERATOR_TYPE": "TPU_ACCELERATOR_TYPE",
    "WORKER_ID": "TPU_WORKER_ID",
    "TPU_PROCESS_BOUNDS": "TPU_HOST_BOUNDS",
    "HOST_BOUNDS": "TPU_HOST_BOUNDS",
    "TPU_CHIPS_PER_PROCESS_BOUNDS": "TPU_CHIPS_PER_HOST_BOUNDS",
    "CHIPS_PER_HOST_BOUNDS": "TPU_CHIPS_PER_HOST_BOUNDS",
}
_SIZE_LIMIT = 1 << 20
_TRIES = 6


def may_ask() -> bool:
    return host.getenv("TPU_SKIP_MDS_QUERY") is None and on_real_tpu_host()


def ask_if_allowed() -> dict[str, str]:
    return read_variables(_SERVICE) if may_ask() else {}


def read_variables(address: str, timeout: float = 2) -> dict[str, str]:
    """Ask the service at `address` for the topology, and return it as libtpu's variables."""
    import logging

    text = _get(address, "tpu-env", timeout)
    settings = dict(re.findall(r"^(\w+): *['\"]?([^'\"\r\n]*)", text, re.MULTILINE))
    variables = {name: settings[key] for key, name in _VARIABLES.items() if settings.get(key)}
    # Each endpoint is name:id:address.
    endpoints = _get(address, "worker-network-endpoints", timeout).strip().split(",")
    variables["TPU_WORKER_HOSTNAMES"] = ",".join(entry.split(":", 2)[-1] for entry in endpoints)
    logging.getLogger("xlaplug").debug("The metadata service at %s gave %s.", address, variables)
    return variables


def _get(address: str, attribute: str, timeout: float) -> str:
    """Try again after a failure that may pass, as when the VM has only just started."""
    import logging
    from http.client import HTTPException

    for tries in range(1, _TRIES + 1):
        try:
            status, text = _request(address, attribute, timeout)
        except (OSError, HTTPException) as failure:
            problem = str(failure)
        else:
            if status == 200:
                return text
            problem = f"HTTP {status}"
            if status < 500 and status not in (408, 429):
                break
        if tries < _TRIES:
            logging.getLogger("xlaplug").debug("Asking for %s again after: %s.", attribute, problem)
            time.sleep(timeout / 4)
    effort = f" in {tries} tries" if tries > 1 else ""
    raise errors.UnavailableError(
        f"Cannot read {attribute} from the metadata service at {address}{effort}: {problem}.",
        hint="Set TPU_HOST_BOUNDS, TPU_CHIPS_PER_HOST_BOUNDS, TPU_WORKER_ID and "
        "TPU_WORKER_HOSTNAMES instead.",
    )


def _request(address: str, attribute: str, timeout: float) -> tuple[int, str]:
    # urllib is avoided because it would use a proxy and follow redirects to other hosts.
    from http.client import HTTPConnection

    connection = HTTPConnection(address, timeout=timeout)
    try:
        path = f"/computeMetadata/v1/instance/attributes/{attribute}"
        connection.request("GET", path, headers={"Metadata-Flavor": "Google"})
        response = connection.getresponse()
        return response.status, response.read(_SIZE_LIMIT).decode(errors="replace")
    finally:
        connection.close()
