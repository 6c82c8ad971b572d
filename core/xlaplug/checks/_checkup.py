from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from xlaplug._base.isolation.parent import run_isolated
from xlaplug.checks import _network
from xlaplug.checks._finding import Finding
from xlaplug.checks._installer import Installer
from xlaplug.checks._linking import Linking
from xlaplug.checks._loader import Loader
from xlaplug.checks._packages import Package, Packages


@dataclass(eq=False)
class Checkup:
    """The argument of a check. It describes the examined environment, which `--python` may name.

    Attributes:
        library: The plugin's library, or None if it is not installed.
        chips: The number of chips, or None if they cannot be counted.
        needed: Whether the plugin has chips or was asked for.
        options: The create options, which are empty if they are invalid.
    """

    library: Path | None
    chips: int | None
    needed: bool
    options: Mapping[str, Any]
    _packages: Packages
    _timeout: float | None
    _reason_not_to_probe: str | None = None
    _answers: dict[str, dict[str, Any]] = field(default_factory=dict)
    _notes: dict[str, str] = field(default_factory=dict)
    _loaders: list[Loader] = field(default_factory=list)
    # The probe sets this if its all-reduce failed.
    _retry_collective: Callable[..., bool] | None = None

    @property
    def prefix(self) -> Path:
        """The environment's `sys.prefix`."""
        return Path(self._packages.python.prefix)

    @property
    def spans_hosts(self) -> bool:
        """Whether a launcher's or scheduler's variables show that the job has other hosts."""
        return _network.job_spans_hosts()

    def interfaces(self) -> list[_network.Interface]:
        """Return this host's network interfaces, each as an `Interface`."""
        return _network.interfaces()

    def package(self, name: str) -> Package | None:
        """Return the installed package with this name, or None."""
        return self._packages.get(name)

    def packages(self, *patterns: str) -> list[Package]:
        """Return the installed packages whose names match one of the glob patterns."""
        return self._packages.matching(*patterns)

    def installer(self, like: Package | None = None) -> Installer:
        """Return a writer of commands for the installer that installed `like`, by default JAX.

        Its commands are meant for `Finding.command`.
        """
        return Installer(self._packages, like)

    def loader(self) -> Loader:
        """Return a new simulation of the dynamic loader. The report lists what it loads."""
        self._loaders.append(Loader(self._packages.python))
        return self._loaders[-1]

    def link_faults(self, loader: Loader) -> list[Finding]:
        """Return findings for the missing or damaged libraries and symbols in `loader`."""
        return Linking(loader, self._packages).faults()

    def libraries_like(self, name: str) -> list[Path]:
        """Return the copies of a library on disk, in any version, even off the search path."""
        return Linking(Loader(self._packages.python), self._packages).near(name)

    def ask_child(self, task: str, **arguments: Any) -> dict[str, Any]:
        """Call a function that may crash in a child process. A repeated call reuses the result.

        Args:
            task: "module:function", which is called as `function(report, **arguments)`.
            **arguments: Values that JSON can represent.

        Returns:
            The values that it passed to `report(name=value)`. If it raised, crashed or timed out,
            "error" holds the reason.
        """
        if (key := repr((task, arguments))) not in self._answers:
            outcome = run_isolated(task, arguments, timeout=self._timeout)
            failure = {"error": outcome.error.summary} if outcome.error else {}
            self._answers[key] = outcome.report | failure
        return self._answers[key]

    def retry_collective(self, **variables: str) -> bool:
        """Return whether the probe's all-reduce failed, but works with these variables.

        Use it in `explain_failure` to test a guess. It may take the probe's whole time limit.
        """
        return bool(self._retry_collective and self._retry_collective(**variables))

    def note(self, name: str, value: object) -> None:
        """Add a fact, such as a driver's version, to the report. Ranks must agree on it."""
        self._notes[name] = str(value)

    def skip_probe(self, reason: str) -> None:
        """Stop the doctor and JAX from starting the plugin. `reason` is shown after "since"."""
        self._reason_not_to_probe = reason


Check: TypeAlias = Callable[[Checkup], Iterable[Finding]]
"""A function from a `Checkup` to findings. `DevicePlugin.doctor_checks` returns these."""
