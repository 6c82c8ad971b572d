"""Compares each parser's result with an independent reference for the same input."""

import io
import itertools
import json
import os
import struct
from fractions import Fraction
from unittest import mock

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from jax.interpreters import mlir

import xlaplug
from support import readers
from support.readers import READERS
from xlaplug import errors
from xlaplug._base import text
from xlaplug._distributed.coordinator import wire
from xlaplug._distributed.coordinator.config import seconds
from xlaplug._distributed.node_list import parse_nodes
from xlaplug._programs import hlo, signature
from xlaplug._programs.array_type import BY_MLIR_NAME, ArrayType, mlir_type
from xlaplug._programs.compile_options import Spread
from xlaplug._programs.protobuf import field
from xlaplug._programs.storage.manifest import Manifest
from xlaplug.spmd import _annotations

quick = settings(max_examples=30)
INT64 = st.integers(-(2**63), 2**63 - 1)
SHAPES = st.lists(st.integers(0, 2**20), max_size=3).map(tuple)
TYPES = st.builds(ArrayType, st.sampled_from(sorted(BY_MLIR_NAME.values())), SHAPES)
VALUES = st.booleans() | INT64 | st.floats(-1e38, 1e38) | st.lists(INT64, max_size=4)
QUOTES = st.sampled_from(["", "'", '"'])
JSON = st.recursive(
    st.none() | INT64 | st.text('[]{}"\\é\n'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("[\\"), inner, max_size=3),
    max_leaves=5,
)


@quick
@given(VALUES, QUOTES, st.sampled_from(["{0}={1}", " {0} = {1} ", "{0}:{0}={1}"]))
def test_assignments(value, quote, form):
    name = type(value).__name__
    found = readers.options(form.format(name, f"{quote}{value}{quote}").encode())
    assert (found, type(found[name])) == ({name: value}, type(value))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (2**20000, "an integer of 20001 bits"),
        (range(2**70), "at most 1,048,576"),
        (Fraction(10**400), "32-bit float"),
        ("\ud800", "not valid Unicode"),
    ],
    ids=["int", "range", "fraction", "str"],
)
def test_python_values_beyond_any_type(value, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        xlaplug.create_client("cpu", {"cpu_device_count": value})


@quick
@given(st.integers(1, 2**20), st.integers(0, 2**20), QUOTES)
def test_ranks_as_an_env_file_gives_them(size, rank, quote):
    stated = {"RANK": rank % size, "WORLD_SIZE": size, "MASTER_ADDR": "head"}
    with mock.patch.dict(os.environ, {k: f"{quote}{v}{quote}\r" for k, v in stated.items()}):
        world = xlaplug.World.from_env()
    assert (world.rank, world.size, world.address) == (rank % size, size, "head")


def test_huge_job_sizes_and_timeouts(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", str(2**20 + 1))
    with pytest.raises(errors.InvalidArgumentError, match=r"WORLD_SIZE.*at most 1,048,576"):
        xlaplug.World.from_env()
    assert seconds(10**400, 0) == 10**9


RANGES = st.lists(st.tuples(st.integers(0, 99), st.integers(0, 2)), min_size=1, max_size=2)


@quick
@given(st.lists(st.lists(RANGES, max_size=2), min_size=1, max_size=3))
def test_node_lists_against_their_expansion(names):
    def written(ranges):
        return ",".join(f"{a:03}-{a + n:03}" if n else f"{a:03}" for a, n in ranges)

    def spelled_out(ranges):
        return [f"-r{number:03}" for a, n in ranges for number in range(a, a + n + 1)]

    listed = ",".join("n" + "".join(f"-r[{written(x)}]" for x in name) for name in names)
    hosts = ["n" + "".join(x) for name in names for x in itertools.product(*map(spelled_out, name))]
    assert parse_nodes(listed) == (hosts[0], len(hosts))


@quick
@given(st.lists(st.tuples(TYPES, st.text('a,()<>{}"\\/\né')), min_size=1, max_size=4), st.data())
def test_signatures_and_donors_against_mlir(parameters, data):
    donors = data.draw(st.sets(st.integers(0, len(parameters) - 1), min_size=1))
    with mlir.make_ir_context():
        declared = ", ".join(
            f"%x{i}: {mlir_type(*array)} {{a.b = {mlir.ir.StringAttr.get(note)}}}"
            for i, (array, note) in enumerate(parameters)
        )
        edited = readers.donating(f"func.func @main({declared}) {{ return }}", donors)
        module = mlir.ir.Module.parse(edited.decode())
        attributes = module.body.operations[0].arg_attrs
        assert {i for i, x in enumerate(attributes) if "jax.buffer_donor" in x} == donors
        found = signature.from_stablehlo(edited)
    assert found.parameters == tuple(array for array, _ in parameters)
    assert found.donated == tuple(sorted(donors))


HLO_NAMES = {"float32": "f32", "bfloat16": "bf16", "bool": "pred", "uint8": "u8", "int64": "s64"}


@quick
@given(st.lists(st.builds(ArrayType, st.sampled_from(sorted(HLO_NAMES)), SHAPES), min_size=1))
def test_protos_against_xlas_parser(types):
    shapes = [str(array).replace(array.dtype_name, HLO_NAMES[array.dtype_name]) for array in types]
    body = "\n".join(f"p{i} = {shape} parameter({i})" for i, shape in enumerate(shapes))
    module = hlo.from_own_text(f"HloModule m\nENTRY e {{ {body} }}".encode())
    found = signature.from_hlo("hlo", readers.donating(module, [len(types) - 1]))
    assert found == (tuple(types), (types[-1],), (len(types) - 1,))


def test_a_proto_with_a_damaged_inner_field():
    module = readers.hlo_module([field(2, 11) + field(5, b"\x0a\x7f")])
    assert hlo.is_proto(module)
    with pytest.raises(errors.InvalidArgumentError, match="HLO proto is damaged"):
        readers.donating(module, [])


@quick
@given(st.permutations("abc"), st.lists(st.integers(0, 2), min_size=3, max_size=3))
def test_shardings_against_jax(order, dimensions):
    axes, shape = {"a": 2, "b": 3, "c": 2}, (12, 12)
    spec = [
        tuple(x for x, d in zip(order, dimensions, strict=True) if d == n) or None for n in (0, 1)
    ]
    named = jax.NamedSharding(jax.sharding.AbstractMesh((2, 3, 2), tuple(axes)), jax.P(*spec))
    tiling = named._to_xla_hlo_sharding(2)
    expected = dict.fromkeys(range(12), (0, 0))
    if not tiling.is_replicated():
        places = np.ndindex(*tiling.tile_assignment_dimensions())
        expected = {d: x[:2] for d, x in zip(tiling.tile_assignment_devices(), places, strict=True)}
    listed = ", ".join("{" + ", ".join(map(json.dumps, group or ())) + "}" for group in spec)
    for mesh, attribute in (
        ("", f'mhlo.sharding = "{tiling}"'),
        ('sdy.mesh @m = <["a"=2, "b"=3, "c"=2]>', f"sdy.sharding = #sdy.sharding<@m, [{listed}]>"),
    ):
        program = f"{mesh} func.func @main(%x: {mlir_type('int8', shape)} {{{attribute}}})"
        (parameter,) = _annotations.read(f"{program} {{ return }}".encode(), axes).parameters
        assert dict(enumerate(parameter.split.tiles)) == expected


@pytest.mark.parametrize(
    ("mesh", "tensor", "message"),
    [
        (", ".join(f'"x{n}"=1' for n in range(65)), "f32", "mesh of 65 axes"),
        ('"a"=2', "1x" * 65 + "f32", "65 dimensions"),
    ],
    ids=["mesh", "array"],
)
def test_more_dimensions_than_numpy_has(mesh, tensor, message):
    program = f"sdy.mesh @m = <[{mesh}]> func.func @main(%x: tensor<{tensor}>) {{ return }}"
    with pytest.raises(xlaplug.Error, match=message):
        _annotations.read(program.encode(), {"a": 2})


@quick
@given(st.lists(JSON, max_size=3), st.integers(1, 40))
def test_messages_split_at_any_byte(values, step):
    stream, lines, found = b"".join(wire.encode("a", x=x) for x in values), wire.Lines(9999), []
    for start in range(0, len(stream), step):
        lines.feed(stream[start : start + step])
        found += [message["x"] for message in iter(lines.take, None)]
    assert found == values


@pytest.mark.parametrize("stated", [10**400, float("nan"), -1, "3", None], ids=type)
def test_an_invalid_timeout_message(stated):
    with pytest.raises(wire.GarbledError):
        wire.seconds_in({"seconds": stated})


@quick
@given(JSON)
def test_brackets_in_strings_are_not_nesting(value):
    document = [value, "[" * 200, [[]] * 200]
    assert text.parse_json(json.dumps(document)) == document


@quick
@given(st.lists(st.none() | TYPES, max_size=3), st.integers(1, 2**31 - 1), st.booleans())
def test_manifests(types, replicas, shardy):
    declared = signature.Signature(tuple(types), tuple(types[1:]), tuple(range(len(types))))
    manifest = Manifest(Spread(replicas, 2, shardy), {"a": 1, "b": "c"}, declared)
    header = manifest.as_header() | {"library_stamp": "stamp"}
    assert readers.saved_header(json.dumps(header).encode()) == manifest


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b'"replicas": 1', b'"replicas": 1e999'),
        (b'"replicas": 1', b'"replicas": 0'),
        (b"float32", b"load"),
        (b"[2]", b"[-2]"),
        (b'["avx"]', b"7"),
        (b"[0]", b"[2]"),
    ],
)
def test_an_invalid_header_with_a_correct_checksum(before, after):
    with pytest.raises(errors.DataLossError):
        readers.saved_header(READERS["saved_header"].samples[0].replace(before, after))


@quick
@given(
    arrays.arrays(arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes()),
    st.sampled_from([(1, 0), (2, 0), (3, 0)]),
)
def test_npy_files(array, version):
    np.lib.format.write_array(file := io.BytesIO(), array.T, version)
    np.testing.assert_array_equal(READERS["npy"].read(file.getvalue()), array.T, strict=True)


def test_an_npy_file_that_holds_more_or_less_than_it_says():
    (sample,) = READERS["npy"].samples
    with pytest.raises(errors.InvalidArgumentError, match="Save an array"):
        READERS["npy"].read(sample.replace(b"(2, 2), }" + b" " * 13, b"(9999999, 99999999), }"))
    with pytest.warns(UserWarning, match=f"{len(sample)} more bytes"):
        readers.with_file(readers.read_array_file, "a.npy")(sample * 2)


@quick
@given(st.lists(st.tuples(st.integers(1, 10**6), st.integers(0, 10**6), st.integers(0, 3))))
def test_trace_records_are_read_and_overwritten_ones_skipped(calls):
    head = b'{"pid": 1, "command": "", "functions": ["F", "G"], "threads": 0}\n{"rule": \n\n'
    records = b"".join(struct.pack("=3QIH2B", *call[:2], 0, 1, call[2], 0, 0) for call in calls)
    events, _ = readers.trace(head + struct.pack("=14Q", len(calls), *[0] * 13) + records)
    expected = [(start / 1e3, length / 1e3, "FG"[n]) for start, length, n in calls if n < 2]
    assert [(x["ts"], x["dur"], x["name"]) for x in events[1:]] == expected


@quick
@given(st.dictionaries(st.text("abc", min_size=1), st.text("a é:", min_size=1)), QUOTES)
def test_named_libraries(names, quote):
    paths = {name: f"/{stem}.so" for name, stem in names.items()}
    listed = ", ".join(f"{name.upper()}:{path}" for name, path in paths.items())
    found = readers.named_libraries(f"{quote}{listed}{quote}".encode())
    assert {name: plugin.library_path() for name, plugin in found.items()} == paths
