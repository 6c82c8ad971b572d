"""Trains a small model, data- and tensor-parallel, on all the devices of a job.

    xlaplug launch -n 4 --plugin jaxlib -- python train.py

After a SIGTERM it saves a checkpoint, from which the same command resumes.
"""

import argparse
import io
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import xlaplug
from xlaplug import spmd

BATCH, WIDTH, HIDDEN = 120, 32, 128
# The first matrix is split by columns and the second by rows, so a pass needs only one sum.
WEIGHTS = {"up": ((WIDTH, HIDDEN), (None, "model")), "down": ((HIDDEN, WIDTH), ("model", None))}
BATCH_SPEC = ("data", None)


def loss_of(up: jax.Array, down: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.mean((jnp.tanh(x @ up) @ down - jnp.sin(x)) ** 2)


def train_step(up: jax.Array, down: jax.Array, x: jax.Array) -> tuple[jax.Array, ...]:
    loss, (up_slope, down_slope) = jax.value_and_grad(loss_of, (0, 1))(up, down, x)
    return up - 0.5 * up_slope, down - 0.5 * down_slope, loss


def compile_step(mesh: spmd.Mesh) -> spmd.ShardedExecutable:
    """JAX only lowers the step, and needs no devices for that."""
    # With automatic axes, the compiler chooses how the values in between are split.
    automatic = (jax.sharding.AxisType.Auto,) * len(mesh.shape)
    axes = jax.sharding.AbstractMesh(tuple(mesh.shape.values()), tuple(mesh.shape), automatic)
    arguments = [
        jax.ShapeDtypeStruct(shape, np.float32, sharding=jax.NamedSharding(axes, jax.P(*spec)))
        for shape, spec in (*WEIGHTS.values(), ((BATCH, WIDTH), BATCH_SPEC))
    ]
    results = (*(x.sharding for x in arguments[:2]), jax.NamedSharding(axes, jax.P()))
    traced = jax.jit(train_step, out_shardings=results).trace(*arguments)
    lowered = traced.lower(lowering_platforms=(mesh.client.platform_name,))
    return mesh.compile(lowered.as_text(), donate=(0, 1))


def restore(
    coordinator: xlaplug.Coordinator, mesh: spmd.Mesh, path: Path
) -> tuple[int, list[spmd.ShardedArray]]:
    # Only rank 0 reads and writes the file, so the hosts need no shared folder.
    if coordinator.world.rank == 0:
        coordinator.put("checkpoint", path.read_bytes() if path.exists() else b"")
    if data := coordinator.get("checkpoint"):
        saved = np.load(io.BytesIO(data))
        return int(saved["step"]), [mesh.put(saved[x], spec) for x, (_, spec) in WEIGHTS.items()]
    generator = spmd.Generator(seed=0)
    return 0, [generator.normal(mesh, shape, spec, std=0.1) for shape, spec in WEIGHTS.values()]


def save(mesh: spmd.Mesh, path: Path, step: int, weights: list[spmd.ShardedArray]) -> None:
    whole = {name: np.asarray(mesh.put(x)) for name, x in zip(WEIGHTS, weights, strict=True)}
    if mesh.client.process_index == 0:
        np.savez(partial := path.with_name(f"{path.name}.partial.npz"), step=step, **whole)
        partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.npz"))
    options = parser.parse_args()

    with xlaplug.Coordinator.start(preemption_sync=True) as coordinator:
        client = xlaplug.create_client(os.environ.get("PJRT_DEVICE") or "jaxlib")
        devices = client.all_devices
        model = 1 if len(devices) % 2 else 2
        if BATCH % (data := len(devices) // model):
            parser.error(f"The batch of {BATCH} cannot be split {data} ways. Use other devices.")
        mesh = spmd.Mesh(client, data=data, model=model, devices=devices)
        train = compile_step(mesh)
        first, weights = restore(coordinator, mesh, options.checkpoint)

        for step in range(first, options.steps):
            if coordinator.reached_sync_point(step):
                save(mesh, options.checkpoint, step, weights)
                print(f"saved before step {step}", flush=True)
                break
            # The batch depends only on the step, so a resumed run sees the same data.
            batches = spmd.Generator(seed=1, offset=step * BATCH * WIDTH)
            *weights, loss = train(*weights, batches.normal(mesh, (BATCH, WIDTH), BATCH_SPEC))
            # Waiting keeps the loop from running ahead of the devices, which would delay a save.
            loss.block_until_ready()
            if coordinator.world.rank == 0 and (step + 1) % 20 == 0:
                print(f"step {step + 1}: loss {float(loss):.9g}", flush=True)
        # A launcher may stop every rank when the first one ends, even while rank 0 is saving.
        coordinator.barrier("finished")


if __name__ == "__main__":
    main()
