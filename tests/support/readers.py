"""One interface for every parser: it takes bytes, and returns a value or raises xlaplug.Error."""

import hashlib
import io
import json
import os
import shutil
import struct
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import xlaplug
from support.programs import DOUBLE
from support.recordings import FORMAT_1, lines_of, sealed_log
from xlaplug._commands.trace import chrome, records, summary
from xlaplug._commands.trace.recording import parse_calls
from xlaplug._compare import placing, reproducers
from xlaplug._discovery import bare, environment
from xlaplug._discovery.request import command_line_layer
from xlaplug._distributed.coordinator import wire
from xlaplug._distributed.coordinator.endpoint import endpoint_of
from xlaplug._options.resolution import Resolver, layer_of, values_of
from xlaplug._options.source import Source, SourceKind
from xlaplug._programs import diagnostics, hlo, request, signature
from xlaplug._programs.calls import array_files, names, saved
from xlaplug._programs.compile_options import Spread
from xlaplug._programs.dumps import snapshots
from xlaplug._programs.dynamic_sizes import with_size_checks
from xlaplug._programs.protobuf import field
from xlaplug._programs.source import read_program
from xlaplug._programs.storage import container
from xlaplug._programs.storage.manifest import CompilerIdentity, read_manifest
from xlaplug._recording import read_recording
from xlaplug.conformance._reports import read_known
from xlaplug.spmd import _annotations

SCHEMA = {
    kind.__name__: xlaplug.Option(kind.__name__, kind) for kind in (str, int, float, bool, list)
}
RANK_VARIABLES = [
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR"),
    *("XLA_COORDINATOR_PORT", "SLURM_PROCID", "SLURM_STEP_ID", "SLURM_NTASKS", "SLURM_NODEID"),
    *("SLURM_STEP_NODELIST", "SLURM_TASKS_PER_NODE", "OMPI_COMM_WORLD_RANK"),
    *("OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri", "SLURM_LOCALID"),
]


class Reader(NamedTuple):
    read: Callable[[bytes], object]
    samples: list[bytes]


def with_file(read, name):
    def read_bytes(data):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, name).write_bytes(data)
            return read(Path(folder, name))

    return read_bytes


def as_variable(data):
    return os.fsdecode(data.replace(b"\0", b""))


def resolved(layer):
    return values_of(Resolver("acme", SCHEMA, closed=False).resolve(layer, {}, dict))


def options(data):
    return resolved(command_line_layer([as_variable(data)]))


def world(data):
    variables = dict(zip(RANK_VARIABLES, as_variable(data).split("|"), strict=False))
    with mock.patch.dict(os.environ, variables):
        return endpoint_of(xlaplug.World.from_env())


def named_libraries(data):
    with mock.patch.dict(os.environ, {environment.NAMES_AND_PATHS: as_variable(data)}):
        return {each.name: each.outcome for each in environment.named_libraries()}


def plugin_file(path):
    plugin = bare.plugin_at(path)
    source = Source(SourceKind.FILE, str(path))
    return plugin.library_path(), resolved(layer_of(plugin.client_create_options(), source))


def stablehlo(data):
    asked = request.read_request(data)
    if hlo.is_text(asked.code):
        return hlo.counts(asked.code)
    if asked.code.startswith(b"ML"):
        return None
    request.prepare(asked)
    with suppress(xlaplug.errors.FailedPreconditionError):
        signature.from_stablehlo(asked.code)
    return request.prepare(asked._replace(donate=(0,)))


def donating(code, donate):
    return request.prepare(request.read_request(code, donate=donate)).code


def hlo_proto(data):
    return signature.from_hlo("hlo", donating(data, [0]))


def dynamic_hlo(data):
    return with_size_checks(request.Prepared("hlo", data, Spread()))


def shardings(data):
    return _annotations.read(data, {"a": 2, "b": 2})


def plugin_error(message):
    return xlaplug.Error(message)._quoting(message)


def coordinator_messages(data):
    lines, messages = wire.Lines(16 << 20), []
    with suppress(wire.GarbledError):
        for start in range(0, len(data), 64):
            lines.feed(data[start : start + 64])
            while message := lines.take():
                messages.append(message)
                if message["type"] == "error":
                    str(wire.error_in(message))
                elif message["type"] == "timeout":
                    f"{wire.seconds_in(message):g}"
                else:
                    wire.is_proven(message, "key", "rank", wire.field(message, "nonce", str))
    return messages


def sealed(header):
    """Build format 1 as the manual describes it, with a correct checksum so the header is read."""
    digest = hashlib.sha256(header + b"code").digest()
    return struct.pack("<8sIIQ32s", b"\x89xlaplug", 1, len(header), 4, digest) + header + b"code"


def saved_header(data):
    header, _ = container.unpack(sealed(data))
    manifest = read_manifest(header)
    build = mock.Mock(stamp="stamp", digest=lambda: "digest")
    CompilerIdentity("cpu", "0.81", build, frozenset({"avx"})).check_can_load(header)
    for array in filter(None, manifest.signature.parameters if manifest.signature else ()):
        assert array.dtype.name == array.dtype_name
    return manifest


def trace(data):
    notes, _, counts = data.partition(b"\n\n")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "abcdef.notes").write_bytes(notes)
        Path(folder, "abcdef").write_bytes(counts)
        processes, _ = records.read_processes(Path(folder))
        events = json.loads("".join(chrome.trace_text(processes, 0, 10**6)))["traceEvents"]
        return events, summary.summarize(processes, was_killed=False)


def recording(data):
    """The first line is the manifest. The log gets correct checksums, so its fields are read."""
    manifest, *lines = data.split(b"\n")
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(FORMAT_1, Path(scratch, "rec"))
        (folder / "recording.json").write_bytes(manifest)
        (folder / "process-0.log").write_bytes(sealed_log(lines))
        return [call.arguments() for call in read_recording(folder).calls]


def quietly(read):
    def read_quietly(path):
        with warnings.catch_warnings(action="ignore"):
            return read(path)

    return read_quietly


def read_array_file(path):
    return array_files.parse(path.read_bytes(), str(path))


def archive_bytes(suffix):
    with tempfile.TemporaryDirectory() as folder:
        arrays = {"a.b": np.eye(2, dtype=np.float16), "c": np.array(3)}
        array_files.write_archive(path := Path(folder, f"a.{suffix}"), arrays)
        return path.read_bytes()


def saved_call(data):
    """Read the header's `call`, and use it as `run` does."""
    _, interface = saved.unpack(sealed(b'{"call": ' + data + b"}"), "a")
    for check in interface.checks:
        str(xlaplug.Error._from_data(check))
    runnable, types = placing.of_saved(read_manifest(HEADER), interface)
    # A plausible shape only, because the user's array must have it before it is split.
    if all(max(x.shape, default=0) < 100 and len(x.shape) < 4 for x in types if x):
        runnable.to_devices([(np.zeros(x.shape if x else ()),) for x in types])
    return interface


def snapshot(data):
    module = read_program(data)
    if hlo.is_proto(module):
        request.prepare(request.read_request(module))
        names.parameter_names(module)
    return snapshots.is_snapshot(data) and snapshots.read_snapshot(data)


def npy_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def hlo_shape(element, dimensions):
    layout = b"".join(field(1, axis) for axis in reversed(range(len(dimensions))))
    return field(2, element) + b"".join(field(3, size) for size in dimensions) + field(5, layout)


def hlo_module(shapes, *instructions):
    boundary = b"".join(field(1, shape) for shape in shapes) + field(2, hlo_shape(11, [2]))
    main = field(1, "main") + b"".join(field(2, x) for x in instructions)
    return field(1, "m") + field(3, main) + field(4, boundary)


def hlo_instruction(opcode, *fields):
    """It is its own operand, since the ids of both are 0."""
    return field(2, opcode) + field(3, hlo_shape(11, [2])) + field(36, 0) + b"".join(fields)


HLO_INSTRUCTIONS = [
    hlo_instruction("all-gather", field(92, field(2, 1) + field(3, 1) + field(4, 0))),
    hlo_instruction("all-reduce", field(93, field(1, field(1, field(2, 1))) + field(2, b""))),
    hlo_instruction("collective-permute", field(52, field(1, 0))),
    hlo_instruction("custom-call", field(28, "Sharding")),
    hlo_instruction("set-dimension-size", field(14, 0)),
    hlo_instruction("bitcast"),
]


def snapshot_samples():
    """The two kinds of snapshot, and a bare module with what is rewritten for older plugins."""
    shape = hlo_shape(4, [2])
    module = hlo_module([shape], hlo_instruction("parameter"))
    literal, stream = field(1, shape) + field(4, b"\1\2"), struct.pack("<Q", len(shape)) + shape
    message = field(1, module) + field(2, field(2, field(2, len(stream) + 8)))
    named = field(2, field(1, field(2, 2))) + field(3, field(1, b""))
    newer = hlo_instruction("compare", field(102, "TOTAL"), field(40, field(14, named)))
    return [
        field(1, field(1, module)) + field(2, literal),
        field(1, message)[1:] + stream + bytes(8),
        hlo_module([field(2, hlo.TUPLE) + field(4, shape)], newer),
    ]


CALL = {
    **{"format": 1, "inputs": ["x"], "results": ["y"], "weights": ["w"], "sha256": ""},
    **{"order": [1, 0], "checks": [{"type": "OutOfRangeError", "summary": "No."}]},
    "aliases": {"v": "w"},
    "splits": [[[[4], [2], [[0], [1]]], [[], [], [[], []]]], []],
}
DYNAMIC = b"""HloModule m
f { n = s32[] parameter(0) x = f32[4] iota(), iota_dimension=0
  d = f32[<=4] set-dimension-size(x, n), dimensions={0} ROOT s = f32[<=2] slice(d), slice={[0:2]} }
ENTRY main { n = s32[] parameter(0) ROOT y = f32[<=2] call(n), to_apply=f }"""
SHARDY = b"""sdy.mesh @m = <["a"=2, "b"=2], device_ids=[3, 2, 1, 0]>
func.func @main(%x: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@m, [{"a", ?}p0, {}]>},
  %y: tensor<4xf32> {sdy.sharding = #sdy.sharding<mesh<["c"=4]>, [{"c"}]>})
  -> tensor<4xf32> { return %y : tensor<4xf32> }"""
GSPMD = b"""module attributes {mhlo.num_partitions = 4 : i32} { func.func @main(%x: tensor<4xf32>
  {mhlo.sharding = "{devices=[2,2]<=[2,2]T(1,0) last_tile_dim_replicate}"}) -> (tensor<4xf32>)
  { return %x : tensor<4xf32> }}"""
CALLS = b"""#a = [1] #b = affine_map<(d) -> (d)> // comment
func.func private @main(%x: tensor<2xf32> {mhlo.layout_mode = "{0}", jax.buffer_donor = true}) {
  call @"<f>"() : () -> () return }
"func.func"() <{function_type = () -> (), sym_name = "<f>"}> ({
  "my.x"() {a.a = #a, called_computations = [@g]} : () -> () }) : () -> ()"""
GROUPS = b"""sdy.mesh @m = <["a"=1]> func.func @main(%x: tensor<2xf32>) {
  %0 = "stablehlo.all_gather"(%x) {all_gather_dim = 0 : i64, replica_groups =
    #stablehlo.replica_group_mesh_axes<mesh = @m, axes = [#stablehlo.axis_ref<name = "a">]>}
    : (tensor<2xf32>) -> tensor<2xf32>
  %1 = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<0> : tensor<1x2xi64>}
    : (tensor<2xf32>) -> tensor<2xf32>
  %2 = stablehlo.custom_call @Sharding(%x) : (tensor<2xf32>) -> tensor<2xf32> return }"""
HEADER = {
    **{"library_stamp": "stamp", "features": ["avx"], "flags": {"a": 1.5}},
    **{"replicas": 1, "partitions": 2, "shardy": False},
    "signature": {"parameters": [["float32", [2]], None], "results": [], "donated": [0]},
}
TRACE = b"\n".join(
    [
        b'{"pid": 7, "command": "a", "functions": ["F", "G"], "threads": 1, "rank": "0"}',
        b'{"plugin": 0, "library": "/a.so", "api_version": "0.81"}',
        b'{"function": "F", "thread": 1, "start": 1000, "error": "no"}',
        b'{"function": "F", "thread": 1, "start": 1000, "options": {"a": 1}}',
        b'{"rule": "V1", "function": "F", "message": "m", "count": 1, "thread": 1, "time": 9}',
        b"",
        struct.pack("=17Q", 1, 1, 1, 2000, 0, 1, 0, 0, *[0] * 6, 1, 5000, 1)
        + struct.pack("=3QIH2B", 1000, 2000, 0, 1, 0, 0, 3),
    ]
)
RECORDING = (FORMAT_1 / "recording.json").read_bytes() + b"\n".join(
    lines_of(FORMAT_1 / "process-0.log")
)

READERS = {
    "options": Reader(
        options, [b"list=[1, 0x2]", b"float=5%", b"x:int=-3", b"bool='on'", b"y=1.5", b"int=0x1"]
    ),
    "world": Reader(
        world,
        [
            b"1|4|1|2|head.example|0x900",
            b"||||||3|0|4|1|gpu[01-02,7]-n[1],b|2(x2),1|||||1",
            b"||||||||||||1|2|prterun-head-12@1|1.0;tcp://10.0.0.1,10.0.0.2:5;tcp6://[::1]",
        ],
    ),
    "named_libraries": Reader(named_libraries, [b"a:/liba.so, B : ~/b.so"]),
    "plugin_file": Reader(
        with_file(plugin_file, "a.json"),
        [b'{"library_path": "~/a.so", "create_options": {"int": 1, "list": [2], "str": "s"}}'],
    ),
    "stablehlo": Reader(
        stablehlo, [DOUBLE.encode(), CALLS, GSPMD, GROUPS, b"/* a */ HloModule m, replica_count=2"]
    ),
    "dynamic_hlo": Reader(dynamic_hlo, [hlo.from_own_text(DYNAMIC)]),
    "hlo_proto": Reader(
        hlo_proto,
        [
            hlo_module([hlo_shape(11, [2, 3]), hlo_shape(1, [])]),
            hlo_module([hlo_shape(11, [2])], *HLO_INSTRUCTIONS),
        ],
    ),
    "shardings": Reader(shardings, [SHARDY, GSPMD]),
    "refusals": Reader(
        lambda data: diagnostics.explain(plugin_error(data.decode(errors="replace"))),
        [b"error: 'dynamic_pad' op x\na: note: see current operation: b\n %0 = c\n"],
    ),
    "coordinator_messages": Reader(
        coordinator_messages,
        [
            wire.encode("join", proof="ab", nonce="cd") + wire.encode("timeout", seconds=3),
            wire.encode("error", error={"type": "RankFailedError", "summary": "no", "rank": 1}),
        ],
    ),
    "saved_header": Reader(saved_header, [json.dumps(HEADER).encode()]),
    "saved_call": Reader(saved_call, [json.dumps(CALL).encode()]),
    "snapshot": Reader(snapshot, snapshot_samples()),
    "cache_size": Reader(lambda data: xlaplug.CompileCache("a", as_variable(data)), [b"1.5 GiB"]),
    "npy": Reader(
        with_file(quietly(read_array_file), "a.npy"), [npy_bytes(np.eye(2, dtype=">f2"))]
    ),
    "archive": Reader(
        with_file(quietly(read_array_file), "a"), list(map(archive_bytes, ["npz", "safetensors"]))
    ),
    "reproducer": Reader(
        with_file(lambda path: reproducers.read(path.parent), "reproducer.json"),
        [b'{"format": 1, "inputs": ["input_0.npy"], "flags": {"a": true}, "plugin_flags": {}}'],
    ),
    "known_failures": Reader(
        with_file(lambda path: read_known(str(path)), "known.txt"),
        [b"# a\nbuffers: b\nstablehlo.sine/bfloat16 # c\nstablehlo.add float32: d"],
    ),
    "trace": Reader(trace, [TRACE]),
    "recording": Reader(recording, [RECORDING]),
    "call_range": Reader(lambda data: parse_calls(as_variable(data)), [b"10 - 2_000"]),
}
