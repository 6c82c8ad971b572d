"""Generates text on a plugin, and times that against eager PyTorch. Needs `transformers`."""

import copy
import statistics
import timeit
from collections.abc import Callable
from functools import partial

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

NAME = "distilbert/distilgpt2"
PROMPT = "The quick brown fox jumps over the lazy"
NEW_TOKENS = 16

tokenizer = AutoTokenizer.from_pretrained(NAME)
eager = AutoModelForCausalLM.from_pretrained(NAME).eval()
# This copy shares the weights, and differs only in its `forward`.
compiled = copy.copy(eager)
compiled.forward = torch.compile(eager.forward, backend="xlaplug")


def generate(model: PreTrainedModel) -> str:
    tokens = model.generate(
        **tokenizer(PROMPT, return_tensors="pt"),
        max_new_tokens=NEW_TOKENS,
        pad_token_id=tokenizer.eos_token_id,
        # The default cache grows with each token, and each new shape would be compiled.
        cache_implementation="static",
    )
    return tokenizer.decode(tokens[0])


def next_token_scores(model: PreTrainedModel, tokens: torch.Tensor) -> torch.Tensor:
    return model(tokens, use_cache=False, logits_to_keep=1).logits[0, -1]


def compare_speed(title: str, work: Callable[[PreTrainedModel], object], rounds: int) -> None:
    runs = partial(work, compiled), partial(work, eager)
    first_call = timeit.timeit(runs[0], number=1)
    timings = [[timeit.timeit(run, number=1) for run in runs] for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*timings, strict=True))
    print(
        f"{title}: {ours * 1e3:.0f} ms, eager {theirs * 1e3:.0f} ms, ratio {ours / theirs:.2f} "
        f"(first call {first_call:.0f} s)"
    )


compare_speed(f"Generating {NEW_TOKENS} tokens", generate, rounds=3)
text = generate(compiled)
assert text == generate(eager)
print(text)

with torch.no_grad():
    for repeats in (1, 16):
        tokens = tokenizer(" dog. ".join([PROMPT] * repeats), return_tensors="pt").input_ids
        score = partial(next_token_scores, tokens=tokens)
        word = tokenizer.decode(score(eager).argmax())
        compare_speed(f"{tokens.numel()} tokens, then {word!r}", score, rounds=9)
        torch.testing.assert_close(score(compiled), score(eager), atol=1e-3, rtol=1e-4)
