"""Lowers the chosen cases in a child process, so that only that process imports JAX."""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from xlaplug._base.isolation.child import Report
from xlaplug._base.isolation.parent import Outcome, describe_status, run_isolated
from xlaplug._compare.graph import read_graph
from xlaplug._programs.jaxlib_mlir import Module
from xlaplug.conformance._operators import extra_cases, extreme_cases, jax_cases
from xlaplug.conformance._operators.cases import Case, Program, by_group, sample, seed_of
from xlaplug.errors import AbortedError, FailedPreconditionError, NotFoundError

# A sample takes no more of a group, except for its first case. Some cases, such as a singular value
# decomposition, have hundreds of operations and take seconds to compile.
_SAMPLED_OPERATIONS = 400
# A compiler turns each of these into about that many operations.
_SIZES = {"stablehlo.cholesky": 50, "stablehlo.custom_call": 90, "stablehlo.triangular_solve": 50}


class Selection(NamedTuple):
    """Which cases run. The seed also chooses their inputs."""

    groups: Sequence[str] = ()
    operations: Sequence[str] = ()
    is_sample: bool = True
    seed: int = 0


class Group(NamedTuple):
    """The chosen cases of a group, which has this position among `total` groups."""

    name: str
    programs: Sequence[Program]
    position: int
    total: int


def list_groups() -> list[dict[str, Any]]:
    """Return each group's name, its number of cases and their dtypes."""
    outcome = run_isolated(f"{__name__}:report_groups", {}, timeout=None)
    return list(_checked(outcome)["groups"])


def export(
    selection: Selection, on_group: Callable[[Group], None], on_wait: Callable[[], None]
) -> dict[str, Any]:
    """Call `on_group` while the child lowers the next groups, and return facts about the cases."""
    taken: set[str] = set()

    def on_report(report: Mapping[str, Any]) -> None:
        on_wait()
        for name in [x for x in report.get("counts", ()) if x not in taken]:
            taken.add(name)
            # Only this user can write to the folder, so its pickles are the child's.
            programs = pickle.loads(Path(folder, name).read_bytes())
            on_group(Group(name, programs, report["groups"].index(name), len(report["groups"])))

    with tempfile.TemporaryDirectory(prefix="xlaplug-check-") as folder:
        arguments, task = {"selection": selection, "folder": folder}, f"{__name__}:write_programs"
        facts = _checked(run_isolated(task, arguments, timeout=None, on_report=on_report))
        on_report(facts)
    return facts


def _checked(outcome: Outcome) -> dict[str, Any]:
    if outcome.died and outcome.status is not None:
        last_line = "".join(outcome.log.strip().splitlines()[-1:])[:500]
        raise AbortedError(
            f"The process that lowers JAX's cases {describe_status(outcome.status)}. {last_line}",
            hint="Check that JAX works with JAX_PLATFORMS=cpu.",
        )
    return outcome.checked()


def _load_cases() -> tuple[str, list[Case]]:
    version, cases = jax_cases.load()
    return version, [*cases, *extra_cases.load(), *extreme_cases.load()]


def report_groups(report: Report) -> None:
    groups = by_group(_load_cases()[1])
    report(
        groups=[
            {"group": name, "cases": len(cases), "dtypes": sorted({x.dtype for x in cases})}
            for name, cases in groups.items()
        ]
    )


def write_programs(report: Report, selection: Sequence[Any], folder: str) -> None:
    names, operations, is_sample, seed = Selection(*selection)
    version, available = _load_cases()
    groups = by_group(x for x in available if not names or x.group in names)
    chosen = {name: sample(cases, seed) if is_sample else cases for name, cases in groups.items()}
    report(groups=list(chosen), counts={})
    counts, unlowered, met = {}, list[str](), set[str]()
    for group, cases in chosen.items():
        programs, size = [], 0
        for program in _lowered(cases, seed, unlowered):
            size += program.size
            if is_sample and size > _SAMPLED_OPERATIONS and size > program.size:
                break
            wanted = {name for name, _ in program.cells}.intersection(operations)
            programs += [program] if wanted or not operations else []
            met |= wanted
        if programs:
            counts[group] = len(programs)
            _write(Path(folder, group), programs)
            report(counts=counts)
    if missing := [x for x in operations if x not in met]:
        raise NotFoundError(
            f"None of the chosen cases has {', '.join(missing)}.",
            hint="Leave that operation out, or choose more cases with --all or without --group.",
        )
    report(jax=version, total=len(available), unlowered=unlowered)


def _lowered(cases: Sequence[Case], seed: int, unlowered: list[str]) -> Iterator[Program]:
    for case in cases:
        try:
            code, arrays = case.lower(seed_of(case.name, seed))
        except Exception as failure:
            reason = str(failure).partition("\n")[0][:300]
            unlowered.append(f"{case.name}: JAX cannot lower it. {reason}")
            continue
        main = read_graph(Module(code)).main
        steps = [x for step in main.steps for x in step.nested() if not x.is_marker]
        cells = frozenset((x.operation, x.dtype) for x in steps)
        size = sum(_SIZES.get(x.name, 1) for x in steps)
        yield Program(case.name, code, arrays, len(main.results), size, cells)


def _write(path: Path, programs: list[Program]) -> None:
    try:
        path.write_bytes(pickle.dumps(programs))
    except OSError as failure:
        raise FailedPreconditionError(
            f"Cannot write the cases: {failure.strerror}.",
            hint="Check that TMPDIR is writable and has room.",
        ) from None
