"""The releases in which packages removed or added the names that other packages often miss.

These tables only make a diagnosis exact. A name that they lack is still traced to its two packages.
"""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from packaging.version import Version


def _table(releases: Mapping[tuple[str, str], str]) -> dict[str, str]:
    return {
        f"{module}.{name}".strip("."): release
        for (module, release), names in releases.items()
        for name in names.split()
    }


_REMOVED = _table(
    {
        ("jax", "0.3.16"): "tree_multimap tree_util.tree_multimap experimental.stax "
        "experimental.optimizers experimental.loops",
        ("jax", "0.4.14"): "ShapedArray numpy.DeviceArray interpreters.xla.DeviceArray",
        ("jax", "0.4.16"): "abstract_arrays",
        ("jax", "0.4.24"): "linear_util random.KeyArray random.PRNGKeyArray numpy.NINF numpy.trapz "
        "random.default_prng_impl interpreters.xla.ShapedArray",
        ("jax", "0.4.25"): "config.config config.define_bool_state",
        ("jax", "0.4.29"): "config core.Shape core.DimSize lax.tie_in nn.normalize "
        "interpreters.xla.backend_specific_translations interpreters.xla.register_translation",
        ("jax", "0.4.31"): "experimental.maps core.NamedShape random.shuffle",
        ("jax", "0.4.34"): "xla_computation sharding.XLACompatibleSharding",
        ("jax", "0.4.36"): "clear_backends core.ConcreteArray core.MainTrace core.new_main",
        ("jax", "0.6.0"): "tree_map tree_leaves tree_flatten tree_unflatten tree_structure "
        "core.ClosedJaxpr core.Jaxpr core.JaxprEqn core.Literal core.Primitive core.Var "
        "core.raise_to_shaped",
        ("jax", "0.7.0"): "interpreters.xla.pytype_aval_mappings interpreters.xla.abstractify "
        "experimental.layout.DeviceLocalLayout sharding.PositionalSharding sharding.GSPMDSharding "
        "util.safe_map util.safe_zip",
        ("jax", "0.8.0"): "util experimental.host_callback lib.xla_bridge lib.xla_client "
        "lib.xla_extension lib.xla_bridge.get_backend",
        ("jax", "0.9.0"): "experimental.enable_x64",
        ("jax", "0.10.0"): "core.get_aval core.mapped_aval core.unmapped_aval "
        "device_put_replicated device_put_sharded sharding.PmapSharding",
        ("jaxlib", "0.6.1"): "xla_extension",
        ("ml_dtypes", "0.3"): "float8_e4m3b11",
        ("numpy", "1.24"): "bool int float complex object str typeDict",
        ("numpy", "2"): "float_ complex_ string_ unicode_ NINF PINF Inf NaN product cumproduct "
        "alltrue sometrue round_ issubsctype ComplexWarning find_common_type bool8",
        ("numpy", "2.4"): "trapz in1d",
        ("scipy", "1.13"): "linalg.tril linalg.triu linalg.tri",
        ("scipy", "1.14"): "integrate.trapz integrate.cumtrapz integrate.simps",
        ("scipy", "1.17"): "special.sph_harm special.lpmn",
        ("", "81"): "pkg_resources",
    }
)
_ADDED = _table(
    {
        ("jax", "0.4.1"): "Array sharding",
        ("jax", "0.4.16"): "extend",
        ("jax", "0.4.25"): "tree",
        ("jax", "0.4.27"): "NamedSharding tree_util.register_dataclass",
        ("jax", "0.4.30"): "export",
        ("jax", "0.4.33"): "make_mesh sharding.AbstractMesh",
        ("jax", "0.4.38"): "tree.map_with_path tree.flatten_with_path tree.leaves_with_path",
        ("jax", "0.5.0"): "ffi",
        ("jax", "0.5.3"): "typeof sharding.AxisType sharding.get_abstract_mesh",
        ("jax", "0.6.1"): "shard_map",
        ("jax", "0.7.0"): "P",
        ("ml_dtypes", "0.2"): "float8_e4m3b11fnuz int4 uint4",
        ("ml_dtypes", "0.5"): "float8_e3m4 float8_e4m3 float8_e8m0fnu float4_e2m1fn int2 uint2",
        ("numpy", "1.25"): "dtypes exceptions",
        ("numpy", "2"): "dtypes.StringDType trapezoid",
        ("google.protobuf", "3.20"): "internal.builder",
        ("google.protobuf", "5.27"): "runtime_version",
    }
)
# Libraries call these on their main paths. Working releases mention other lost names in dead code.
EVERYDAY_NAMES = [
    *("jax.tree_map", "jax.tree_multimap", "jax.tree_leaves", "jax.tree_flatten", "jax.tree"),
    *("jax.tree_unflatten", "jax.tree_structure", "jax.numpy.DeviceArray", "jax.lax.tie_in"),
]

# The package that had each symbol, and the release that dropped it.
REMOVED_SYMBOLS = {
    "iJIT_NotifyEvent": ("mkl", "2024.1"),
    "iJIT_IsProfilingActive": ("mkl", "2024.1"),
}
GONE_FROM_PYTHON = ("imp.", "cgi.", "imghdr.", "pipes.", "collections.", "inspect.getargspec.")
# The last stable release of these does not work with today's JAX, so an upgrade is no fix.
NO_LONGER_RELEASED = {"tensorflow-probability"}
ONLY_GAINS_NAMES = {"typing-extensions"}
SUPPORTS_NUMPY_2 = {"jaxlib": "0.4.26", "torch": "2.3"}
# The first release of NumPy with each version of its C API.
NUMPY_OF_API = {14: "1.20", 15: "1.22", 16: "1.23", 17: "1.25", 18: "2", 19: "2.1", 20: "2.3"}


class Source(NamedTuple):
    """The packages that have a library."""

    debian: str
    conda: str = ""
    pypi: str = ""


_SOURCES = {
    # MKL changed the number in its libraries' names during 2021.
    "libmkl_*.so.1": Source("intel-mkl", "mkl==2021.2.0", "mkl==2021.2.0"),
    "libmkl_*.so.2": Source("intel-mkl", "mkl>=2021.4,<2026", "mkl>=2021.4,<2026"),
    "libmkl_*.so": Source("intel-mkl", "mkl<2021", "mkl<2021"),
    "libopenblas.so*": Source("libopenblas-dev", "libopenblas"),
    "libgomp.so*": Source("libgomp1", "libgomp"),
    "libomp.so*": Source("libomp-dev", "llvm-openmp"),
    "libgfortran.so.5": Source("libgfortran5", "libgfortran5"),
    "libstdc++.so*": Source("libstdc++6", "libstdcxx-ng"),
    "libmpi*.so*": Source("libopenmpi-dev", "openmpi"),
    "libnuma.so*": Source("libnuma1", "libnuma"),
    "libz.so*": Source("zlib1g", "zlib"),
}


def source_of_library(name: str) -> Source | None:
    return next((x for pattern, x in _SOURCES.items() if fnmatchcase(name, pattern)), None)


def removed_in(name: str, installed: Version | None = None) -> str | None:
    """Return the release that removed `name`, unless that is later than the installed one."""
    release = _REMOVED.get(name)
    is_later = release and installed and Version(release) > Version(installed.base_version)
    return None if is_later else release


def added_in(name: str, installed: Version) -> str | None:
    release = _ADDED.get(name)
    return release if release and Version(release) > installed else None


def full_name(ending: str) -> str | None:
    """Return the removed name that ends so, for an error that does not give the module."""
    return next((name for name in _REMOVED if name.endswith(f".{ending}")), None)
