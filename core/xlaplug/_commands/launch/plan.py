"""Decides what each rank of this host gets. This starts no process and loads no library."""

import os
import re
import secrets
import socket
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from xlaplug._base.escaping import printable
from xlaplug._base.isolation.environment import temporary_variables
from xlaplug._base.log import logger
from xlaplug._base.text import setting
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.hooks import call_hook
from xlaplug._discovery.origin import OriginKind
from xlaplug._distributed.coordinator.endpoint import host_name
from xlaplug._distributed.variables import read_int
from xlaplug._distributed.world import DEFAULT_PORT, LAUNCH_RUN_PREFIX, World
from xlaplug._options.assignments import Text
from xlaplug._options.resolution import layer_of, values_of, variable_name
from xlaplug._options.source import COMMAND_LINE
from xlaplug._options.values import Value
from xlaplug.errors import Error, FailedPreconditionError, InvalidArgumentError, UnavailableError
from xlaplug.host import getenv

_MAX_PROCESSES = 4096
_TORCH_PORT = 29500
_AGENT_STORE = "TORCHELASTIC_USE_AGENT_STORE"
_PLANNING = "_XLAPLUG_PLANNING"


@dataclass(frozen=True)
class Shape:
    """The job that the user requested. `nprocs` is the number of processes on each host."""

    nprocs: int | None = None
    nnodes: int = 1
    node_rank: int | None = None
    address: str | None = None
    port: int | None = None
    job_id: str | None = None

    def __post_init__(self) -> None:
        _check_range("The number of processes", self.nprocs, 1, _MAX_PROCESSES)
        _check_range("The number of nodes", self.nnodes, 1, 2**19)
        _check_range("The node rank", self.node_rank, 0, self.nnodes - 1)
        if self.nnodes > 1 and self.node_rank is None:
            raise InvalidArgumentError(
                f"A job of {self.nnodes} nodes needs the node rank of this host.",
                hint=f"Give each host its own, from 0 to {self.nnodes - 1}.",
            )
        _check_range("The port", self.rendezvous()[1], 1, 65535)

    def rendezvous(self) -> tuple[str, int | None]:
        address = self.address or (getenv("MASTER_ADDR") if self.nnodes > 1 else "127.0.0.1")
        if not address:
            raise InvalidArgumentError(
                f"A job of {self.nnodes} nodes needs an address.",
                hint="Give the address of node 0, on every host.",
            )
        port = self.port
        if match := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,9})", str(address).strip()):
            address = match[1]
            if port not in (None, int(match[2])):
                raise InvalidArgumentError(
                    f"The port is both {port} and {match[2]}.", hint="Give only one."
                )
            port = int(match[2])
        return host_name(address, repr(address), None if self.address else "MASTER_ADDR"), port


@dataclass(frozen=True)
class RankPlan:
    """`device` is None if the rank gets all devices. A variable whose value is None is unset."""

    rank: int
    local_rank: int
    device: str | None
    variables: dict[str, str | None]
    options: dict[str, Value]


@dataclass(frozen=True)
class Plan:
    plugin: str
    size: int
    ranks: list[RankPlan]


@contextmanager
def planned(choice: Choice, shape: Shape, options: Mapping[str, object]) -> Iterator[Plan]:
    """Yield the plan, and keep its ports reserved until the block ends."""
    # Check the options first, so that an error names -o and not the variable that carries it.
    choice.resolver.resolve(layer_of(options, COMMAND_LINE), {}, dict)
    count = shape.nprocs or _one_per_chip(choice)
    size, node = count * shape.nnodes, shape.node_rank or 0
    address, port = shape.rendezvous()
    is_path = choice.origin.kind is OriginKind.PATH
    with ExitStack() as reservations:
        if shape.nnodes == 1:
            port = port or _reserve_port(reservations)
            torch_port, job_id = _reserve_port(reservations), secrets.token_hex(16)
        else:
            port = port or _port_in("XLA_COORDINATOR_PORT", DEFAULT_PORT)
            torch_port = _port_in("MASTER_PORT", _TORCH_PORT)
            job_id = setting("XLAPLUG_JOB_ID") or f"launch-{shape.nnodes}:{torch_port}"
        shared = {
            "WORLD_SIZE": size,
            "LOCAL_WORLD_SIZE": count,
            "PJRT_LOCAL_PROCESS_COUNT": count,
            "GROUP_RANK": node,
            "GROUP_WORLD_SIZE": shape.nnodes,
            "MASTER_ADDR": address,
            "MASTER_PORT": torch_port,
            **_torchrun_marks(torch_port),
            "XLA_COORDINATOR_PORT": port,
            "XLAPLUG_JOB_ID": shape.job_id or job_id,
            "PJRT_DEVICE": choice.library if is_path else choice.name.upper(),
            "PYTHONUNBUFFERED": os.environ.get("PYTHONUNBUFFERED", "1"),
            **{variable_name(choice.name, x): _text_of(x, value) for x, value in options.items()},
        }
        ranks = [_plan_rank(choice, node * count + i, i, shared) for i in range(count)]
        if choice.hardware_plugin.is_accelerator:
            _warn_if_chips_are_shared(choice.name, ranks)
        yield Plan(choice.name, size, ranks)


def _torchrun_marks(torch_port: int) -> dict[str, object]:
    """Return the variables by which PyTorch knows that its processes are already started."""
    # We run no store for PyTorch, so rank 0 must, unless an outer torchrun has one on that port.
    is_served = setting("MASTER_PORT") == str(torch_port) and setting(_AGENT_STORE) == "True"
    return {
        # This is not the job's id, which may be a secret, because programs put it in their logs.
        "TORCHELASTIC_RUN_ID": f"{LAUNCH_RUN_PREFIX}{torch_port}",
        "TORCHELASTIC_RESTART_COUNT": setting("TORCHELASTIC_RESTART_COUNT") or 0,
        _AGENT_STORE: is_served,
    }


def _plan_rank(choice: Choice, rank: int, local: int, shared: Mapping[str, object]) -> RankPlan:
    own = {"RANK": rank, "LOCAL_RANK": local, "PJRT_LOCAL_PROCESS_RANK": local}
    given = {name: str(value) for name, value in {**own, **shared}.items()}
    # A plugin's hooks read and write this process's environment. The extra variable tells them
    # that the rank will be a new process, so the libraries that are loaded here do not matter.
    with temporary_variables({**given, _PLANNING: "1"}, restore_all=True) as before:
        try:
            settings = choice.configure({})
            device = call_hook(choice.hardware_plugin.assigned_chip, World.from_env())
        except Error as error:
            raise error._with_context(f"Rank {rank} cannot be set up. ") from error.__cause__
        changed = {
            name: os.environ.get(name)
            for name in (*given, *sorted({*before, *os.environ} - {_PLANNING}))
            if name in given or os.environ.get(name) != before.get(name)
        }
    label = None if device is None else str(device)
    share = f"chip {label}" if label else "all of this host's devices"
    logger.debug("Rank %d of %s gets %s.", rank, shared["WORLD_SIZE"], share)
    return RankPlan(rank, local, label, changed, values_of(settings))


def _warn_if_chips_are_shared(plugin: str, ranks: list[RankPlan]) -> None:
    ((device, count),) = Counter(rank.device for rank in ranks).most_common(1)
    if device is not None and count > 1:
        chip = printable(f"{plugin}:{device}")
        warnings.warn(
            f"{count} ranks share the chip {chip}, which few plugins allow. Start one "
            "process for each chip, or unset the variable that hides the others.",
            RuntimeWarning,
            stacklevel=1,
        )


def _one_per_chip(choice: Choice) -> int:
    if count := choice.chip_count():
        return count
    problem = "cannot count its chips" if count is None else "has no chips on this host"
    raise FailedPreconditionError(
        f"The plugin {choice.name} {problem}.",
        hint="Give a number of processes, or run `xlaplug doctor`.",
    )


def _text_of(name: str, value: object) -> str:
    if isinstance(value, Text):
        return value.text
    raise InvalidArgumentError(
        f"Ranks get options through variables, which cannot give {name} a type or leave it out.",
        hint=f"Write {name}=VALUE, or pass it to create_client in the program.",
    )


def _reserve_port(reservations: ExitStack) -> int:
    """Bind a port without listening, so that it is not given away but rank 0 can still use it."""
    try:
        holder = reservations.enter_context(socket.socket())
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    except OSError as failure:
        raise UnavailableError(
            f"Cannot get a port on 127.0.0.1: {failure}.",
            hint="Check that the loopback interface is up.",
        ) from None
    return int(holder.getsockname()[1])


def _port_in(variable: str, default: int) -> int:
    stated = read_int(variable)
    return stated.value if stated else default


def _check_range(what: str, value: object, lowest: int, highest: int) -> None:
    if value is not None and not (type(value) is int and lowest <= value <= highest):
        raise InvalidArgumentError(
            f"{what} is {value!r}.", hint=f"Give an integer from {lowest} to {highest}."
        )
