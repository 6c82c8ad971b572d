"""Detects a plugin and its caller that disagree on the PJRT C API, from the error they gave."""

from collections.abc import Iterator

from xlaplug.checks.finding import Finding
from xlaplug.checks.packages import Package
from xlaplug.doctor.causes import JAX_DEVICE_FAILURES
from xlaplug.doctor.targets import Target
from xlaplug.upstream import Upstream


def api_mismatch(
    upstream_text: str, target: Target, caller: Package | str, caller_version: str | None = None
) -> Iterator[Finding]:
    # The versions alone prove nothing, since different minor versions usually work together.
    if not (refusal := Upstream.API_MISMATCH.search(upstream_text)):
        return
    checkup, plugin_version = target.checkup, target.probe_report.get("api_version")
    reported = Upstream.FRAMEWORK_API_VERSION.search(upstream_text)
    caller_version = caller_version or (reported and reported[1])
    owner = checkup._packages.owner_of(checkup.library) if checkup.library else None
    names = [package.name for package in (owner, caller) if isinstance(package, Package)]
    names += ["jax"] * ("jaxlib" in names)
    yield Finding(
        "api-mismatch",
        "error",
        f"{owner or checkup.library} implements PJRT API {plugin_version or '(unknown)'}, "
        f"and {caller} calls it with {caller_version or 'a different version'}"
        + (f". They disagree on the size of {refusal[1]}." if refusal[1] else "."),
        "Install versions of both that were released at about the same time.",
        command=checkup.installer(owner).install(*names, upgrade=True) if names else "",
        explains=("initialize-failed", "client-failed", "program-failed", *JAX_DEVICE_FAILURES),
    )
