"""The readers of binary files and of folders, each with files that it accepts.

A sample is made only when a test asks for it, because some need JAX or PyTorch.
"""

import gzip
import io
import json
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support import readers
from support.programs import DOUBLE
from support.recordings import FORMAT_1, lines_of, sealed_log
from xlaplug._commands.trace import chrome, executions, profiles, records, summary
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.calls import saved
from xlaplug._programs.models.reading import read_model
from xlaplug._programs.protobuf import field
from xlaplug._programs.source import read_program
from xlaplug._programs.storage import container
from xlaplug._recording import read_recording
from xlaplug._recording.data import digest_of
from xlaplug.conformance._reports import read_verdicts

WEIGHT = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


class FileReader(NamedTuple):
    """A format that `has_checksums` must give the sample's own value, or an error."""

    read: Callable[[bytes], object]
    samples: Callable[[], list[bytes]]
    has_checksums: bool = False


def contents(arrays):
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in arrays.items()}


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def unzipped(data):
    archive = zipfile.ZipFile(io.BytesIO(data))
    return {name: archive.read(name) for name in archive.namelist()}


def npz_samples():
    members = {"a.npy": readers.npy_bytes(WEIGHT), "b.npy": readers.npy_bytes(WEIGHT.T)}
    return [zipped(members), zipped(members, zipfile.ZIP_STORED)]


def saved_model(data):
    """The program's signature, which is not read here, refuses a weight of another type."""
    executable, interface = saved.unpack(data, "a")
    weights = {name: x.tobytes() for name, x in interface.weights.items()}
    return executable, interface._replace(weights=weights)


def saved_model_samples():
    interface = saved.Interface(["x"], ["y"], {"v": WEIGHT, "w": -WEIGHT}, [1, 2, 0])
    executable = container.pack(readers.HEADER, b"code")
    return [saved.pack(executable, interface), saved.pack(executable, saved.Interface(["x"]))]


def dumped_file(data):
    """An error about the file makes xlaplug read the other files of its dump."""
    with tempfile.TemporaryDirectory() as folder:
        for stage in ("before", "cpu_after"):
            (path := Path(folder, f"module_0001.f.{stage}_optimizations.txt")).write_bytes(data)
        return read_program(path)


def dump_samples():
    return [readers.DYNAMIC, b"// a\n// -----\n" + DOUBLE.encode(), *readers.snapshot_samples()]


def in_recording(name):
    """A recording may leave out what is damaged, but only if it says so."""

    def read(data):
        with tempfile.TemporaryDirectory() as scratch:
            folder = shutil.copytree(FORMAT_1, Path(scratch, "rec"))
            (folder / name).write_bytes(data)
            recording = read_recording(folder)
            found, whole = calls_in(recording), recorded_calls()
            assert found.items() <= whole.items()
            assert found == whole or recording.gaps

    return FileReader(read, lambda: [(FORMAT_1 / name).read_bytes()])


def calls_in(recording):
    return {
        call.number: (call.program.code, [contents(dict(enumerate(x))) for x in call.arguments()])
        for call in recording.calls
    }


@cache
def recorded_calls():
    return calls_in(read_recording(FORMAT_1))


def logged(event, name):
    lines = map(json.loads, lines_of(FORMAT_1 / "process-0.log"))
    return next(x[name] for x in lines if x.get("event") == event)


def resealed(name):
    """The file gets the name that suits its content, and the log follows, so it is parsed."""
    old = logged("program", name)

    def read(data):
        with tempfile.TemporaryDirectory() as scratch:
            folder = shutil.copytree(FORMAT_1, Path(scratch, "rec"))
            (folder / "data" / digest_of(data)).write_bytes(data)
            lines = lines_of(log := folder / "process-0.log")
            changed = [x.replace(old.encode(), digest_of(data).encode()) for x in lines]
            log.write_bytes(sealed_log(changed))
            return read_recording(folder)

    return FileReader(read, lambda: [(FORMAT_1 / "data" / old).read_bytes()])


def traced(runs=b"", profile=b""):
    notes, _, counts = readers.TRACE.partition(b"\n\n")
    notes += b'\n{"owner": 0, "xspace": 0, "time": 5000, "unix_time": 5000}'
    notes += b'\n{"program": 0, "owner": 0, "name": "f", "variant": 1}'
    with tempfile.TemporaryDirectory() as folder:
        for suffix, data in {".notes": notes, "": counts, ".profile-0-0": profile}.items():
            Path(folder, f"abcdef{suffix}").write_bytes(data)
        with open(Path(folder, "abcdef.runs"), "wb") as file:
            # Most rows of the two tables are unused, so the data has only the first of each.
            pieces = runs[:104], runs[104:136], runs[136:]
            starts = 0, executions._DEVICES_START, executions._EXECUTIONS_START
            for start, piece in zip(starts, pieces, strict=True):
                file.seek(start)
                file.write(piece)
        processes, _ = records.read_processes(Path(folder))
        events = json.loads("".join(chrome.trace_text(processes, 0, 10**6)))["traceEvents"]
        report = summary.summarize(processes, was_killed=False)
        json.dumps([events, report, profiles.summarize_profiles(processes, 0)], allow_nan=False)
        return events


def runs_samples():
    tables = struct.pack("=17Q", 2, 1, 9, 0, 2, 1, 0, 0, 9, 9, 9, 0, 0, 2, 9, 3000, 0)
    return [tables + struct.pack("=3Q2HI3Q2HI", 10, 20, 30, 0, 0, 0, 40, 3000, 0, 0, 0, 0)]


def profile_samples():
    values = field(2, 1.5), field(3, 7), field(4, -7), field(5, "a"), field(7, 1)
    statistics = b"".join(field(4, field(1, 1) + x) for x in values)
    event = field(1, 1) + field(2, 1000) + field(3, 2000) + statistics
    line = field(1, 1) + field(2, "stream") + field(3, 1000) + field(4, event)
    names = field(1, 1) + field(2, field(1, 1) + field(2, "add"))
    plane = field(2, "/device:GPU:0") + field(3, line) + field(4, names) + field(5, names)
    return [field(1, plane) + field(3, "A warning.")]


def jax_model(data):
    model = read_model(data)
    shapes = [tuple(2 if isinstance(n, str) else n for n in x.shape) for x in model.inputs]
    types = [ArrayType(x.dtype_name, shape) for x, shape in zip(model.inputs, shapes, strict=True)]
    return model._lower(types, "cpu")


def jax_samples():
    import jax

    from support.exports import PARAMS, affine, exported, floats, symbolic

    # The paths of this checkout would be in the program, and would move the seeded damage.
    with jax._src.config.traceback_in_locations_limit(0):
        models = [exported(affine, PARAMS, x, scale=2.0) for x in (floats(2, 3), symbolic("b, 3"))]
    return [bytes(model.serialize()) for model in models]


def torch_model(data):
    model = read_model(data)
    return model.inputs, contents(model.weights)


def torch_samples():
    from support.torch_exports import export, module_of, saved, torch

    module = module_of(lambda self, x: x * self.w, w=torch.tensor(WEIGHT))
    return [saved(export(module, torch.ones(2, 3)))]


def torch_member(suffix):
    """The archive gets correct checksums, so the member is parsed."""
    members = cache(lambda: unzipped(torch_samples()[0]))
    name = cache(lambda: next(x for x in members() if x.endswith(suffix)))
    return FileReader(
        lambda data: torch_model(zipped(members() | {name(): data}, zipfile.ZIP_STORED)),
        lambda: [members()[name()]],
    )


def earlier_report(sample, **kind):
    read = readers.with_file(lambda path: read_verdicts(str(path), **kind), "a.json")
    return FileReader(read, lambda: [sample])


def of_reader(name):
    return FileReader(readers.READERS[name].read, lambda: readers.READERS[name].samples)


FILE_READERS = {
    **{name: of_reader(name) for name in ("npy", "archive", "snapshot", "hlo_proto", "trace")},
    "npz": FileReader(
        lambda data: contents(readers.READERS["archive"].read(data)), npz_samples, True
    ),
    "gzip": FileReader(read_program, lambda: [gzip.compress(DOUBLE.encode(), mtime=0)]),
    "dump": FileReader(dumped_file, dump_samples),
    "saved_model": FileReader(saved_model, saved_model_samples, True),
    "recording_log": in_recording("process-0.log"),
    "recording_usage": in_recording("usage"),
    "recording_array": in_recording(f"data/{logged('array', 'data')}"),
    "recording_code": in_recording(f"data/{logged('program', 'code')}"),
    "recorded_program": resealed("code"),
    "recorded_options": resealed("options"),
    "earlier_rules": earlier_report(b'{"results": [{"rule": "table-1", "verdict": "pass"}]}'),
    "earlier_operators": earlier_report(
        b'{"operators": [{"operation": "stablehlo.add", "dtype": "bool", "verdict": "fail"}]}',
        of_operators=True,
    ),
    "executions": FileReader(lambda data: traced(runs=data), runs_samples),
    "profile": FileReader(lambda data: traced(profile=data), profile_samples),
    "jax_export": FileReader(jax_model, jax_samples),
    "pt2": FileReader(torch_model, torch_samples, True),
    "pt2_graph": torch_member("models/model.json"),
    "pt2_weights": torch_member("model_weights_config.json"),
}
