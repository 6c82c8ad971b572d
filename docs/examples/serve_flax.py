"""Exports DistilGPT2 from Flax, and serves it on a plugin. Needs `flax` and `transformers`."""

import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.traverse_util import unflatten_dict
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import xlaplug

NAME = "distilbert/distilgpt2"
LAYERS, HEADS, WIDTH, WORDS, POSITIONS = 6, 12, 768, 50257, 1024
PROMPTS = ["The president of the United States of", "One, two, three, four,", "Thank you very"]

# JAX only exports here, so it must not take the accelerator's memory.
jax.config.update("jax_platforms", "cpu")


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = nn.Dense(3 * WIDTH, name="attn_c_attn")(nn.LayerNorm(1e-5, name="ln_1")(x))
        heads = (part.reshape(*x.shape[:2], HEADS, -1) for part in jnp.split(y, 3, axis=-1))
        y = nn.dot_product_attention(*heads, mask=nn.make_causal_mask(x[..., 0]))
        x += nn.Dense(WIDTH, name="attn_c_proj")(y.reshape(x.shape))
        y = nn.Dense(4 * WIDTH, name="mlp_c_fc")(nn.LayerNorm(1e-5, name="ln_2")(x))
        return x + nn.Dense(WIDTH, name="mlp_c_proj")(nn.gelu(y))


class Gpt2(nn.Module):
    @nn.compact
    def __call__(self, tokens: jax.Array, *, lengths: jax.Array) -> dict[str, jax.Array]:
        """Score the token after each row's first `lengths` tokens. The others are padding."""
        embed = nn.Embed(WORDS, WIDTH, name="wte")
        x = embed(tokens) + nn.Embed(POSITIONS, WIDTH, name="wpe")(jnp.arange(tokens.shape[1]))
        for layer in range(LAYERS):
            x = Block(name=f"h{layer}")(x)
        last = x[jnp.arange(x.shape[0]), lengths - 1]
        scores = embed.attend(nn.LayerNorm(1e-5, name="ln_f")(last))
        return {"scores": scores, "next": scores.argmax(-1)}


def pretrained_weights() -> dict[str, Any]:
    renamed = {}
    for name, array in load_file(hf_hub_download(NAME, "model.safetensors")).items():
        *modules, kind = name.removeprefix("transformer.").split(".")
        if modules[0] == "h":
            modules = [f"h{modules[1]}", "_".join(modules[2:])]
        if kind == "weight":
            kind = {"w": "embedding", "l": "scale"}.get(modules[-1][0], "kernel")
        # The file also has each layer's causal mask, under this name.
        if modules[-1] != "attn":
            renamed["params", *modules, kind] = array
    return unflatten_dict(renamed)


def export(weights: dict[str, Any], path: Path) -> None:
    batch, length = jax.export.symbolic_shape(
        "batch, length", constraints=[f"length <= {POSITIONS}"]
    )
    exported = jax.export.export(jax.jit(Gpt2().apply), platforms=["cpu", "cuda", "tpu"])(
        weights,
        jax.ShapeDtypeStruct((batch, length), np.int32),
        lengths=jax.ShapeDtypeStruct((batch,), np.int32),
    )
    path.write_bytes(exported.serialize())


weights = pretrained_weights()
tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
tokenizer.enable_padding()

with tempfile.TemporaryDirectory() as folder:
    export(weights, Path(folder, "gpt2.jax"))
    # From here on, neither Flax nor the classes above are needed, except to check the answers.
    client = xlaplug.create_client()
    model = client.load_model(Path(folder, "gpt2.jax")).bind(weights)

for prompts in (PROMPTS[:1], PROMPTS):
    encoded = tokenizer.encode_batch(prompts)
    tokens = np.array([x.ids for x in encoded])
    lengths = np.array([sum(x.attention_mask) for x in encoded])
    result = model(tokens, lengths=lengths)

    expected = jax.jit(Gpt2().apply)(weights, tokens, lengths=lengths)
    # On an accelerator, XLA multiplies float32 matrices with fewer bits, as it does for JAX.
    tolerance = 1e-5 if client.platform_name == "cpu" else 1e-2
    np.testing.assert_allclose(result["scores"], expected["scores"], rtol=tolerance)
    words = [tokenizer.decode([token]) for token in np.asarray(result["next"])]
    print(f"A batch of {len(prompts)} continues with {words}")
