"""`--distributed`: whether all ranks can meet, and whether they are alike."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from xlaplug.checks.finding import Finding, some_of
from xlaplug.coordinator.api import Coordinator
from xlaplug.distributed.ranks import name_ranks
from xlaplug.doctor.redaction import redacted
from xlaplug.doctor.report import Agreement, Diagnosis
from xlaplug.errors import Error

_UNSET = "(none)"
_FAULTS = "errors"
# A rank may use its time limit on several plugins, and on JAX.
_STEPS_OF_A_RANK = 10


def across_ranks(examine: Callable[[bool], Diagnosis], timeout: float) -> Diagnosis:
    """`examine` is told whether this rank has joined the job."""
    try:
        coordinator = Coordinator.start(timeout=timeout)
    except Error as error:
        return _with(examine(False), _unreachable(error))
    with coordinator:
        diagnosis = examine(True)
        try:
            rows = _exchange(coordinator, redacted(diagnosis), timeout * _STEPS_OF_A_RANK)
        except Error as error:
            return _with(diagnosis, _unreachable(error))
    return _with(replace(diagnosis, agreement=rows), _verdict(rows, coordinator.world.size))


def compare(facts: Sequence[dict[str, str]]) -> list[Agreement]:
    rows = []
    for subject in dict.fromkeys(subject for own in facts for subject in own):
        ranks_by_value: dict[str, list[int]] = {}
        for rank, own in enumerate(facts):
            ranks_by_value.setdefault(own.get(subject, _UNSET), []).append(rank)
        # In a tie, rank 0 sets the standard. For errors, having none does, unless all are alike.
        groups = sorted(ranks_by_value.items(), key=lambda group: -len(group[1]))
        usual = _UNSET if subject == _FAULTS and len(groups) > 1 else groups[0][0]
        rows += [Agreement(subject, value, ranks, value != usual) for value, ranks in groups]
    return rows


def _exchange(coordinator: Coordinator, diagnosis: Diagnosis, timeout: float) -> list[Agreement]:
    errors = sorted({f.id for f in diagnosis.findings if f.severity == "error"})
    own = {name: value for name, value in diagnosis.environment.items() if name != "interpreter"}
    own |= {_FAULTS: ", ".join(errors)} if errors else {}
    world = coordinator.world
    coordinator.put(f"doctor/{world.rank}", json.dumps(own))
    coordinator.barrier("doctor", timeout)
    if world.rank == 0:
        facts = [json.loads(coordinator.get(f"doctor/{rank}")) for rank in range(world.size)]
        coordinator.put("doctor", json.dumps([vars(row) for row in compare(facts)]))
    return [Agreement(**row) for row in json.loads(coordinator.get("doctor", timeout))]


def _verdict(rows: Sequence[Agreement], size: int) -> Finding:
    if size == 1:
        fix = "Run it as you run the job, for example:"
        command = "xlaplug launch -n 2 -- xlaplug doctor --distributed"
        return Finding("job", "info", "This process is in no job.", fix, command=command)
    if not (odd := [row for row in rows if row.is_odd]):
        return Finding("ranks-agree", "ok", f"All {size} ranks reached the coordinator and agree.")
    lines = (
        f"\n  {name_ranks(row.ranks)}: {row.subject} "
        + (row.value if row.subject == _FAULTS else f"is {row.value}, not {_usual(rows, row)}")
        for row in odd[:10]
    )
    who = name_ranks({rank for row in odd for rank in row.ranks})
    return Finding(
        "ranks-disagree",
        "error",
        f"The ranks differ in {some_of(row.subject for row in odd)}:{''.join(lines)}",
        f"Make {who} like the rest, and see the report there.",
    )


def _usual(rows: Sequence[Agreement], odd: Agreement) -> str:
    return next(row.value for row in rows if row.subject == odd.subject and not row.is_odd)


def _unreachable(error: Error) -> Finding:
    fix = error.hint or "Run the doctor on every rank at once."
    return Finding("job-not-assembled", "error", error.summary, fix)


def _with(diagnosis: Diagnosis, finding: Finding) -> Diagnosis:
    return replace(diagnosis, findings=[*diagnosis.findings, finding])
