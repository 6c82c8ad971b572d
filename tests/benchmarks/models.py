"""A warm call of a model against its bare executable: python tests/benchmarks/models.py"""

import argparse
import io
import os
from importlib.util import find_spec

os.environ["TPU_SKIP_MDS_QUERY"] = "1"
# JAX only exports here, so it needs no accelerator.
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from calls import take_turns
from rivals import timed
from startup import describe_machine, verdict

import xlaplug
from xlaplug._programs.models.reading import read_model

# Each layer has a kernel and a bias, which makes 100 weights.
LAYERS, BATCH, AIM = 50, 8, 1.1
BARE = "exe(*flat)[0].block_until_ready()"
WITHOUT_WEIGHTS = 'model(x)["y"].block_until_ready()'


def network(params, x):
    for layer in params.values():
        x = jax.nn.relu(x @ layer["kernel"] + layer["bias"])
    return {"y": x}


def jax_timers(client, width):
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.normal(0, width**-0.5, shape).astype(np.float32)

    params = {
        f"layer{i:02}": {"kernel": normal(width, width), "bias": normal(width)}
        for i in range(LAYERS)
    }
    x, batch = normal(BATCH, width), jax.export.symbolic_shape(f"b, {width}")
    export = jax.export.export(jax.jit(network), platforms=[client.platform_name])
    model = client.load_model(export(params, jax.ShapeDtypeStruct(batch, x.dtype)).serialize())
    bare = client.compile(export(params, x).mlir_module_serialized)
    # Each has weights of its own, since shared ones would more often be in the processor's cache.
    buffers, x = jax.tree.map(client.put, (params, x))
    flat = (*map(client.put, jax.tree.leaves(params)), x)
    np.testing.assert_allclose(model(buffers, x)["y"], bare(*flat)[0], rtol=1e-5)
    call = 'model(params, x)["y"].block_until_ready()'
    return {
        "bare": timed(BARE, exe=bare, flat=flat),
        "bound": timed(WITHOUT_WEIGHTS, model=model.bind(params), x=x),
        "buffers": timed(call, model=model, params=buffers, x=x),
        "JAX arrays": timed(call, model=model, params=jax.device_put(params), x=x),
    }


def torch_timers(client, width):
    import torch

    class Network(torch.nn.ModuleList):
        def forward(self, x):
            for layer in self:
                x = layer(x).relu()
            return {"y": x}

    torch.manual_seed(0)
    module = Network(torch.nn.Linear(width, width) for _ in range(LAYERS))
    x, batch = torch.randn(BATCH, width), {0: torch.export.Dim("batch")}
    torch.export.save(
        torch.export.export(module, (x,), dynamic_shapes=[batch]), file := io.BytesIO()
    )
    model, read, x = client.load_model(file.getvalue()), read_model(file.getvalue()), x.numpy()
    program = read.program_for(read.types_for({}, BATCH), client.platform_name)
    bare, flat = client.compile(program.code), program.arguments(read.weights, [x])
    flat = tuple(map(client.put, flat))
    np.testing.assert_array_equal(model(flat[-1])["y"], bare(*flat)[0])
    return {
        "bare": timed(BARE, exe=bare, flat=flat),
        "stored": timed(WITHOUT_WEIGHTS, model=model, x=flat[-1]),
    }


def report(title, timers, rounds):
    took = take_turns(timers, rounds)
    bare = took.pop("bare")
    print(f"{title}: the executable takes {np.median(bare) * 1e6:.1f} µs")
    for name, seconds in took.items():
        extra, ratio = np.median(seconds - bare) * 1e6, np.median(seconds / bare)
        print(f"  {name:12}{extra:+7.1f} µs  {verdict(ratio, AIM)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plugin", default="cpu")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--widths", type=int, nargs="+", default=[16, 64, 256])
    arguments = parser.parse_args()

    client = xlaplug.create_client(arguments.plugin)
    describe_machine(arguments.rounds)
    formats = {"jax.export": jax_timers, ".pt2": torch_timers}
    if not find_spec("torchax"):
        print("PyTorch is left out, since the torch extra is not installed.")
        del formats[".pt2"]
    for width in arguments.widths:
        for name, timers in formats.items():
            title = f"{name}, 100 weights of width {width}"
            report(title, timers(client, width), arguments.rounds)


if __name__ == "__main__":
    main()
