"""Allocator variables as JAX reads them, and which GPU each rank gets."""

from collections.abc import Iterator

from xlaplug import World, errors, host
from xlaplug.checks import Checkup, Finding, shell
from xlaplug_plugins.cuda import gpus, mig
from xlaplug_plugins.cuda.checks.effects import ON_JAX, WITHOUT_A_CLIENT
from xlaplug_plugins.cuda.options import SCHEMA, UNIFIED_MEMORY

_FRACTIONS = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_ROWS_SHOWN = 16


def allocator_settings(checkup: Checkup) -> Iterator[Finding]:
    if not (checkup.needed or checkup.library):
        return
    for name in filter(host.getenv, ("PJRT_ALLOCATOR_FRACTION", *_FRACTIONS)):
        yield from _fraction(checkup, name)
    if not checkup.package("jax"):
        return
    if all(map(host.getenv, _FRACTIONS)):
        yield Finding(
            "settings-contradict",
            "error" if checkup.needed else "warning",
            f"JAX refuses to start with both {' and '.join(_FRACTIONS)}.",
            "Keep the newer name.",
            command=shell.unset(_FRACTIONS[1]),
            explains=("settings-contradict", *ON_JAX),
        )
    text = host.getenv(_PREALLOCATE) or ""
    if text.lower() in ("false", "no", "off") and text not in ("false", "False"):
        yield Finding(
            "setting-malformed",
            "warning",
            f"{_PREALLOCATE} is {text!r}, which JAX takes for true.",
            "Spell it as JAX does.",
            command=shell.export(_PREALLOCATE, "false"),
        )


def _fraction(checkup: Checkup, name: str) -> Iterator[Finding]:
    text = host.getenv(name) or ""
    try:
        number, is_unified = float(text.removesuffix("%")), UNIFIED_MEMORY.from_env()
    except (ValueError, errors.Error):
        return
    if text.endswith("%") and name in _FRACTIONS and checkup.package("jax"):
        problem, meant = "which JAX cannot read", number / 100
    elif not text.endswith("%") and number > 1 and not is_unified:
        problem, meant = (
            "more than all of a GPU's memory",
            number / 100 if 10 <= number <= 100 else 0.75,
        )
    elif number == 0:
        problem, meant = "which leaves no memory to use", 0.75
    else:
        return
    yield Finding(
        "setting-unfit",
        "error" if checkup.needed else "warning",
        f"{name} is {text}, {problem}.",
        "Give a share between 0 and 1.",
        command=shell.export(name, f"{meant:g}"),
        explains=("plugin-misconfigured", "program-failed", *WITHOUT_A_CLIENT),
    )


def choice_of_gpus(checkup: Checkup) -> Iterator[Finding]:
    if not (count := gpus.visible_count()):
        return
    valid = {
        "CUDA_DEVICE_ORDER": ["FASTEST_FIRST", "PCI_BUS_ID"],
        "JAX_CUDA_VISIBLE_DEVICES": ["all", *map(str, range(count))],
        "JAX_LOCAL_DEVICE_IDS": [*map(str, range(count))],
    }
    for name, choices in valid.items():
        entries = [entry.strip() for entry in (host.getenv(name) or choices[0]).split(",")]
        # Under WSL the count is only a guess.
        if not set(entries) <= set(choices) and not (gpus.is_wsl() and "JAX" in name):
            yield Finding(
                "setting-unfit",
                "error",
                f"{name} is {host.getenv(name)!r}, but here it can hold only {', '.join(choices)}.",
                "Correct it, or go back to the default.",
                command=shell.unset(name),
                explains=ON_JAX if "JAX" in name else ("driver-init-failed", *WITHOUT_A_CLIENT),
            )


def ranks_and_gpus(checkup: Checkup) -> Iterator[Finding]:
    try:
        world, count = World.from_env(), gpus.usable_count()
    except errors.Error:
        return
    if world.size == 1 or not count:
        return
    names = (gpus.visible_entries() or [str(index) for index in range(count)])[:count]
    ranks, stated = world.local_size, host.getenv("JAX_LOCAL_DEVICE_IDS")
    is_slurm = world.sources["local_rank"].startswith("SLURM") or bool(host.getenv("SLURM_PROCID"))
    has_instances = mig.lists_an_instance(names)
    unplaced = world.sources["local_size"] == world.sources["local_rank"] == "default"

    if unplaced and world.address in ("localhost", "127.0.0.1", "::1") and len(names) > 1:
        problem = f"All {world.size} ranks are on this host, and nothing tells them apart"
        fix = "Give each its LOCAL_RANK, as `xlaplug launch` does. For this one:"
        command = f"export LOCAL_RANK={world.rank} LOCAL_WORLD_SIZE={world.size}"
        yield _clash(problem, [f"GPU {names[0]} and all others"] * world.size, fix, command)
    elif ranks == 1:
        return
    elif fixed := host.getenv("XLAPLUG_CUDA_VISIBLE_DEVICES"):
        problem = "XLAPLUG_CUDA_VISIBLE_DEVICES gives every rank the same GPU"
        command = shell.unset("XLAPLUG_CUDA_VISIBLE_DEVICES")
        yield _clash(
            problem, [f"GPU {fixed}"] * ranks, "Let each take its own.", command, fatal=False
        )
    elif has_instances and count == 1 and _is_from_launch(world):
        # The launcher gave this rank its own instance, and warns itself of ranks that share one.
        return
    elif (
        count == 1
        and is_slurm
        and host.getenv("SLURM_GPUS_ON_NODE") != "1"
        and gpus.visible_entries()
    ):
        if stated != "0":
            problem = "Slurm shows each task one GPU, as number 0, but JAX indexes by local rank"
            rows = ["its own GPU", *(f"index {i}, which it lacks" for i in range(1, ranks))]
            fix = (
                "Use --gpus-per-node in place of --gpus-per-task, under which NCCL may also fail "
                "to reach a peer's GPU. Or tell JAX to take the first, as xlaplug does:"
            )
            yield _clash(problem, rows, fix, "export JAX_LOCAL_DEVICE_IDS=0", fatal=False)
    elif ranks > count:
        shown = f" ({gpus.VISIBLE}={','.join(names)})" if gpus.visible_entries() else ""
        problem = f"This host runs {ranks} ranks and shows them {count} GPU(s){shown}"
        # With one GPU listed, every rank takes that. A wrapper may list another for each, though.
        shares = count == 1 and bool(shown)
        rows = [
            f"GPU {names[0 if shares else i]}" if shares or i < count else "none"
            for i in range(ranks)
        ]
        fix, command = (
            f"Start at most {count} here:",
            f"xlaplug launch -n {count} -- python YOUR_SCRIPT",
        )
        if has_instances:
            fix = (
                f"Unless each rank is given its own value, list {ranks} MIG instances in "
                f"{gpus.VISIBLE}, or start at most {count} here:"
            )
        elif shown and len(gpus.attached()) >= ranks:
            fix, command = (
                "Unless each rank is given another value, show all:",
                shell.unset(gpus.VISIBLE),
            )
        yield _clash(problem, rows, fix, command, fatal=not shares)
    elif stated and stated.isdigit() and stated != str(world.local_rank):
        problem = f"JAX_LOCAL_DEVICE_IDS gives local rank {world.local_rank} the GPU {stated}"
        command = shell.unset("JAX_LOCAL_DEVICE_IDS")
        yield _clash(
            problem, [f"GPU {stated}"] * ranks, "Let each take its own.", command, fatal=False
        )


def _is_from_launch(world: World) -> bool:
    has_its_rank = world.sources["local_rank"] == "PJRT_LOCAL_PROCESS_RANK"
    return has_its_rank and bool(host.getenv("XLAPLUG_JOB_ID"))


def _clash(problem: str, rows: list[str], fix: str, command: str, fatal: bool = True) -> Finding:
    table = "".join(f"\n  local rank {rank}: {row}" for rank, row in enumerate(rows[:_ROWS_SHOWN]))
    return Finding(
        "ranks-clash",
        "error" if fatal else "warning",
        f"{problem}.{table}",
        fix,
        command=command,
        explains=("plugin-misconfigured", "client-failed") if fatal else (),
    )


def preallocation_variables() -> list[str]:
    """JAX's own, and any other that would outrank it here."""
    (option,) = (option for option in SCHEMA if option.name == "preallocate")
    others = ("XLAPLUG_CUDA_PREALLOCATE", *map(str, option.env))
    return list(dict.fromkeys([_PREALLOCATE, *filter(host.getenv, others)]))
