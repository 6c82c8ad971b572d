"""Names the plugins in JAX's plugin wheels, without importing them, which would import jax."""

from collections.abc import Container, Iterator, Sequence
from functools import partial

from xlaplug._discovery.bare import WheelLibrary, short_name
from xlaplug._discovery.candidate import Candidate
from xlaplug._discovery.entry_points import package_name
from xlaplug._discovery.origin import Origin, OriginKind
from xlaplug._discovery.packages import EntryPoint
from xlaplug._discovery.registration import jax_name_of
from xlaplug._discovery.wheel_files import library_in
from xlaplug.host import find_installed

# Each is both an entry point group and a namespace package.
GROUPS = ("jax_plugins", "xla_plugins")
_OWN_HOOK = "xlaplug_plugins.jax_hook"


def wheel_libraries(points: Sequence[EntryPoint], taken: Container[str]) -> Iterator[Candidate]:
    """A plugin gets the name that JAX knows it by, unless another plugin has `taken` that."""
    declared = {
        point.value.partition(":")[0].strip(): point
        for point in points
        if point.group in GROUPS and point.value != _OWN_HOOK
    }
    namespaced = [
        f"{group}.{path.stem}"
        for group in GROUPS
        for path in find_installed(f"{group}/[!_.]*")
        if path.suffix in ("", ".py")
    ]
    for module in sorted({*declared, *namespaced}):
        if point := declared.get(module):
            entry, origin = point.name, Origin(OriginKind.WHEEL, package_name(point))
        else:
            entry, origin = module.partition(".")[2], Origin(OriginKind.NAMESPACE_PACKAGE, module)
        # OpenXLA's xla_cuda12_pjrt is a build of the same plugin as JAX's xla_cuda12.
        own = short_name(entry.removesuffix("_pjrt"))
        # A shadowed wheel, such as CUDA's, is not worth the time that parsing its source takes.
        jax_name = None if own in taken else jax_name_of(module)
        preferred = (jax_name or own).lower()
        name = own if preferred in taken else preferred
        aliases = dict.fromkeys((short_name(entry), entry.lower(), own, preferred))
        others = tuple(alias for alias in aliases if alias != name)
        yield Candidate(name, origin, partial(_make, module, point, others, jax_name), others)


def _make(
    module: str, point: EntryPoint | None, aliases: Sequence[str], jax_name: str | None
) -> WheelLibrary:
    plugin = WheelLibrary(library_in(module, point))
    plugin.aliases, plugin.jax_name = aliases, jax_name
    return plugin
