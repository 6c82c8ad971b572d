"""Checks the variables that configure the allocator and select GPUs, as JAX reads them."""

from collections.abc import Iterator

from xlaplug import World, errors, host
from xlaplug.checks import Checkup, Finding, shell
from xlaplug_plugins.cuda import gpus, mig
from xlaplug_plugins.cuda.checks.effects import CLIENT_FAILURES, JAX_FAILURES
from xlaplug_plugins.cuda.options import UNIFIED_MEMORY

_FRACTIONS = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_ROWS_SHOWN = 16


def allocator_variables(checkup: Checkup) -> Iterator[Finding]:
    if not (checkup.needed or checkup.library):
        return
    for name in filter(host.getenv, ("PJRT_ALLOCATOR_FRACTION", *_FRACTIONS)):
        yield from _check_fraction(checkup, name)
    yield from _unified_memory_under_wsl(checkup)
    if not checkup.package("jax"):
        return
    if all(map(host.getenv, _FRACTIONS)):
        yield Finding(
            "settings-contradict",
            "error" if checkup.needed else "warning",
            f"JAX refuses to start with both {' and '.join(_FRACTIONS)}.",
            "Keep the newer name.",
            command=shell.unset(_FRACTIONS[1]),
            explains=("settings-contradict", *JAX_FAILURES),
        )
    text = host.getenv(_PREALLOCATE) or ""
    if text.lower() in ("false", "no", "off") and text not in ("false", "False"):
        yield Finding(
            "setting-malformed",
            "warning",
            f"{_PREALLOCATE} is {text!r}, which JAX treats as true.",
            "Use the spelling that JAX accepts.",
            command=shell.export(_PREALLOCATE, "false"),
        )


def _unified_memory_under_wsl(checkup: Checkup) -> Iterator[Finding]:
    """The Windows driver cannot give a process more managed memory than the GPU has."""
    name, fraction = "TF_FORCE_UNIFIED_MEMORY", checkup.options.get("memory_fraction", 0)
    if gpus.is_wsl() and fraction > 1 and host.getenv(name):
        yield Finding(
            "setting-unfit",
            "warning",
            f"{name} asks for {fraction:g} times the GPU's memory, but WSL cannot spill into the "
            "host's memory.",
            "Use the GPU's own memory only.",
            command=shell.unset(name, *filter(host.getenv, _FRACTIONS)),
            explains=("program-failed", *CLIENT_FAILURES),
        )


def _check_fraction(checkup: Checkup, name: str) -> Iterator[Finding]:
    text = host.getenv(name) or ""
    try:
        number, is_unified = float(text.removesuffix("%")), UNIFIED_MEMORY.from_env()
    except (ValueError, errors.Error):
        return
    if text.endswith("%") and name in _FRACTIONS and checkup.package("jax"):
        problem, suggested = "which JAX cannot read", number / 100
    elif not text.endswith("%") and number > 1 and not is_unified:
        problem = "which is more than all of a GPU's memory"
        # NCCL and the other libraries allocate outside this share, so some memory must be left.
        suggested = min(number / 100, 0.9) if 10 <= number <= 100 else 0.75
    elif number == 0:
        problem, suggested = "which leaves no memory to use", 0.75
    else:
        return
    yield Finding(
        "setting-unfit",
        "error" if checkup.needed else "warning",
        f"{name} is {text}, {problem}.",
        "Give a share between 0 and 1.",
        command=shell.export(name, f"{suggested:g}"),
        explains=("plugin-misconfigured", "program-failed", *CLIENT_FAILURES),
    )


def device_variables(checkup: Checkup) -> Iterator[Finding]:
    if not (count := gpus.visible_count()):
        return
    valid = {
        "CUDA_DEVICE_ORDER": ["FASTEST_FIRST", "PCI_BUS_ID"],
        "JAX_CUDA_VISIBLE_DEVICES": ["all", *map(str, range(count))],
        "JAX_LOCAL_DEVICE_IDS": [*map(str, range(count))],
    }
    for name, choices in valid.items():
        entries = {entry.strip() for entry in (host.getenv(name) or choices[0]).split(",")}
        is_jax = name.startswith("JAX_")
        # Under WSL the count is only a guess.
        if not entries <= set(choices) and not (is_jax and gpus.is_wsl()):
            yield Finding(
                "setting-unfit",
                "error",
                f"{name} is {host.getenv(name)!r}, but here it accepts only {', '.join(choices)}.",
                "Correct it, or go back to the default.",
                command=shell.unset(name),
                explains=JAX_FAILURES if is_jax else ("driver-init-failed", *CLIENT_FAILURES),
            )


def rank_placement(checkup: Checkup) -> Iterator[Finding]:
    try:
        world, count = World.from_env(), gpus.usable_count()
    except errors.Error:
        return
    if world.size == 1 or not count:
        return
    listed = gpus.visible_entries()
    names = (listed or [str(index) for index in range(count)])[:count]
    ranks, jax_ids = world.local_size, host.getenv("JAX_LOCAL_DEVICE_IDS")
    source = world.sources["local_rank"]
    is_slurm = source.startswith("SLURM") or bool(host.getenv("SLURM_PROCID"))
    is_from_launch = source == "PJRT_LOCAL_PROCESS_RANK" and host.getenv("XLAPLUG_JOB_ID")
    lacks_local_rank = world.sources["local_size"] == source == "default"

    if lacks_local_rank and world.address in ("localhost", "127.0.0.1", "::1") and count > 1:
        problem = f"All {world.size} ranks are on this host, but they have no local ranks"
        fix = "Give each rank its LOCAL_RANK, as `xlaplug launch` does. For this rank:"
        command = f"export LOCAL_RANK={world.rank} LOCAL_WORLD_SIZE={world.size}"
        yield _clash(problem, [f"GPU {names[0]} and all others"] * world.size, fix, command)
    elif ranks == 1:
        return
    elif fixed := host.getenv("XLAPLUG_CUDA_VISIBLE_DEVICES"):
        yield _same_gpu("XLAPLUG_CUDA_VISIBLE_DEVICES", fixed, ranks)
    elif count == 1 and is_from_launch and mig.lists_an_instance(names):
        # The launcher gave this rank its own instance, and it warns about ranks that share one.
        return
    elif count == 1 and listed and is_slurm and host.getenv("SLURM_GPUS_ON_NODE") != "1":
        if jax_ids != "0":
            problem = "Slurm shows each task one GPU, as number 0, but JAX indexes by local rank"
            rows = ["its own GPU", *(f"index {i}, which does not exist" for i in range(1, ranks))]
            fix = (
                "Use --gpus-per-node instead of --gpus-per-task, under which NCCL may also fail "
                "to reach a peer's GPU. Or tell JAX to use the first GPU, as xlaplug does:"
            )
            yield _clash(problem, rows, fix, "export JAX_LOCAL_DEVICE_IDS=0", fatal=False)
    elif ranks > count:
        yield _too_many_ranks(ranks, names)
    elif jax_ids and jax_ids.isdigit() and jax_ids != str(world.local_rank):
        yield _same_gpu("JAX_LOCAL_DEVICE_IDS", jax_ids, ranks)


def _same_gpu(variable: str, gpu: str, ranks: int) -> Finding:
    problem = f"{variable} gives the GPU {gpu} to every rank that has this value"
    fix = "Unset it, so that each rank uses its own GPU."
    return _clash(problem, [f"GPU {gpu}"] * ranks, fix, shell.unset(variable), fatal=False)


def _too_many_ranks(ranks: int, names: list[str]) -> Finding:
    count, is_listed = len(names), bool(gpus.visible_entries())
    problem = f"This host runs {ranks} ranks, but they see only {count} GPU(s)"
    problem += f" ({gpus.VISIBLE}={','.join(names)})" if is_listed else ""
    # Every rank uses a single listed GPU. That may be fine, if a wrapper lists another for each.
    is_shared = count == 1 and is_listed
    rows = [f"GPU {name}" for name in names] * (ranks if is_shared else 1)
    rows += ["none"] * (ranks - len(rows))
    fix = f"Start at most {count} rank(s) on this host:"
    command = f"xlaplug launch -n {count} -- python YOUR_SCRIPT"
    if mig.lists_an_instance(names):
        fix = (
            f"Unless each rank is given its own value, list {ranks} MIG instances in "
            f"{gpus.VISIBLE}, or start at most {count} here:"
        )
    elif is_listed and len(gpus.attached()) >= ranks:
        fix = "Unless each rank is given its own value, make all GPUs visible:"
        command = shell.unset(gpus.VISIBLE)
    return _clash(problem, rows, fix, command, fatal=not is_shared)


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
