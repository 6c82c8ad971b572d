"""Chooses what to import besides JAX itself: its submodules, and the libraries built on it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.version import Version

from xlaplug._doctor.frameworks import history, scan_script
from xlaplug._doctor.frameworks.child import FrameworkChild
from xlaplug._doctor.frameworks.diagnosis import causes_of, explained, see_output
from xlaplug._doctor.frameworks.failure import Failure
from xlaplug._doctor.frameworks.missing_names import name_mismatch
from xlaplug._doctor.frameworks.owners import Owners
from xlaplug._doctor.pins import JAX_FAMILY
from xlaplug.checks._finding import Finding, Severity
from xlaplug.checks._packages import Package, Packages

# The module that users import from each library. Importing these changes nothing on the machine.
_KNOWN = {
    **{x: x for x in ("chex", "optax", "numpyro", "equinox", "distrax", "jaxopt", "diffrax")},
    **{x: x for x in ("blackjax", "jraph", "rlax", "lineax", "optimistix", "jmp", "jaxtyping")},
    "dm-haiku": "haiku",
    "flax": "flax",
    "orbax": "orbax.checkpoint",
    "orbax-checkpoint": "orbax.checkpoint",
    "tensorflow-probability": "tensorflow_probability.substrates.jax",
}
_MORE_SOURCE = {"tensorflow-probability": "tensorflow_probability/python/internal/backend/jax"}
_SUBMODULES = ("jax.scipy.linalg", "jax.scipy.special", "jax.scipy.sparse.linalg")
_SLOW_SUBMODULES = ("jax.scipy.signal", "jax.scipy.stats")


def request_for(packages: Packages) -> dict[str, Any]:
    libraries = list(filter(None, map(_library, packages)))
    return {
        "module": "jax",
        "submodules": [*_SUBMODULES, *(_SLOW_SUBMODULES if _is_scipy_newer(packages) else ())],
        "libraries": libraries,
        "everyday": history.EVERYDAY_NAMES,
        "scanner": Path(scan_script.__file__).read_text() if libraries else "",
    }


def _is_scipy_newer(packages: Packages) -> bool:
    """A release of JAX was tested with about four releases of SciPy after its minimum."""
    jax, scipy = packages.get("jax"), packages.get("scipy")
    bounds = [x for r, _ in jax.requirements("scipy".__eq__) for x in r.specifier] if jax else []
    minimum = max((Version(x.version).minor for x in bounds if x.operator == ">="), default=0)
    return bool(scipy and scipy.version.minor > minimum + 4)


def _library(package: Package) -> tuple[str, list[str], bool] | None:
    """Return the module to import, the folders of its source, and whether it is a known one."""
    if not (module := _KNOWN.get(package.name)):
        needs_jax = any(not extra for _, extra in package.requirements("jax".__eq__))
        if not needs_jax or JAX_FAMILY.fullmatch(package.name):
            return None
        module = package.name.replace("-", "_")
    folder = package.site / module.replace(".", "/")
    if not folder.is_dir():
        # The part for JAX may be absent where the package itself cannot be imported.
        module = module.partition(".")[0]
        folder = package.site / module
    if not (folder / "__init__.py").is_file():
        return None
    more = [package.site / _MORE_SOURCE[package.name]] if package.name in _MORE_SOURCE else []
    return module, list(map(str, (folder, *more))), package.name in _KNOWN


def library_findings(child: FrameworkChild) -> Iterator[Finding]:
    owners, raised = Owners(child.inventory), child.answers.get("library_failures", {})
    failures = {module: Failure.of_exception(x, child.log) for module, x in raised.items()}
    if unfinished := child.answers.get("library"):
        failures[unfinished] = child.failure()
    reported = set()
    for module, failure in failures.items():
        # One library's fault also stops the libraries that import it.
        if (key := (failure.summary, *failure.frames[-1:])) not in reported:
            reported.add(key)
            message = f"`import {module}` fails beside JAX: {failure.summary}"
            fix, severity = see_output(f"import {module}"), _severity(module, owners.packages)
            finding = Finding("jax-library-failed", severity, message, fix)
            yield from explained(finding, failure, causes_of(failure, owners), owners)
    for module, use in child.answers.get("later_uses", {}).items():
        user, jax = owners.of_module(module), owners.packages.get("jax")
        if use and module not in failures and user and jax:
            cause = name_mismatch(use[0], user, jax, owners)
            yield Finding(
                "jax-library-failed",
                _severity(module, owners.packages),
                f"{cause.message} It fails if it reaches {use[1]}.",
                cause.fix,
                command=cause.command,
                _about=cause.about,
            )


def _severity(module: str, packages: Packages) -> Severity:
    """TensorFlow Probability is often installed for TensorFlow alone."""
    if module.startswith("tensorflow_probability") and packages.get("tensorflow"):
        users = (x for x in packages if any(x.requirements("tensorflow-probability".__eq__)))
        return "warning" if any(map(_library, users)) else "info"
    return "warning"
