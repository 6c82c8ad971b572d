"""A damaged file gives an xlaplug.Error or a value, and the right value if it has checksums."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xlaplug
from support.damage import with_awkward_tokens, with_other_bytes
from support.file_readers import FILE_READERS

# Each example starts a process.
SLOW = {"jax_export": 8}


@cache
def samples_of(name):
    return [(x, FILE_READERS[name].read(x)) for x in FILE_READERS[name].samples()]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILE_READERS)
def test_damage_gives_an_error_or_a_value(request, name):
    reader, samples = FILE_READERS[name], samples_of(name)
    examples = SLOW.get(name, 60) * (50 if request.config.getoption("--exhaustive") else 1)

    @settings(max_examples=examples)
    @given(st.data())
    def check(data):
        sample, value = samples[data.draw(st.integers(0, len(samples) - 1))]
        damaged = data.draw(with_other_bytes(sample) | with_awkward_tokens(sample))
        try:
            found = reader.read(damaged)
        except xlaplug.Error as error:
            assert len(str(error)) < 10_000
        else:
            assert not reader.has_checksums or found == value

    check()
