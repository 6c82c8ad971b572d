from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from xlaplug.checks.finding import Finding
from xlaplug.checks.installer import Installer
from xlaplug.checks.interpreter import Interpreter
from xlaplug.checks.linking import Linking
from xlaplug.checks.loader import Loader
from xlaplug.checks.packages import Package, Packages
from xlaplug.isolation.parent import run_isolated


@dataclass(eq=False)
class Checkup:
    """What a check is given. All of it is of the examined environment, which may be another's.

    `library` is None if it is not installed. `needed` says that the plugin has chips or was asked
    for. `options` are the create options, or empty if they are refused.
    """

    library: Path | None
    chips: int | None
    needed: bool
    options: Mapping[str, Any]
    _python: Interpreter
    _packages: Packages
    _timeout: float | None
    _reason_not_to_probe: str | None = None
    _answers: dict[str, dict[str, Any]] = field(default_factory=dict)
    _notes: dict[str, str] = field(default_factory=dict)
    _loaders: list[Loader] = field(default_factory=list)

    @property
    def prefix(self) -> Path:
        """The environment's `sys.prefix`."""
        return Path(self._python.prefix)

    def package(self, name: str) -> Package | None:
        return self._packages.get(name)

    def packages(self, *patterns: str) -> list[Package]:
        """Those whose names match a glob."""
        return self._packages.matching(*patterns)

    def installer(self, like: Package | None = None) -> Installer:
        """Words `install`, `reinstall` and `uninstall` for whatever installed `like`, or JAX."""
        return Installer(self._python, self._packages, like)

    def loader(self) -> Loader:
        """A new imagined process. What it loads is listed in the report."""
        self._loaders.append(Loader(self._python))
        return self._loaders[-1]

    def link_faults(self, loader: Loader) -> list[Finding]:
        """Missing or damaged libraries, symbol versions and undefined symbols."""
        return list(Linking(loader, self._packages).faults())

    def libraries_like(self, name: str) -> list[Path]:
        """Files on disk that are this library or another version of it, searched for or not."""
        return Linking(Loader(self._python), self._packages).near(name)

    def ask_child(self, task: str, **arguments: Any) -> dict[str, Any]:
        """Call "module:function" as `function(report, **arguments)` in a child, once.

        Returns what it gave to `report(name=value)`, and under "error" why it ended early.
        """
        if (key := repr((task, arguments))) not in self._answers:
            outcome = run_isolated(task, arguments, timeout=self._timeout)
            failure = {"error": outcome.error.summary} if outcome.error else {}
            self._answers[key] = outcome.report | failure
        return self._answers[key]

    def note(self, name: str, value: object) -> None:
        """Add a fact such as a driver's version to the report, and to what ranks must agree on."""
        self._notes[name] = str(value)

    def skip_probe(self, reason: str) -> None:
        """Keep the doctor and JAX from starting the plugin. `reason` follows the word "since"."""
        self._reason_not_to_probe = reason


Check: TypeAlias = Callable[[Checkup], Iterable[Finding]]
