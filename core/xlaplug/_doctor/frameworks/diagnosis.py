"""Follows a framework's failure to its cause, and writes the findings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from xlaplug._doctor.causes import NOT_KNOWN
from xlaplug._doctor.flags import refused_flags
from xlaplug._doctor.frameworks import binary_versions, native, shadowing, variables
from xlaplug._doctor.frameworks.child import FrameworkChild
from xlaplug._doctor.frameworks.failure import Cause, Failure
from xlaplug._doctor.frameworks.missing_names import missing_names, namespace_package
from xlaplug._doctor.frameworks.owners import Owners
from xlaplug.checks._finding import Finding

# The first rule that finds a cause decides. An early fault often ends in a missing name.
_RULES = (
    native.illegal_instruction,
    native.loader_errors,
    native.foreign_extensions,
    variables.refused_values,
    shadowing.hidden_modules,
    binary_versions.numpy_abi,
    binary_versions.protobuf,
    binary_versions.stated_minimum,
    missing_names,
    namespace_package,
)


def causes_of(failure: Failure, owners: Owners) -> list[Cause]:
    for rule in _RULES:
        if causes := list(rule(failure, owners)):
            return causes if causes[0].id else causes[:1]
    return []


def causes_of_failed_start(child: FrameworkChild, failure: Failure) -> list[Cause]:
    causes = causes_of(failure, Owners(child.inventory))
    # Each trial would hang as long as the first attempt.
    if causes or "version" in child.answers or failure.status is None:
        return causes
    return list(variables.by_trial(child))


def explained(
    finding: Finding, failure: Failure, causes: Sequence[Cause], owners: Owners
) -> Iterator[Finding]:
    """Add the causes to `finding`. Its fix is kept, as a way to learn more, if there are none."""
    packages = owners.of_frames(failure.frames)[:2]
    if failure.loading and (owner := owners.of_file(Path(failure.loading))):
        packages.insert(0, owner)
    about = [name for cause in causes for name in cause.about]
    about = [*finding._about, *(about if causes else (package.name for package in packages))]
    finding = replace(finding, _about=about, _jax_output=failure.output, _jax_died=failure.died)
    if not causes:
        # The innermost frames are often in Python's own library, which is not at fault.
        in_packages = [x for x in failure.frames if owners.of_file(x.path)] or failure.frames
        frame = in_packages[-1] if in_packages else None
        place = failure.loading or (frame and f"{frame.path}, line {frame.line}")
        owned = f" ({packages[0]})" if packages else ""
        where = f" It stopped in {place}{owned}." if place else ""
        fix = f"{NOT_KNOWN}{where} {finding.fix}"
        yield replace(finding, fix=fix, _cause_is_known=False)
    # After the import, a library is usually a plugin's, whose own checks know more about it.
    elif (cause := causes[0]).id and finding.id.endswith(("import-failed", "library-failed")):
        for x in causes:
            yield Finding(
                x.id,
                finding.severity,
                x.message,
                x.fix,
                command=x.command,
                _about=x.about,
                _explains_about={finding.id: [x.id]},
                _jax_output=failure.output,
            )
        about += [x.id for x in causes]
        yield replace(finding, fix=cause.fix, _about=about, _cause_is_known=True)
    else:
        yield replace(
            finding,
            message=f"{finding.message}\n{cause.message}",
            fix=cause.fix,
            command=cause.command,
            _cause_is_known=cause.is_certain or None,
        )


def flag_findings(child: FrameworkChild, library: str, effect: str) -> Iterator[Finding]:
    complaint = "" if "failure" in child.answers else child.last_output
    for finding in refused_flags(["XLA_FLAGS"], complaint, library):
        yield replace(finding, explains=[*finding.explains, effect])


def survived_faults(child: FrameworkChild, module: str) -> Iterator[Finding]:
    """Report the faults that did not stop the framework."""
    is_finished = child.answers.get("finished") and not child.answers.get("library_failures")
    if is_finished or binary_versions.misses_another_name(child.failure()):
        for x in binary_versions.numpy_abi(Failure("", "", child.log), Owners(child.inventory)):
            yield Finding(
                "numpy-mismatch", "warning", x.message, x.fix, command=x.command, _about=x.about
            )
    yield from shadowing.in_working_folder(module, child.answers.get("modules", {}))


def see_output(code: str) -> str:
    return f"Run `python -c '{code}'` to see all of its output."
