"""A plugin and its caller that disagree on the PJRT C API. Different minor versions need not."""

from collections.abc import Iterator

from xlaplug.checks.finding import Finding
from xlaplug.checks.packages import Package
from xlaplug.doctor.causes import ON_JAX
from xlaplug.doctor.subjects import Subject
from xlaplug.upstream import Upstream


def api_mismatch(
    upstream_text: str, subject: Subject, caller: Package | str, caller_version: str | None = None
) -> Iterator[Finding]:
    if not (refusal := Upstream.API_MISMATCH.search(upstream_text)):
        return
    checkup, plugin_version = subject.checkup, subject.probed.get("api_version")
    stated = Upstream.FRAMEWORK_API_VERSION.search(upstream_text)
    caller_version = caller_version or (stated and stated[1])
    owner = checkup._packages.owner_of(checkup.library) if checkup.library else None
    names = [package.name for package in (owner, caller) if isinstance(package, Package)]
    names += ["jax"] * ("jaxlib" in names)
    yield Finding(
        "api-mismatch",
        "error",
        f"{owner or checkup.library} implements PJRT API {plugin_version or 'of another version'}, "
        f"and {caller} calls it with {caller_version or 'another'}"
        + (f". They disagree on the size of {refusal[1]}." if refusal[1] else "."),
        "Use releases of the two from the same time.",
        command=checkup.installer(owner).install(*names, upgrade=True) if names else "",
        explains=("initialize-failed", "client-failed", "program-failed", *ON_JAX),
    )
