"""This plugin's uses of the private names of JAX and jaxlib. None starts JAX's backends."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from xlaplug import errors

# Importing JAX also registers jaxlib's custom calls, such as LAPACK's.
jax = import_module("jax")
_client = import_module("jaxlib.xla_client")
_ir = import_module("jaxlib.mlir.ir")
_shardings = import_module("jax._src.sharding_impls")

VERSION: str = import_module("jaxlib.version").__version__
# JAX gives these calls their Python functions in a way that does not pass through the C API.
# The first bytes are the tag and the length of an instruction's custom_call_target.
CALLBACK = re.compile(rb"\xe2\x01.xla_\w*python_\w+_callback", re.DOTALL)
LAPACK = re.compile(rb"(lapack|blas)_\w+")
_ERRORS = {
    re.sub(r"(?<=.)(?=[A-Z])", "_", kind.__name__.removesuffix("Error")).upper(): kind
    for kind in errors.Error.__subclasses__()
    if kind.__module__ == errors.__name__
}


@contextmanager
def translating_errors() -> Iterator[None]:
    """jaxlib's exceptions begin with the name of their status, and a traceback adds nothing."""
    try:
        yield
    except jax.errors.JaxRuntimeError as failure:
        status, _, message = str(failure).partition(": ")
        if status not in _ERRORS:
            status, message = "UNKNOWN", str(failure)
        raise _ERRORS[status](message) from None


def new_client(device_count: int, **job: Any) -> Any:
    return _client.make_cpu_client(num_devices=device_count, **job)


def load_lapack() -> None:
    """This imports SciPy, whose kernels the custom calls use. Without them, they crash."""
    import_module("jaxlib.cpu._lapack").initialize()


def unknown_operations(module: Any) -> list[str]:
    """Return the names of the module's operations that jaxlib has no definition of."""
    names = set()

    def visit(operation: Any) -> Any:
        names.add(operation.name)
        return _ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return sorted(x for x in names if not module.context.is_registered_operation(x))


def read_options(serialized: bytes) -> Any:
    options = _client.CompileOptions.ParseFromString(serialized)
    # The arguments reach a backend one by one.
    options.parameter_is_tupled_arguments = False
    options.argument_layouts = None
    options.compile_portable_executable = False
    return options


def device_list(devices: Sequence[Any]) -> Any:
    return _client.DeviceList(tuple(devices))


def put(array: Any, device: Any) -> Any:
    """Unlike `jax.device_put`, this keeps 64-bit types, and ignores the state of JAX's tracing."""
    sharding = _client.SingleDeviceSharding(device)
    aval = jax.core.ShapedArray(array.shape, array.dtype)
    return _client.batched_device_put(aval, sharding, [array], [device], enable_x64=True)


def one_on_each(devices: Any) -> Any:
    """Return a sharding for `gather`. The executable does not check that the shards are equal."""
    return _shardings.GSPMDSharding.get_replicated(devices)


def gather(shards: list[Any], sharding: Any) -> Any:
    return _client.ArrayImpl(shards[0].aval, sharding, shards, committed=True, _skip_checks=True)


def to_numpy(array: Any) -> Any:
    """Unlike `np.asarray`, this keeps no view with the array, which would prevent its donation."""
    return array._single_device_array_to_np_array_did_copy()[0]
