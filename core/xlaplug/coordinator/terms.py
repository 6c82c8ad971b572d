"""The checked arguments with which a rank joins."""

import time
from dataclasses import dataclass
from numbers import Real

from xlaplug.coordinator import jaxlib_service
from xlaplug.coordinator.endpoint import Endpoint, endpoint_of
from xlaplug.coordinator.tls import MutualTls
from xlaplug.distributed.world import World
from xlaplug.errors import InvalidArgumentError
from xlaplug.options.schema import Option
from xlaplug.text import shown

_TIMEOUT = Option("timeout", float, minimum=0, env=["XLAPLUG_COORDINATOR_TIMEOUT"])
_LINK_TIMEOUT = Option("link_timeout", float, minimum=1, env=["XLAPLUG_COORDINATOR_LINK_TIMEOUT"])


@dataclass(frozen=True)
class Terms:
    world: World
    endpoint: Endpoint
    timeout: float
    link_timeout: float
    tls: MutualTls | None
    preemption_sync: bool


def terms_of(
    world: World | None,
    timeout: float | None,
    link_timeout: float | None,
    tls: MutualTls | None,
    preemption_sync: bool,
) -> Terms:
    world = World.from_env() if world is None else world
    for value, kind in ((world, World), (tls, MutualTls)):
        if not isinstance(value, kind | None):
            raise InvalidArgumentError(
                f"{value!r} will not do.", hint=f"Give an xlaplug.{kind.__name__}."
            )
    endpoint = endpoint_of(world)
    if tls := tls or MutualTls._from_env():
        tls._context(server=False)
        jaxlib_service.check_supports_tls()
    return Terms(
        world,
        endpoint,
        seconds(timeout, _default(_TIMEOUT, 300)),
        max(1, seconds(link_timeout, _default(_LINK_TIMEOUT, 10))),
        tls,
        bool(preemption_sync),
    )


def _default(option: Option, otherwise: float) -> float:
    stated = option.from_env()
    return seconds(stated, otherwise) if isinstance(stated, float) else otherwise


def seconds(timeout: object, default: float) -> float:
    if timeout is None:
        return default
    if hasattr(timeout, "total_seconds"):
        timeout = timeout.total_seconds()
    if not isinstance(timeout, Real) or timeout != timeout or timeout < 0:
        raise InvalidArgumentError(
            f"The time-out is {shown(timeout)}.", hint="Give seconds, from 0 up."
        )
    return float(timeout) if timeout < jaxlib_service.FOREVER else jaxlib_service.FOREVER


class Deadline:
    def __init__(self, duration: float) -> None:
        self.duration = duration
        self._end = time.monotonic() + duration

    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())
