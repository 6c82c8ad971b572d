"""Trains a small recurrent network to predict a wave. It is plain JAX, without xlaplug."""

import jax
import jax.numpy as jnp
import numpy as np


def loss(weights, wave):
    def cell(state, value):
        state = jnp.tanh(state @ weights["state"] + value * weights["input"])
        return state, state @ weights["output"]

    _, predicted = jax.lax.scan(cell, jnp.zeros(16), wave[:-1])
    return jnp.mean((predicted - wave[1:]) ** 2)


@jax.jit
def step(weights, wave):
    value, gradient = jax.value_and_grad(loss)(weights, wave)
    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradient), value


random = np.random.default_rng(0)
shapes = {"state": (16, 16), "input": (16,), "output": (16,)}
weights = {name: random.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
for number in range(20):
    weights, value = step(weights, np.sin(0.3 * np.arange(32, dtype=np.float32) + number))
print(f"loss {value:.4f}")
