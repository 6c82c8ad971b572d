"""Hypothesis strategies that damage a sample of valid input."""

import re

from hypothesis import strategies as st

AWKWARD = [
    *(b"", b" ", b"\n", b'"', b"\\", b"\0", b"\xff", b"[", b"]", b"{", b"}", b"<", b",", b"-1"),
    *(b"null", b"true", b"[]", b"{}", b"1e999", b"NaN", b"9" * 30, b"0x" + b"f" * 5000),
    *(rb"\ud800", rb"\u0000", "²".encode(), b"[" * 2000 + b"]" * 2000),
]
# These are lengths and counts at their extremes, in fixed widths and as protobuf writes them.
NUMBERS = [
    b"\xff" * 4,
    b"\xff\xff\xff\x7f",
    b"\xff" * 8,
    b"\xff" * 9 + b"\1",
    bytes(4),
    b"\0\0\0\1",
]


@st.composite
def with_awkward_tokens(draw, sample):
    tokens = re.findall(rb"\w+|.", sample, re.DOTALL)
    changes = st.tuples(st.integers(0, len(tokens) - 1), st.sampled_from(AWKWARD + tokens))
    for place, replacement in draw(st.lists(changes, min_size=1, max_size=3)):
        tokens[place] = replacement
    return b"".join(tokens)


@st.composite
def with_other_bytes(draw, sample):
    # Hypothesis prefers small integers, which would leave the end of a file alone.
    random, data = draw(st.randoms(use_true_random=True)), bytearray(sample)
    for _ in range(random.choice([1, 1, 2, 3])):
        place = random.randrange(len(data))
        flipped = bytes([data[place] ^ 1 << random.randrange(8)])
        new = random.choice([flipped, flipped, random.randbytes(1), random.choice(NUMBERS)])
        data[place : place + len(new)] = new
    return bytes(data[: random.randrange(len(data))] if random.random() < 0.1 else data)
