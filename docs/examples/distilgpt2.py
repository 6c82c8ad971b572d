"""Times a pretrained language model on a plugin and in eager PyTorch. Needs `transformers`."""

import statistics
import timeit
from functools import partial

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
PROMPT = "The quick brown fox jumps over the lazy"

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME).eval()


def next_token_scores(tokens: torch.Tensor) -> torch.Tensor:
    return model(tokens, use_cache=False, logits_to_keep=1).logits[0, -1]


compiled = torch.compile(next_token_scores, backend="xlaplug")

with torch.no_grad():
    for repeats in (1, 16):
        tokens = tokenizer(" dog. ".join([PROMPT] * repeats), return_tensors="pt").input_ids
        ours, eager = partial(compiled, tokens), partial(next_token_scores, tokens)
        first_call = timeit.timeit(ours, number=1)
        torch.testing.assert_close(ours(), eager(), atol=1e-3, rtol=1e-4)
        timings = [[timeit.timeit(run, number=1) for run in (ours, eager)] for _ in range(9)]
        mine, theirs = map(statistics.median, zip(*timings, strict=True))
        print(
            f"{tokens.numel()} tokens, then {tokenizer.decode(ours().argmax())!r}: "
            f"{mine * 1e3:.0f} ms, eager {theirs * 1e3:.0f} ms, ratio {mine / theirs:.2f} "
            f"(first call {first_call:.0f} s)"
        )
