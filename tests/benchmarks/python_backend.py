"""What a backend in Python adds to a call: python tests/benchmarks/python_backend.py"""

import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from calls import take_turns
from rivals import X, timed
from startup import describe_machine

import xlaplug
import xlaplug.sdk

sys.path.append(str(Path(__file__).parents[1]))
from support.fake import cxx

ROUNDS, TARGET = 40, 10e-6
IDENTITY = "func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> { return %x : tensor<8xf32> }"


class Identity(xlaplug.sdk.Backend):
    def compile(self, program):
        return lambda x: [x]


class IdentityPlugin(xlaplug.sdk.PythonPlugin):
    backend = Identity


def under_xlaplug(plugin):
    client = xlaplug.create_client(plugin)
    return timed("exe(x)[0].block_until_ready()", exe=client.compile(IDENTITY), x=client.put(X))


def under_jax(name):
    x = jax.device_put(X, jax.devices(name)[0])
    # JAX would not call the plugin for a function that only returns its argument.
    return timed("step(x).block_until_ready()", step=jax.jit(abs), x=x)


def main():
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "libpjrt_identity.so")
        source = Path(__file__).with_name("identity.cc")
        cxx("-O2", "-shared", "-fvisibility=hidden", "-pthread", source, "-o", library)
        native = type("Native", (xlaplug.DevicePlugin,), {"library_path": lambda _: library})
        xlaplug.register_plugin("native", native())
        xlaplug.register_plugin("python", IdentityPlugin())
        jax.config.update("jax_platforms", "native,python")
        hosts = {"xlaplug": under_xlaplug, "JAX": under_jax}
        timers = {(x, y): hosts[x](y) for x in hosts for y in ("native", "python")}
        took = take_turns(timers, ROUNDS)

    describe_machine(ROUNDS)
    for host in hosts:
        native, python = took[host, "native"], took[host, "python"]
        added = np.median(python - native)
        print(
            f"{host:8} C++ {np.median(native) * 1e6:4.1f} us, Python {added * 1e6:+4.1f} us, "
            f"{np.median(python / native):.1f} times, "
            f"{'within' if added <= TARGET else 'MISSES'} {TARGET * 1e6:.0f} us"
        )


if __name__ == "__main__":
    main()
