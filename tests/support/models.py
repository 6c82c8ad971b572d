"""Training steps of three kinds of model, written in JAX, for comparing plugins."""

import jax
import jax.numpy as jnp
import numpy as np

VOCABULARY, TOKENS, BATCH, HEADS, CLASSES = 96, 16, 4, 4, 10


def _weights(random, dtype, *shape):
    return (random.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(dtype)


def _cross_entropy(logits, labels):
    scores = jax.nn.log_softmax(logits.astype(jnp.float32))
    return -jnp.take_along_axis(scores, labels[..., None], -1).mean()


def _dropout(key, x):
    return jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x / 0.9, 0)


def transformer(random, dtype, layers=2, width=32):
    def block(w, x):
        heads = (jax.nn.standardize(x) @ w["qkv"]).reshape(BATCH, TOKENS, 3, HEADS, -1)
        q, k, v = heads.transpose(2, 0, 1, 3, 4)
        x = x + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ w["out"]
        return x + jax.nn.gelu(jax.nn.standardize(x) @ w["up"]) @ w["down"]

    def loss(w, tokens, labels, key):
        x = _dropout(key, w["embedding"][tokens])
        for layer in w["layers"]:
            x = block(layer, x)
        logits = x @ w["embedding"].T
        return _cross_entropy(logits, labels), logits.argmax(-1)

    sizes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    weights = {
        "embedding": _weights(random, dtype, VOCABULARY, width),
        "layers": [
            {x: _weights(random, dtype, a * width, b * width) for x, (a, b) in sizes.items()}
            for _ in range(layers)
        ],
    }
    return loss, weights, *random.integers(0, VOCABULARY, (2, BATCH, TOKENS), np.int32)


def resnet(random, dtype, layers=2, width=8):
    def convolve(x, w):
        y = jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        return jax.nn.standardize(y, (0, 1, 2))

    def loss(w, images, labels, key):
        x = jax.nn.relu(convolve(images, w["stem"]))
        x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        for first, second in w["layers"]:
            x = jax.nn.relu(x + convolve(jax.nn.relu(convolve(x, first)), second))
        logits = x.mean((1, 2)) @ w["head"]
        return _cross_entropy(logits, labels), logits.argmax(-1)

    weights = {
        "stem": _weights(random, dtype, 3, 3, 3, width),
        "layers": [
            [_weights(random, dtype, 3, 3, width, width) for _ in range(2)] for _ in range(layers)
        ],
        "head": _weights(random, dtype, width, CLASSES),
    }
    images = random.standard_normal((BATCH, 16, 16, 3)).astype(dtype)
    return loss, weights, images, random.integers(0, CLASSES, BATCH, np.int32)


def lstm(random, dtype, width=24):
    def loss(w, tokens, labels, key):
        def cell(state, x):
            hidden, memory = state
            i, f, g, o = jnp.split(jnp.concatenate([x, hidden], -1) @ w["gates"], 4, -1)
            memory = jax.nn.sigmoid(f + 1) * memory + jax.nn.sigmoid(i) * jnp.tanh(g)
            hidden = jax.nn.sigmoid(o) * jnp.tanh(memory)
            return (hidden, memory), hidden

        x = w["embedding"][tokens]
        x = x + 0.01 * jax.random.normal(key, x.shape, x.dtype)
        zeros = jnp.zeros((BATCH, width), x.dtype)
        logits = jax.lax.scan(cell, (zeros, zeros), x)[1] @ w["head"]
        return _cross_entropy(logits, labels), logits.argmax(-1)

    weights = {
        "embedding": _weights(random, dtype, VOCABULARY, width),
        "gates": _weights(random, dtype, 2 * width, 4 * width),
        "head": _weights(random, dtype, width, VOCABULARY),
    }
    return loss, weights, *random.integers(0, VOCABULARY, (2, TOKENS, BATCH), np.int32)


MODELS = {model.__name__: model for model in (transformer, resnet, lstm)}


def training_step(name, dtype, *, seed=0, weights_dtype=None, **sizes):
    """Return one step of Adam, lowered, and its arguments. The weights may be kept wider."""
    random = np.random.default_rng(seed)
    loss, weights, inputs, labels = MODELS[name](random, jnp.dtype(dtype), **sizes)
    weights = jax.tree.map(lambda x: x.astype(weights_dtype or dtype), weights)

    def narrow_loss(weights, *rest):
        return loss(jax.tree.map(lambda x: x.astype(dtype), weights), *rest)

    def step(weights, mean, variance, inputs, labels, key):
        key, used = jax.random.split(key)
        differentiate = jax.value_and_grad(narrow_loss, has_aux=True)
        (value, predicted), gradient = differentiate(weights, inputs, labels, used)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        variance = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, variance, gradient)
        weights = jax.tree.map(
            lambda w, m, v: w - 1e-3 * m / (jnp.sqrt(v) + 1e-8), weights, mean, variance
        )
        return weights, mean, variance, key, value, predicted

    zeros = jax.tree.map(np.zeros_like, weights)
    arguments = (weights, zeros, zeros, inputs, labels, np.array([0, seed], np.uint32))
    return jax.jit(step, keep_unused=True).lower(*arguments), jax.tree.leaves(arguments)
