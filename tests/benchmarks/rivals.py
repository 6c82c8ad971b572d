"""Four ways to drive one plugin. Each method gives a function from repeats to seconds."""

import ctypes
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import xlaplug
from xlaplug._programs import compile_options
from xlaplug.conformance._raw import NamedValues

sys.path.append(str(Path(__file__).parents[1]))
from support.fake import cxx

X = np.arange(8, dtype=np.float32)


def doubling(arity):
    numbers, tensors = range(arity), ", ".join(["tensor<8xf32>"] * arity)
    parameters = ", ".join(f"%x{i}: tensor<8xf32>" for i in numbers)
    body = "".join(f"%y{i} = stablehlo.add %x{i}, %x{i} : tensor<8xf32>\n" for i in numbers)
    results = ", ".join(f"%y{i}" for i in numbers)
    return f"func.func @main({parameters}) -> ({tensors}) {{\n{body}return {results} : {tensors} }}"


def timed(statement, **names):
    return timeit.Timer(statement, globals={"np": np, "X": X, **names}).timeit


class Xlaplug:
    def __init__(self, plugin, options=None):
        self.client = xlaplug.create_client(plugin, options)

    def run(self, arity):
        exe, xs = self.client.compile(doubling(arity)), [self.client.put(X) for _ in range(arity)]
        return timed("exe(*xs)[-1].block_until_ready()", exe=exe, xs=tuple(xs))

    def host_to_host(self):
        return timed("np.asarray(exe(X)[0])", exe=self.client.compile(doubling(1)))

    def put(self):
        return timed("client.put(X).block_until_ready()", client=self.client)

    def round_trip(self, array):
        return timed("np.asarray(client.put(array))", client=self.client, array=array)


class Bare:
    """What the library needs preloaded must be in the process, as after xlaplug's own client."""

    def __init__(self, library, options=None, flags=None):
        self._compile_options = compile_options.serialize(compile_options.Spread(), (), flags or {})
        with tempfile.TemporaryDirectory() as folder:
            built = f"{folder}/bare.so"
            cxx("-O2", "-shared", Path(__file__).with_name("bare.cc"), "-ldl", "-o", built)
            self.calls = ctypes.CDLL(built)
        self.calls.Compile.restype = ctypes.c_void_p
        for name in ("TimeRun", "TimeHostToHost", "TimeTrivial", "TimePut"):
            getattr(self.calls, name).restype = ctypes.c_double
        values = NamedValues(options or {})
        self.calls.Start(library.encode(), values.array, values.count)

    def _compile(self, arity):
        text, options = doubling(arity).encode(), self._compile_options
        return ctypes.c_void_p(self.calls.Compile(text, options, len(options)))

    def run(self, arity):
        return partial(self.calls.TimeRun, self._compile(arity), X.ctypes, arity)

    def host_to_host(self):
        return partial(self.calls.TimeHostToHost, self._compile(1), X.ctypes)

    def trivial(self):
        return self.calls.TimeTrivial

    def put(self):
        return partial(self.calls.TimePut, X.ctypes, X.size, False)

    def round_trip(self, array):
        return partial(self.calls.TimePut, array.ctypes, array.size, True)


class Jax:
    def __init__(self, library, options=None, platform=None):
        """With `platform`, JAX starts that backend of its own, as it does for its users."""
        import jax
        from jax._src import xla_bridge

        if platform is None:
            xla_bridge.register_plugin("rival", library_path=library, options=options)
        # This outranks JAX_PLATFORMS, and JAX then fails instead of falling back to the CPU.
        jax.config.update("jax_platforms", platform or "rival")
        self.jax = jax

    def device_kind(self):
        return self.jax.devices()[0].device_kind

    def run(self, arity):
        exe = self.jax.jit(lambda *xs: [x + x for x in xs])
        xs = tuple(self.jax.device_put(X) for _ in range(arity))
        return timed("exe(*xs)[-1].block_until_ready()", exe=exe, xs=xs)

    def host_to_host(self):
        return timed("np.asarray(exe(X))", exe=self.jax.jit(lambda x: x + x))

    def put(self):
        return timed("jax.device_put(X).block_until_ready()", jax=self.jax)

    def round_trip(self, array):
        # On the CPU its asarray is a view, so this is the one that also copies back.
        return timed("np.array(jax.device_put(array))", jax=self.jax, array=array)


class Pypjrt:
    """It can wait for a buffer only by reading it, and wants each one closed."""

    def __init__(self, library):
        import pypjrt

        self.client = pypjrt.Client.create(library)
        self._devices = self.client.devices()
        device = self._devices.__enter__()[0]
        self._put = lambda array: self.client.buffer_from_host(array, 11, array.shape, device)

    def run(self, arity):
        exe, xs = self.client.compile(doubling(arity)), [self._put(X) for _ in range(arity)]
        return timed("for y in exe(*xs): y.close()", exe=exe, xs=xs)

    def host_to_host(self):
        work = "with put(X) as x, exe(x)[0] as y: y.to_host(np.empty_like(X))"
        return timed(work, put=self._put, exe=self.client.compile(doubling(1)))

    def put(self):
        return timed("put(X).close()", put=self._put)

    def round_trip(self, array):
        work = "with put(array) as x: x.to_host(np.empty_like(array))"
        return timed(work, put=self._put, array=array)
