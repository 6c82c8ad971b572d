"""The validated arguments with which a rank joins a job."""

import threading
import time
from dataclasses import dataclass
from numbers import Real

from xlaplug._base.text import short_repr
from xlaplug._distributed.coordinator import jaxlib_service
from xlaplug._distributed.coordinator.endpoint import Endpoint, endpoint_of
from xlaplug._distributed.coordinator.tls import MutualTls
from xlaplug._distributed.world import World
from xlaplug._options.schema import Option
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError

# Some steps are slow only on a busy machine. They get this long, even with a shorter time-out.
STEP_TIMEOUT = 30

_TIMEOUT = Option("timeout", float, minimum=0, env=["XLAPLUG_COORDINATOR_TIMEOUT"])
_LINK_TIMEOUT = Option("link_timeout", float, minimum=1, env=["XLAPLUG_COORDINATOR_LINK_TIMEOUT"])


@dataclass(frozen=True)
class JoinConfig:
    world: World
    endpoint: Endpoint
    timeout: float
    link_timeout: float
    tls: MutualTls | None
    preemption_sync: bool


def resolve_config(
    world: World | None = None,
    timeout: float | None = None,
    link_timeout: float | None = None,
    tls: MutualTls | None = None,
    preemption_sync: bool = False,
) -> JoinConfig:
    world = World.from_env() if world is None else world
    for value, kind in ((world, World), (tls, MutualTls)):
        if not isinstance(value, kind | None):
            raise InvalidArgumentError(
                f"Expected a {kind.__name__}, got {type(value).__name__}.",
                hint=f"Give an xlaplug.{kind.__name__}.",
            )
    endpoint = endpoint_of(world)
    if tls := tls or MutualTls._from_env():
        tls._context(server=False)
        jaxlib_service.check_supports_tls()
    timeout = seconds(timeout, default_timeout())
    link_timeout = max(1, seconds(link_timeout, seconds(_LINK_TIMEOUT.from_env(), 10)))
    if preemption_sync and threading.current_thread() is not threading.main_thread():
        raise FailedPreconditionError(
            "Only the main thread can handle SIGTERM.", hint="Enable preemption_sync there."
        )
    return JoinConfig(world, endpoint, timeout, link_timeout, tls, bool(preemption_sync))


def default_timeout() -> float:
    return seconds(_TIMEOUT.from_env(), 300)


def seconds(timeout: object, default: float) -> float:
    timeout = default if timeout is None else timeout
    if hasattr(timeout, "total_seconds"):
        timeout = timeout.total_seconds()
    if not isinstance(timeout, Real) or timeout != timeout or timeout < 0:
        raise InvalidArgumentError(
            f"The time-out is {short_repr(timeout)}.", hint="Give a number of seconds, 0 or more."
        )
    return float(timeout if timeout < jaxlib_service.FOREVER else jaxlib_service.FOREVER)


class Deadline:
    def __init__(self, duration: float) -> None:
        self._end = time.monotonic() + duration

    def left(self, at_least: float = 0) -> float:
        return max(at_least, self._end - time.monotonic())
