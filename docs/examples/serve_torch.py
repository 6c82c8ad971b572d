"""Exports a pretrained PyTorch model to a file, and serves that file. Needs `transformers`."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import xlaplug

NAME = "distilbert/distilgpt2"
# Each new shape is compiled, so all prompts are padded to one length.
LENGTH = 16
BATCHES = [
    ["The Statue of Liberty is in New"],
    ["Thank you very", "The President of the United", "One, two, three, four,"],
]

tokenizer = AutoTokenizer.from_pretrained(NAME)
tokenizer.pad_token = tokenizer.eos_token
module = AutoModelForCausalLM.from_pretrained(NAME, use_cache=False).eval()


def encode(prompts: list[str]) -> dict[str, torch.Tensor]:
    return dict(tokenizer(prompts, padding="max_length", max_length=LENGTH, return_tensors="pt"))


example, batch = encode(BATCHES[1]), torch.export.Dim("batch", max=64)
program = torch.export.export(module, (), example, dynamic_shapes={x: {0: batch} for x in example})

client = xlaplug.create_client()
with tempfile.TemporaryDirectory() as folder:
    torch.export.save(program, Path(folder, "distilgpt2.pt2"))
    model = client.load_model(Path(folder, "distilgpt2.pt2"))
print(model)

for prompts in BATCHES:
    inputs = encode(prompts)
    logits = np.asarray(model(**inputs).logits)
    with torch.no_grad():
        np.testing.assert_allclose(logits, module(**inputs).logits, rtol=1e-4, atol=1e-3)
    print(f"A batch of {len(prompts)} has PyTorch's answers:")
    for prompt, scores, mask in zip(prompts, logits, inputs["attention_mask"], strict=True):
        print(f"  {prompt} ->{tokenizer.decode(scores[int(mask.sum()) - 1].argmax())}")
