"""A pre-norm transformer block with causal attention, written in JAX.

Run it to write block.mlir, its inputs and JAX's answer into the current folder.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

TOKENS, WIDTH, HEADS = 16, 64, 4


def block(x, w_qkv, w_out, w_up, w_down):
    q, k, v = (jax.nn.standardize(x) @ w_qkv).reshape(TOKENS, 3, HEADS, -1).transpose(1, 2, 0, 3)
    scores = q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1])
    weights = jax.nn.softmax(jnp.where(jnp.tri(TOKENS, dtype=bool), scores, -jnp.inf))
    x = x + (weights @ v).transpose(1, 0, 2).reshape(TOKENS, WIDTH) @ w_out
    return x + jax.nn.gelu(jax.nn.standardize(x) @ w_up, approximate=False) @ w_down, weights


def inputs():
    random = np.random.default_rng(0)
    shapes = [(TOKENS, 1), (WIDTH, 3), (WIDTH, 1), (WIDTH, 4), (4 * WIDTH, 1)]
    return [random.normal(0, 0.2, (rows, n * WIDTH)).astype(np.float32) for rows, n in shapes]


if __name__ == "__main__":
    arrays = inputs()
    Path("block.mlir").write_text(jax.jit(block).lower(*arrays).as_text())
    for index, array in enumerate(arrays):
        np.save(f"input_{index}.npy", array)
    np.save("expected.npy", jax.jit(block)(*arrays)[0])
