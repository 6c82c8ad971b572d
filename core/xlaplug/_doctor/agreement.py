"""`--distributed`: checks that all ranks can join the job, and compares their environments."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from xlaplug._distributed.coordinator.api import Coordinator
from xlaplug._distributed.ranks import name_ranks
from xlaplug._doctor.job import without_launcher_warning
from xlaplug._doctor.redaction import redacted
from xlaplug._doctor.report import Agreement, Diagnosis
from xlaplug.checks._finding import Finding, some_of
from xlaplug.errors import Error

_UNSET = "(none)"
_ERRORS = "errors"
# A rank may use the whole time limit several times: for each plugin, and for JAX.
_TIMEOUTS_PER_RANK = 10


@without_launcher_warning()
def across_ranks(examine: Callable[[bool], Diagnosis], timeout: float) -> Diagnosis:
    """Examine this rank and compare all ranks. `examine` is told whether this rank has joined."""
    try:
        coordinator = Coordinator.start(timeout=timeout)
    except Error as error:
        return _not_assembled(examine(False), error)
    with coordinator:
        diagnosis = examine(True)
        try:
            rows = _exchange(coordinator, redacted(diagnosis), timeout * _TIMEOUTS_PER_RANK)
        except Error as error:
            return _not_assembled(diagnosis, error)
    verdict = _verdict(rows, coordinator.world.size)
    return replace(diagnosis, agreement=rows, findings=[*diagnosis.findings, verdict])


def compare(facts: Sequence[dict[str, str]]) -> list[Agreement]:
    rows = []
    for subject in dict.fromkeys(subject for own in facts for subject in own):
        ranks_by_value: dict[str, list[int]] = {}
        for rank, own in enumerate(facts):
            ranks_by_value.setdefault(own.get(subject, _UNSET), []).append(rank)
        # The usual value is the most common one, and in a tie it is rank 0's. If the ranks have
        # different errors, then every rank that has one is odd.
        groups = sorted(ranks_by_value.items(), key=lambda group: -len(group[1]))
        usual = _UNSET if subject == _ERRORS and len(groups) > 1 else groups[0][0]
        rows += [Agreement(subject, value, ranks, value != usual) for value, ranks in groups]
    return rows


def _exchange(coordinator: Coordinator, diagnosis: Diagnosis, timeout: float) -> list[Agreement]:
    errors = sorted({f.id for f in diagnosis.findings if f.severity == "error"})
    own = {name: value for name, value in diagnosis.environment.items() if name != "interpreter"}
    own |= {_ERRORS: ", ".join(errors)} if errors else {}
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
        return Finding("job", "info", "This process is not part of a job.", fix, command=command)
    if not (odd := [row for row in rows if row.is_odd]):
        return Finding("ranks-agree", "ok", f"All {size} ranks reached the coordinator and agree.")
    usual = {row.subject: row.value for row in rows if not row.is_odd}
    lines = (
        f"\n  {name_ranks(row.ranks)}: {row.subject} "
        + (row.value if row.subject == _ERRORS else f"is {row.value}, not {usual[row.subject]}")
        for row in odd[:10]
    )
    who = name_ranks({rank for row in odd for rank in row.ranks})
    message = f"The ranks differ in {some_of(row.subject for row in odd)}:{''.join(lines)}"
    fix = f"Read the report of {who}, and make the set-up there match the other ranks."
    return Finding("ranks-disagree", "error", message, fix)


def _not_assembled(diagnosis: Diagnosis, error: Error) -> Diagnosis:
    fix = error.hint or "Run the doctor on every rank at the same time."
    finding = Finding("job-not-assembled", "error", error.summary, fix)
    return replace(diagnosis, findings=[*diagnosis.findings, finding])
