from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeAlias

from xlaplug.checks._finding import Finding

Verdict: TypeAlias = Literal["passed", "failed", "skipped"]

STAGES = ("found", "loaded", "initialized", "client", "program")


@dataclass(frozen=True)
class Examination:
    name: str
    library: str | None
    stages: dict[str, Verdict]
    libraries: list[dict[str, Any]]


@dataclass(frozen=True)
class Agreement:
    """One value of a fact that all ranks should share, and the ranks that have this value."""

    subject: str
    value: str
    ranks: list[int]
    is_odd: bool


@dataclass(frozen=True)
class Repair:
    """A finding's command as the programs to run.

    Attributes:
        undo: A command that covers all that it is likely to change.
        versions: The range that it asks for, of each package that it names or changes.
        changed: The packages that it would add, replace or remove. A reinstall has none.
    """

    steps: list[list[str]]
    tools: list[str]
    undo: str
    versions: dict[str, str]
    changed: list[str]


@dataclass(frozen=True)
class AppliedFix:
    """What `--fix` did with a command. `changes` has each package's old and new version."""

    finding: str
    command: str
    undo: str
    outcome: Literal["done", "failed", "declined"]
    problem: str | None = None
    changes: dict[str, list[str | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    plugins: list[Examination] = field(default_factory=list)
    default: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    agreement: list[Agreement] = field(default_factory=list)
    repairs: dict[str, Repair] = field(default_factory=dict)
    fixes: list[AppliedFix] | None = None

    @property
    def healthy(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def as_document(self) -> dict[str, Any]:
        document = asdict(self)
        del document["repairs"]
        if self.fixes is None:
            del document["fixes"]
        for finding in document["findings"]:
            for name in [name for name in finding if name == "explains" or name.startswith("_")]:
                del finding[name]
            finding["fix"] = "\n".join(filter(None, (finding["fix"], finding["command"])))
        return document


def stages(passed: int, failed: bool) -> dict[str, Verdict]:
    verdicts: dict[str, Verdict] = dict.fromkeys(STAGES, "skipped")
    verdicts.update(dict.fromkeys(STAGES[:passed], "passed"))
    if failed:
        verdicts[STAGES[passed]] = "failed"
    return verdicts
