"""What is known about the releases on the package index, since the doctor uses no network."""

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from xlaplug._doctor.pins import BUILT_WITH_JAXLIB, sample_versions

_ANY = ">=3"
# Each row has releases that have no wheel for Linux, and the Pythons for which that is so.
_WITHOUT_JAXLIB = (
    ("<0.4.13", _ANY),
    (">0.4.13,<0.4.18", _ANY),
    *((f"=={release}", _ANY) for release in ("0.4.32", "0.4.37", "0.5.2")),
    (">=0", "<3.8"),
    (">0.4.13", "<3.9"),
    (">0.4.30", "<3.10"),
    (">0.6.2", "<3.11"),
    (">0.10.2", "<3.12"),
    ("<0.4.18", ">=3.12"),
    ("<0.4.34", ">=3.13"),
    ("<0.7.1", ">=3.14"),
)
_WITHOUT_WHEELS = {
    "jax": (("==0.4.32", _ANY), *(row for row in _WITHOUT_JAXLIB if row[1].startswith("<"))),
    "jaxlib": _WITHOUT_JAXLIB,
    "jax-cuda12-plugin": (("<0.4.23", _ANY),),
    "jax-cuda12-pjrt": (("<0.4.23", _ANY),),
    "jax-cuda13-plugin": (("<0.7.2", _ANY),),
    "jax-cuda13-pjrt": (("<0.7.2", _ANY),),
    "nvidia-cuda-nvcc-cu12": ((">=13", _ANY),),
    "numpy": (("<1.23.2", ">=3.11"), ("<1.26", ">=3.12"), ("<2.1", ">=3.13"), (">=2", "<3.9")),
    "scipy": (("<1.9.2", ">=3.11"), ("<1.11.2", ">=3.12"), ("<1.14.1", ">=3.13")),
    "torch": (
        *(("<1.13", ">=3.11"), ("<2.2", ">=3.12"), ("<2.5", ">=3.13"), ("<2.9", ">=3.14")),
        *((">2.4.1", "<3.9"), (">2.8.0", "<3.10"), (">2.14.1", "<3.11")),
    ),
    "torch-xla": (
        *(("<2.1", _ANY), ("<2.8", ">=3.12"), ("<=2.9.0", ">=3.14")),
        *((">=0", "<3.8"), (">2.3.0", "<3.9"), (">2.7.0", "<3.10")),
    ),
}
_NEWEST = {
    "jax": "0.12.2",
    "jaxlib": "0.12.2",
    "nvidia-cuda-nvcc-cu12": "12.9.86",
    "torch-xla": "2.9.0",
}
# These releases of JAX use the jaxlib and the plugins of the release before.
JAXLIB_OF = {"0.4.37": "0.4.36", "0.5.2": "0.5.1"}
# Each row has a package, its releases, and a limit that they need but do not declare.
UNDECLARED_LIMITS = (("jaxlib", "<0.4.26", "numpy<2"), ("jax", "<0.4.24", "scipy<1.13"))


def is_known(name: str) -> bool:
    return name in _WITHOUT_WHEELS


def may_exist(name: str, versions: SpecifierSet, python: str, in_conda: bool = False) -> bool:
    """Return False only if it is known that no release in `versions` can be installed."""
    return bool(_candidates(name, versions, python, in_conda))


def is_newest(name: str, version: Version) -> bool:
    """A version above the table's shows that the table is out of date, so more may follow."""
    return version.public == _NEWEST.get("jaxlib" if BUILT_WITH_JAXLIB.fullmatch(name) else name)


def newest(name: str, versions: SpecifierSet, python: str) -> Version | None:
    """Return the newest known release in `versions`, of those that some Python ends on."""
    last = [row[1:] for row, _ in _WITHOUT_WHEELS[name] if row[0] == ">" and row[1] != "="]
    fitting = set(_candidates(name, versions & f"<={_NEWEST[name]}", python))
    return max(fitting.intersection(map(Version, (*last, _NEWEST[name]))), default=None)


def _candidates(
    name: str, versions: SpecifierSet, python: str, in_conda: bool = False
) -> list[Version]:
    rows = (*_WITHOUT_WHEELS.get(name, ()), *_WITHOUT_JAXLIB * bool(BUILT_WITH_JAXLIB.match(name)))
    # Conda has other builds than the index, but none for a Python that a release has dropped.
    rows = tuple(row for row in rows if row[1].startswith("<") or not in_conda)
    minor = ".".join(python.split(".")[:2])
    absent = [
        SpecifierSet(releases) for releases, pythons in rows if minor in SpecifierSet(pythons)
    ]
    return [
        version
        for version in sample_versions([versions, *absent])
        if versions.contains(version, prereleases=True)
        # A build with a label, and a nightly, come from another index.
        if version.local or version.is_devrelease or not any(version in x for x in absent)
    ]
