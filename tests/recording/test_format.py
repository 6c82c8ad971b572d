"""The format stays readable, and damage never gives wrong data."""

import json
import shutil

import jaxlib
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.recordings import FORMAT_1, lines_of, origins_of, sealed_log, values_of
from support.xla_protos import compile_options_class
from xlaplug import errors
from xlaplug._programs.compile_options import Spread, read_options, serialize
from xlaplug._recording import is_recording, read_recording
from xlaplug._recording.flags import DEBUG_OPTIONS, flags_of

X = list(range(8))
VALUES = {1: [[X]], 2: [[[2 * x for x in X]]], 3: [[X, [1] * 8]]}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "rec")


def test_format_1(cpu):
    recording = read_recording(FORMAT_1)
    assert (is_recording(FORMAT_1), is_recording(FORMAT_1 / "data")) == (True, False)
    assert ({x.number: values_of(x) for x in recording.calls}, recording.gaps) == (VALUES, [])
    assert [origins_of(call) for call in recording.calls] == [[None], [(1, 0)], [None]]
    double, total = recording.programs
    assert (double.format, double.flags["xla_cpu_enable_fast_math"]) == ("mlir", True)
    assert (total.name, total.format, total.replicas, total.tupled) == ("sum", "hlo", 2, False)
    results = cpu.compile(total.code, replicas=2).run_per_device(*recording.calls[2].arguments())
    np.testing.assert_array_equal(results[0][0], np.add(X, 1))


def test_a_newer_format_is_refused(folder):
    (folder / "recording.json").write_text('{"format": "xlaplug recording", "version": 2}')
    with pytest.raises(errors.FailedPreconditionError, match=r"format 2, .* Upgrade xlaplug"):
        read_recording(folder)


def usable(folder):
    """Return the calls whose data loads. Whatever is lost must be told of."""
    recording, found, was_told = read_recording(folder), {}, False
    for call in recording.calls:
        try:
            found[call.number] = values_of(call)
        except errors.DataLossError:
            was_told = True
    assert found.items() == {number: VALUES[number] for number in found}.items()
    assert was_told or recording.gaps
    return list(found)


FILES = sorted(x.relative_to(FORMAT_1) for x in FORMAT_1.rglob("*") if x.is_file())
CHECKED = [x for x in FILES if x.name not in ("recording.json", "usage")]


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(CHECKED), st.floats(0, 1, exclude_max=True), st.integers(0, 8))
def test_damage_is_detected(folder, name, fraction, bit):
    data = bytearray(original := (folder / name).read_bytes())
    # The last byte of a log only ends its line.
    place = int(fraction * (len(data) - 1))
    data[place:] = b"" if bit == 8 else bytes([data[place] ^ 1 << bit]) + data[place + 1 :]
    (folder / name).write_bytes(data)
    try:
        assert len(usable(folder)) < 3
    finally:
        (folder / name).write_bytes(original)


@pytest.mark.parametrize("name", [*CHECKED, "usage"], ids=lambda name: str(name)[:13])
def test_a_missing_file_is_told_of(folder, name):
    (folder / name).unlink()
    assert (len(usable(folder)) < 3) == (name != "usage")


def test_a_log_that_is_cut_between_lines(folder):
    log = folder / "process-0.log"
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:-1]))
    assert usable(folder) == [1, 2]
    assert "lacks call 3 of process" in read_recording(folder).gaps[0]


def test_a_line_that_a_crash_cut_short_is_no_damage(folder):
    with open(folder / "process-0.log", "ab") as log:
        log.write(b'0123456789abcdef {"event": "ca')
    assert read_recording(folder).gaps == []


def test_no_file_outside_the_folder_is_read(folder, tmp_path):
    lines = lines_of(log := folder / "process-0.log")
    digest = next(json.loads(x)["data"] for x in lines if b'"array"' in x)
    shutil.copy(folder / "data" / digest, tmp_path / "secret")
    log.write_bytes(sealed_log([x.replace(digest.encode(), b"../../secret") for x in lines]))
    assert [call.number for call in read_recording(folder).calls] == [2]


def test_options_are_read_as_they_were_written():
    flags = {"a": "", "b": "text", "c": False, "d": True, "e": 0, "f": -3, "g": 0.0, "h": 1.5}
    flags |= {"optimization_level": "O3", "memory_fitting_level": "O0"}
    options = read_options(serialize(Spread(2, 3, True), [5, 4, 3, 2, 1, 0], flags, tupled=True))
    assert options[:3] == (Spread(2, 3, True), (5, 4, 3, 2, 1, 0), True)
    assert {k: repr(v) for k, v in options.flags.items()} == {k: repr(v) for k, v in flags.items()}


def test_flags_that_touch_files_are_left_out_and_xla_flags_count():
    flags = {"xla_dump_hlo_as_text": True, "xla_gpu_load_autotune_results_from": "a", "x": "/b"}
    flags |= {"xla_gpu_cuda_data_dir": "c", "xla_cpu_enable_fast_min_max": False}
    variable = "--xla_cpu_enable_fast_math --xla_cpu_enable_fast_min_max=true --xla_dump_to=d"
    variable += " --xla_allow_excess_precision=true --xla_backend_optimization_level=1"
    assert flags_of(read_options(serialize(Spread(), [], flags)), variable) == {
        "xla_cpu_enable_fast_math": True,
        "xla_cpu_enable_fast_min_max": False,
        "xla_backend_optimization_level": 1,
    }


def test_the_debug_options_have_xlas_numbers_and_jaxs_defaults():
    from jaxlib.xla_client import CompileOptions

    options = CompileOptions()
    assert options.executable_build_options.debug_options
    decode = compile_options_class(f"{jaxlib.__path__[0]}/libjax_common.so").FromString
    fields = decode(b"").executable_build_options.debug_options.DESCRIPTOR.fields_by_name
    known = {name: fields[name].number for name in DEBUG_OPTIONS if name in fields}
    assert known == {name: DEBUG_OPTIONS[name][0] for name in known} != {}
    assert flags_of(read_options(options.SerializeAsString()), "") == {}
