"""For every parser, damaged or enormous input must give a value or an xlaplug.Error."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xlaplug
from support.damage import with_awkward_tokens
from support.readers import READERS

MEGABYTE = 1 << 20


@pytest.mark.parametrize("name", READERS)
@settings(max_examples=60)
@given(st.data())
def test_damage_gives_a_value_or_an_error(name, data):
    sample = data.draw(st.sampled_from(READERS[name].samples))
    damaged = data.draw(with_awkward_tokens(sample))
    READERS[name].read(sample)
    try:
        READERS[name].read(damaged)
    except xlaplug.Error as error:
        assert len(str(error)) < 10_000
        assert str(error).endswith(".")


@pytest.mark.parametrize(
    "text",
    [
        rb'module attributes {"\FF" = 1} {}',
        rb'func.func @main(%x: tensor<f32> {"a.\FF"}) { return }',
        b"func.func @main(%x: tensor<f32> {a.b = #c<\xff>}) { return }",
        rb'"a.\FF"() : () -> () func.func @main() { return }',
        b'sdy.mesh @m = <["\xe9"=4]> func.func @main() { return }',
    ],
    ids=["message", "attribute", "dialect", "operation", "axis"],
)
def test_names_that_are_not_utf8_do_not_abort_jaxlib(text):
    assert "donate was ignored" in READERS["stablehlo"].read(text).warning
    with pytest.raises(xlaplug.Error, match="jaxlib cannot read the program"):
        READERS["shardings"].read(text)


def test_values_and_symbols_may_hold_any_bytes():
    text = rb"""sdy.mesh @"\FF" = <["\C3\A9"=4]> func.func @main(%x: tensor<4xf32>
      {a.b = "\FF", sdy.sharding = #sdy.sharding<@"\FF", [{"\C3\A9"}]>},
      %y: tensor<f32>) { return }"""
    assert [x.split.counts for x in READERS["shardings"].read(text).parameters] == [(4,), ()]


# A search that started again at each repetition would take minutes or hours on these.
@pytest.mark.parametrize(
    ("name", "start", "repeated", "message"),
    [
        ("options", b"list=", b" \t", None),
        ("options", b"int=0x", b"f", "must be an integer"),
        ("options", b"float=", b"9", "must be a number"),
        ("world", b"0x", b"f", "RANK is '0xfff"),
        ("world", b"||||||1|0|4|1|n[", b"1,", "not a list of nodes"),
        ("named_libraries", b"", b"a", None),
        ("plugin_file", b"", b"[", "nested more than 100"),
        ("plugin_file", b"", b" " * (MEGABYTE + 1), "more than 1,048,576 bytes"),
        ("stablehlo", b"", b'\\"', None),
        ("stablehlo", b"", b"(", "nested more than 1000"),
        ("stablehlo", b"", b"func.func private @main return" + b" " * 70, None),
        ("shardings", b"func.func @main() {}", b"sdy.mesh @m = <[", "nested more than 1000"),
        ("shardings", b"func.func @main() {}", b"sdy.mesh @m = <[], device_ids=[", "nested more"),
        ("refusals", b"", b"dynamic_", None),
        ("saved_header", b"", b'{"a":', "damaged"),
        ("known_failures", b"", b"stablehlo.add ", None),
        ("known_failures", b"", b" :", None),
        ("reproducer", b"", b" " * (16 * MEGABYTE + 1), "more than 16,777,216 bytes"),
        ("recording", b"", b" " * (MEGABYTE + 1), "recording.json is damaged"),
        ("cache_size", b"1", b" x", "bytes above 0"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_megabyte_of_repeated_input(name, start, repeated, message):
    data = start + repeated * max(MEGABYTE // len(repeated) - len(start), 1)
    if message:
        with pytest.raises(xlaplug.Error, match=message) as refusal:
            READERS[name].read(data)
        assert len(str(refusal.value)) < 1000
    else:
        assert READERS[name].read(data) is not None
