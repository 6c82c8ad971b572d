"""Lowers the installed JAX's own cases. This holds every private name of JAX that they need."""

import os
import re
import warnings
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._compare.results import Array
from xlaplug.conformance._operators.cases import Case
from xlaplug.errors import FailedPreconditionError

_HARNESSES = "jax._src.internal_test_util.test_harnesses"
# JAX knows no platform of the first name, so it uses the rules that need no vendor's library. Where
# there is none, the TPU's rule uses only what XLA itself expands, and the CPU's uses LAPACK.
_PLATFORMS = ("xlaplug", "tpu", "cpu")
_WIDE_DTYPE = re.compile(r"(int|float)64|complex128")


def load() -> tuple[str, list[Case]]:
    """Return JAX's version and its cases. This changes the environment, so call it in a child."""
    # The cases must not depend on the user's settings, and lowering must not start an accelerator.
    for name in [x for x in os.environ if x.startswith(("JAX_", "XLA_", "PJRT_"))]:
        del os.environ[name]
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1", TPU_SKIP_MDS_QUERY="1")
    # Some cases use what JAX warns about, such as dropping an imaginary part.
    warnings.simplefilter("ignore")
    try:
        version = str(import_module("jax").__version__)
        # The filter leaves out what JAX itself cannot run on the reference.
        harnesses = [x for x in import_module(_HARNESSES).all_harnesses if x.filter("cpu")]
    except (ImportError, AttributeError) as failure:
        raise FailedPreconditionError(
            f"JAX's operator cases cannot be imported: {failure}.",
            hint="Run: pip install absl-py 'jax>=0.10,<0.13'",
        ) from None
    return version, list(map(_case, harnesses))


def _case(harness: Any) -> Case:
    shapes = (getattr(x, "shape", ()) for x in harness.arg_descriptors)
    has_elements = not any(0 in shape for shape in shapes)
    dtype = np.dtype(harness.dtype).name
    lower = partial(_lower, harness, is_wide=bool(_WIDE_DTYPE.search(f"{dtype} {harness.name}")))
    return Case(harness.fullname, harness.group_name.lower(), dtype, lower, has_elements)


def _lower(harness: Any, seed: int, *, is_wide: bool) -> tuple[bytes, list[Array]]:
    jax = import_module("jax")
    # Otherwise the indices of every case would have 64 bits, which many devices lack.
    with jax.enable_x64(is_wide):
        arguments = harness.dyn_args_maker(np.random.RandomState(seed))
        traced = jax.jit(harness.dyn_fun, keep_unused=True).trace(*arguments)
        code = jaxlib.to_bytecode(_lower_portably(traced).compiler_ir())
        return code, [_as_array(jax, x) for x in jax.tree.leaves(arguments)]


def _lower_portably(traced: Any) -> Any:
    for platform in _PLATFORMS[:-1]:
        try:
            return traced.lower(lowering_platforms=(platform,))
        except NotImplementedError:
            continue
    return traced.lower(lowering_platforms=_PLATFORMS[-1:])


def _as_array(jax: Any, value: Any) -> Array:
    dtype = jax.typeof(value).dtype
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return np.array(jax.random.key_data(value))
    return np.array(value).astype(dtype, order="C")
