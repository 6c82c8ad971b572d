"""Runs a Python function in one process per chip."""

import inspect
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from xlaplug import errors
from xlaplug._base.isolation.bootstrap import python_command
from xlaplug._base.isolation.libc import memory_file
from xlaplug._commands.launch.job import DEFAULT_GRACE, run_job
from xlaplug._commands.launch.plan import Shape, planned
from xlaplug._discovery.choice import Choice
from xlaplug._discovery.discovery import register_plugin
from xlaplug._discovery.lookup import PluginSpec
from xlaplug._discovery.origin import OriginKind
from xlaplug._discovery.selection import select
from xlaplug._distributed.first_failure import as_rank_failure
from xlaplug._distributed.world import World

_T = TypeVar("_T")

_is_unpickling = False


def spawn(
    fn: Callable[..., _T],
    args: Sequence[Any] = (),
    *,
    nprocs: int | None = None,
    plugin: PluginSpec | None = None,
    nnodes: int = 1,
    node_rank: int | None = None,
    address: str | None = None,
    port: int | None = None,
    job_id: str | None = None,
    grace: float = DEFAULT_GRACE,
) -> list[_T]:
    """Call `fn(rank, *args)` in one new process per chip, and return this host's results in order.

    This is `xlaplug launch` for a function. The function is sent with cloudpickle, so a lambda
    works. The main script does not run again, so a rank has only those of the script's names that
    the function uses.

    Args:
        fn: The function. The rank is left out if it has no parameter for it.
        args: Its other arguments. They, the function and its result must be picklable.
        nprocs: The number of processes on each host. The default is one per chip.
        plugin: The plugin that configures the ranks, as for `create_client`.
        nnodes: The number of hosts. Make the same call on each of them.
        node_rank: This host's index among them.
        address: The address of host 0, which runs the coordinator. The default is `MASTER_ADDR`.
        port: The coordinator's port. On one host, the default is a free port. Across hosts, it is
            `XLA_COORDINATOR_PORT`, or else 8547.
        job_id: A text that keeps the ranks of other jobs out of this one. On one host, the default
            is random. Across hosts, it is `XLAPLUG_JOB_ID`, or else made from `MASTER_PORT`.
        grace: The seconds between SIGTERM and SIGKILL when ranks are stopped. If a signal stops
            the job and a rank had to be killed, a warning names it before the signal takes effect.

    Raises:
        InvalidArgumentError: An argument is wrong, or cannot be pickled.
        RankFailedError: A rank failed, and the others were stopped. Its exception is the cause.
    """
    if _is_unpickling:
        raise errors.FailedPreconditionError(
            "spawn() was called while a rank imported the function's module.",
            hint='Move the call into a function, or under `if __name__ == "__main__":`.',
        )
    shape = Shape(nprocs, nnodes, node_rank, address, port, job_id)
    choice = select(plugin)
    work = _pickled((fn, args, _takes_rank(fn, args), _plugins_to_send(choice)))
    with planned(choice, shape, {}) as plan, ExitStack() as stack:
        task, *answers = (_shared_file(stack) for _ in range(len(plan.ranks) + 1))
        task.write_bytes(work)
        request = {"argv": sys.argv, "task": str(task), "answers": list(map(str, answers))}
        flags = [*["-O"] * sys.flags.optimize, *(f"-W{x}" for x in sys.warnoptions)]
        command = python_command(f"{__name__}:_run_rank", request, *flags)
        outcome, error = run_job(plan, command, grace)
        by_rank = {rank.rank: answer for rank, answer in zip(plan.ranks, answers, strict=True)}
        if outcome.stopped_by:
            # The signal usually ends this process, so the error below would never be seen.
            if outcome.killed_ranks:
                warnings.warn(str(error), RuntimeWarning, stacklevel=2)
            signal.raise_signal(outcome.stopped_by)
        if error:
            _raise_with_cause(error, outcome.failed_rank, by_rank)
        return [_result_in(answer, rank) for rank, answer in by_rank.items()]


def _takes_rank(fn: object, args: object) -> bool:
    if not callable(fn) or not isinstance(args, tuple | list):
        raise errors.InvalidArgumentError(
            f"Cannot spawn {fn!r} with {args!r}.",
            hint="Give a function, and its arguments as a tuple.",
        )
    try:
        signature = inspect.signature(fn)
    except ValueError:
        return True
    for leading in ((0,), ()):
        with suppress(TypeError):
            signature.bind(*leading, *args)
            return bool(leading)
    raise errors.InvalidArgumentError(
        f"A function of {signature} cannot take the rank and {len(args)} argument(s).",
        hint="Make args match the function's parameters.",
    )


def _plugins_to_send(choice: Choice) -> dict[str, object]:
    """Return the plugins that a new process would not find by itself."""
    firsts = (group[0] for group in choice.catalog.values())
    registered = {x.name: x.outcome for x in firsts if x.origin.kind is OriginKind.REGISTERED}
    is_instance = choice.origin.kind is OriginKind.INSTANCE
    return {**registered, **({choice.name: choice.plugin} if is_instance else {})}


def _pickled(value: object, what: str = "the function and its arguments to the ranks") -> bytes:
    try:
        return bytes(import_module("cloudpickle").dumps(value))
    except Exception as failure:
        raise errors.InvalidArgumentError(
            f"Cannot send {what}: {failure}",
            hint="Use only values that can be pickled, and create the others inside the function.",
        ) from failure


def _shared_file(stack: ExitStack) -> Path:
    """Return the path of a file in memory, which leaves nothing behind if this process dies."""
    descriptor = memory_file("spawn")
    stack.callback(os.close, descriptor)
    return Path(f"/proc/{os.getpid()}/fd/{descriptor}")


def _raise_with_cause(error: errors.Error, rank: int | None, answers: dict[int, Path]) -> None:
    cause = None
    # The rank may be on another host, or may have died before it wrote anything.
    with suppress(Exception):
        if rank is not None:
            succeeded, answer = pickle.loads(answers[rank].read_bytes())
            if not succeeded:
                name, data, pickled = answer
                own_error = as_rank_failure(rank, errors.Error._from_data(data))
                error = own_error._with_context(f"{error.summary}\nIt raised {name}: ")
                cause = pickle.loads(pickled)
    raise error from cause


def _result_in(answer: Path, rank: int) -> Any:
    try:
        # The file is empty if the rank called sys.exit(0).
        return pickle.loads(data)[1] if (data := answer.read_bytes()) else None
    except Exception as failure:
        raise errors.DataLossError(
            f"Cannot read what rank {rank} returned: {failure!r}.", hint="Return simpler values."
        ) from failure


def _restore_main(fn: Any, args: Sequence[Any]) -> None:
    """Pickle finds a class by its name in `__main__`, and this process did not run that script."""
    for item in (fn, *getattr(fn, "__globals__", {}).values(), *args):
        for known in (item, type(item)):
            is_named = inspect.isclass(known) or inspect.isfunction(known)
            if is_named and known.__module__ == "__main__":
                setattr(sys.modules["__main__"], known.__name__, known)


def _run_rank(argv: list[str], task: str, answers: Sequence[str]) -> None:
    global _is_unpickling
    sys.argv[:] = argv
    world = World.from_env()
    answer = Path(answers[world.local_rank])
    try:
        _is_unpickling = True
        fn, args, takes_rank, plugins = pickle.loads(Path(task).read_bytes())
        _is_unpickling = False
        _restore_main(fn, args)
        for name, plugin in plugins.items():
            register_plugin(name, plugin)
        result = fn(world.rank, *args) if takes_rank else fn(*args)
        answer.write_bytes(_pickled((True, result), "the function's result back"))
    except Exception as failure:
        copy = b""
        with suppress(errors.Error):
            copy = _pickled(failure)
        # The parent may be unable to unpickle the exception, so it also gets it as plain data.
        error = failure if isinstance(failure, errors.Error) else errors.Error(str(failure))
        answer.write_bytes(pickle.dumps((False, (type(failure).__name__, error._to_data(), copy))))
        raise
