"""Keeps the commands of one report from undoing each other."""

from dataclasses import replace

from packaging.specifiers import SpecifierSet

from xlaplug._doctor.fixes.releases import may_exist
from xlaplug._doctor.report import Diagnosis, Repair


def without_contrary_commands(diagnosis: Diagnosis) -> Diagnosis:
    """Each command fits only the present packages, so one that wants another version waits."""
    findings = []
    earlier: list[tuple[str, Repair]] = []
    for finding in diagnosis.findings:
        repair = diagnosis.repairs.get(finding.command)
        if repair and finding._is_fault and not finding.caused_by:
            if first := next((name for name, x in earlier if _are_contrary(x, repair)), None):
                fix = f"First run the command of the {first} above, and then the doctor again."
                finding = replace(finding, fix=fix, command="")
            else:
                earlier.append((finding.id, repair))
        findings.append(finding)
    return replace(diagnosis, findings=findings)


def _are_contrary(first: Repair, second: Repair) -> bool:
    shared = first.versions.keys() & second.versions.keys()
    both = (SpecifierSet(first.versions[name]) & second.versions[name] for name in shared)
    return not all(may_exist("", versions, "3") for versions in both)
