"""Lists the rules of `xlaplug check` that some releases of the CUDA wheels break."""

from importlib import metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet

# Each row has a rule, the releases that break it, and why. Releases before 0.10 are untested.
_FAILURES = (
    ("buffers-15", ">=0.10.1,<0.11.1", "It aborts when it reads a view that has no layout."),
    ("compiling-17", ">=0.10,<0.11.1", "PJRT_LoadedExecutable_IsDeleted returns the opposite."),
    ("store-5", ">=0.10", "It leaves struct_size unset when it calls the key-value store."),
)


def of_library(library: Path) -> dict[str, str]:
    """Return the reason for each rule that `library` breaks. Only wheels' libraries are known."""
    release = _release_of(library.resolve())
    return {
        rule: reason
        for rule, releases, reason in _FAILURES
        if release and SpecifierSet(releases, prereleases=True).contains(release)
    }


def _release_of(library: Path) -> str | None:
    if not library.is_file():
        return None
    site = library.parent.parent.parent
    for folder in site.glob("jax_cuda*_pjrt-*.dist-info"):
        wheel = metadata.Distribution.at(folder)
        # A different size shows that another library was installed or copied over this one.
        if any(site / x == library and x.size == library.stat().st_size for x in wheel.files or ()):
            return wheel.version
    return None
