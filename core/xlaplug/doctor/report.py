from dataclasses import dataclass
from typing import Literal, TypeAlias

Severity: TypeAlias = Literal["ok", "info", "warning", "error"]
Verdict: TypeAlias = Literal["passed", "failed", "skipped"]

STAGES = ("found", "loaded", "initialized", "client", "program")


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    message: str
    fix: str = ""
    plugin: str | None = None


@dataclass(frozen=True)
class Examination:
    name: str
    library: str | None
    stages: dict[str, Verdict]


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    plugins: list[Examination]
    default: str | None

    @property
    def healthy(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)


def stages(passed: int, failed: bool) -> dict[str, Verdict]:
    verdicts: dict[str, Verdict] = dict.fromkeys(STAGES, "skipped")
    verdicts.update(dict.fromkeys(STAGES[:passed], "passed"))
    if failed:
        verdicts[STAGES[passed]] = "failed"
    return verdicts
