"""Puts root causes first, each followed by its consequences."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from xlaplug._base.log import logger
from xlaplug.checks._finding import Finding

PROBE_FAILURES = ("load-failed", "initialize-failed", "client-failed", "program-failed")
# The findings that follow when JAX cannot use the chips, or cannot even be imported.
JAX_DEVICE_FAILURES = ("jax-failed", "jax-not-on-accelerator")
JAX_FAILURES = ("jax-import-failed", *JAX_DEVICE_FAILURES)
# These findings say which packages they are about, so a fault of one of those explains them.
FRAMEWORK_FAILURES = (
    *("jax-import-failed", "jax-failed", "jax-library-failed", "numpy-mismatch"),
    *("torch-import-failed", "torch-xla-import-failed", "torch-xla-failed"),
)
# What keeps JAX from the chips keeps torch_xla from them too.
_AS_FOR_JAX = {
    "torch-xla-failed": "jax-failed",
    "torch-xla-not-on-accelerator": "jax-not-on-accelerator",
}

NOT_KNOWN = "The cause is not known."

_SEVERITY_ORDER = ("error", "warning", "ok", "info")


def group_by_cause(findings: Iterable[Finding]) -> list[Finding]:
    """Sort by severity and group by cause. Equally severe findings keep the order of the checks."""
    distinct: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        distinct.setdefault((finding.id, finding.message), finding)
    ranked = sorted(distinct.values(), key=lambda x: _SEVERITY_ORDER.index(x.severity))
    possible_causes = [i for i, x in enumerate(ranked) if x.explains or x._explains_about]

    def root_of(index: int) -> int:
        chain = [index]
        while causes := [
            i for i in possible_causes if i not in chain and _explains(ranked[i], ranked[index])
        ]:
            chain.append(index := causes[0])
        return index

    groups: dict[int, list[int]] = {}
    for index in range(len(ranked)):
        groups.setdefault(root_of(index), []).append(index)
    arranged: dict[int, Finding] = {}
    for root, members in groups.items():
        cause = ranked[root]
        # Promote a finding that causes an error.
        if any(ranked[member].severity == "error" for member in members):
            cause = replace(cause, severity="error")
        if effects := [ranked[member].id for member in members if member != root]:
            logger.debug("The finding %s explains %s.", cause.id, ", ".join(effects))
        arranged.setdefault(root, cause)
        for member in members:
            effect = replace(ranked[member], caused_by=cause.id)
            if effect._cause_is_known is False:
                effect = replace(effect, fix=f"Correct its cause, which is {cause.id}.")
            arranged.setdefault(member, effect)
    return list(arranged.values())


def _explains(cause: Finding, effect: Finding) -> bool:
    if cause.plugin and not _may_involve(effect, cause.plugin, cause._about):
        return False
    if cause._is_fault and set(effect._about) & set(cause._explains_about.get(effect.id, ())):
        return True
    if effect._cause_is_known and not set(effect._about) & set(cause._about):
        return False
    # A fault that stops `import jax` lies in JAX's own packages, which torch_xla does not use.
    is_of_jax = "jax-import-failed" in cause.explains
    ids = (effect.id, None if is_of_jax else _AS_FOR_JAX.get(effect.id))
    claims = (claim.partition(":") for claim in cause.explains)
    return any(
        name in ids and words in effect.message
        for name, _, words in claims
        # An info finding explains only an error, and only one that has the predicted words.
        if cause._is_fault or (words and effect.severity == "error")
    )


def _may_involve(effect: Finding, plugin: str, variables: Sequence[str]) -> bool:
    if effect._jax_output is None:
        return effect.plugin in (plugin, None)
    # A framework fails for many reasons, so it must name the plugin or a variable at fault.
    if effect._jax_died or plugin in effect._about:
        return True
    # A name counts in libtpu.so, xla_cuda12, CUDA_ERROR and cudaMalloc, but not in "output".
    names = "|".join(map(re.escape, (plugin, *variables)))
    return bool(re.search(rf"(?<![A-Za-z])(?i:(?:lib)?(?:{names}))s?(?![a-z])", effect._jax_output))
