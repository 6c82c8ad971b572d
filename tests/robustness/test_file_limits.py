"""Files that state far more than they hold, or whose damage a library's own reader misses."""

import gzip
import os
import shutil
import struct
import tracemalloc
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from support.file_readers import (
    WEIGHT,
    logged,
    npz_samples,
    torch_samples,
    unzipped,
    zipped,
)
from support.readers import READERS, hlo_instruction, hlo_module, hlo_shape, npy_bytes
from support.recordings import FORMAT_1
from xlaplug import errors
from xlaplug._base import files
from xlaplug._programs.models.reading import read_model
from xlaplug._programs.protobuf import field
from xlaplug._programs.source import read_program
from xlaplug._recording import read_recording

MEGABYTE = 1 << 20
read_arrays = READERS["archive"].read


@contextmanager
def allocating_at_most(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


@contextmanager
def refusing(message, kind=errors.InvalidArgumentError):
    with allocating_at_most(8 * MEGABYTE), pytest.raises(kind, match=message):
        yield


def with_entry(archive, offset, form, value):
    """Change a field of the first entry in the archive's list of members."""
    struct.pack_into(form, changed := bytearray(archive), archive.index(b"PK\1\2") + offset, value)
    return bytes(changed)


class TestArrays:
    @pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
    def test_a_shape_that_the_file_is_too_short_for(self, tmp_path, version):
        with open(tmp_path / "a", "wb") as file:
            np.lib.format.write_array(file, WEIGHT, version)
        whole = (tmp_path / "a").read_bytes()
        np.testing.assert_array_equal(read_arrays(whole), WEIGHT)
        with refusing(r"too few bytes for the shape \(999999999, 3\)"):
            read_arrays(whole.replace(b"(2, 3), }" + b" " * 8, b"(999999999, 3), }"))

    def test_an_archive_that_would_unpack_to_too_much(self):
        with refusing("would unpack to 3,000,000,152 bytes.*without compression"):
            read_arrays(with_entry(npz_samples()[0], 24, "<I", 3 * 10**9))

    def test_a_large_archive_that_hardly_shrinks_is_read(self, monkeypatch):
        monkeypatch.setattr(files, "MAX_PIPED_BYTES", 10)
        np.testing.assert_array_equal(read_arrays(npz_samples()[0])["a"], WEIGHT)

    def test_a_member_that_holds_more_than_it_states(self):
        archive = zipped({"a.npy": npy_bytes(WEIGHT) + bytes(32 * MEGABYTE)})
        with refusing("Bad CRC"):
            read_arrays(with_entry(archive, 24, "<I", 152))

    def test_a_method_that_cannot_be_bounded(self):
        with refusing("another method than deflate"):
            read_arrays(with_entry(npz_samples()[0], 10, "<H", zipfile.ZIP_BZIP2))

    def test_a_comment_that_swallows_the_next_member(self):
        with refusing("list of members is damaged"):
            read_arrays(with_entry(npz_samples()[0], 32, "<H", 1000))

    def test_a_list_of_members_that_is_lost(self):
        whole = npz_samples()[0]
        with refusing("list of members is damaged"):
            read_arrays(whole[:-14] + bytes(8) + whole[-6:])


class TestDumps:
    def test_a_compressed_program_that_unpacks_to_too_much(self, monkeypatch):
        packed = gzip.compress(bytes(MEGABYTE)) * 33
        monkeypatch.setattr(files, "MAX_PIPED_BYTES", 32 * MEGABYTE)
        with refusing("unpacks to more than"):
            read_program(packed)

    @pytest.mark.parametrize(
        ("dimensions", "order"), [([2, 2], [0, 0]), ([2**62] * 10_000, [])], ids=["axis", "rank"]
    )
    def test_a_snapshot_with_an_impossible_shape(self, dimensions, order):
        layout = b"".join(field(1, axis) for axis in order)
        shape = field(2, 4) + b"".join(field(3, size) for size in dimensions) + field(5, layout)
        module = hlo_module([hlo_shape(4, [2, 2])], hlo_instruction("parameter"))
        literal = field(1, shape) + field(4, b"\1\2\3\4")
        with pytest.raises(errors.InvalidArgumentError, match="snapshot are damaged"):
            READERS["snapshot"].read(field(1, field(1, module)) + field(2, literal))

    @pytest.mark.parametrize("is_pipe", [True, False])
    def test_another_file_of_the_dump_cannot_cause_a_hang(self, tmp_path, is_pipe):
        other = tmp_path / "module_0001.f.before_optimizations.txt"
        if is_pipe:
            os.mkfifo(other)
        else:
            other.write_bytes(b'ToLocalShape"' * MEGABYTE)
        (path := tmp_path / "module_0001.f.dot").write_text("digraph G {}")
        with pytest.raises(errors.InvalidArgumentError, match="Graphviz") as refusal:
            read_program(path)
        assert (other.name in str(refusal.value)) != is_pipe


@pytest.mark.parametrize(
    ("name", "gap"),
    [
        ("process-0.log", "its log is damaged"),
        ("usage", "its file usage is damaged"),
        (f"data/{logged('program', 'code')}", "has more than"),
        (f"data/{logged('array', 'data')}", "missing or cut short"),
    ],
    ids=["log", "usage", "program", "array"],
)
def test_a_file_of_a_recording_that_is_a_terabyte_of_zeros(tmp_path, name, gap):
    folder = shutil.copytree(FORMAT_1, tmp_path / "rec")
    with open(folder / name, "wb") as file:
        file.truncate(1 << 40)
    try:
        with allocating_at_most(200 * MEGABYTE):
            assert gap in " ".join(read_recording(folder).gaps)
    finally:
        (folder / name).unlink()


class TestModels:
    def test_a_changed_weight_in_a_pt2_file(self):
        (whole,) = torch_samples()
        with pytest.raises(errors.InvalidArgumentError, match="Bad CRC"):
            read_model(whole.replace(WEIGHT.tobytes(), (-WEIGHT).tobytes()))

    def test_a_pt2_file_that_was_saved_without_checksums(self):
        serialization = pytest.importorskip("torch").serialization
        serialization.set_crc32_options(False)
        try:
            (whole,) = torch_samples()
        finally:
            serialization.set_crc32_options(True)
        np.testing.assert_array_equal(read_model(whole).weights["w"], WEIGHT)

    def test_a_pt2_file_that_would_unpack_to_too_much(self):
        packed = zipped(unzipped(torch_samples()[0]))
        with refusing("would unpack to"):
            read_model(with_entry(packed, 24, "<I", 3 * 10**9))

    @pytest.mark.parametrize("name", ["crashes_jaxlib.jax", "aborts_jaxlib.jax"])
    def test_bytecode_that_crashes_jaxlib(self, name):
        """A few bytes of each are changed, on which jaxlib 0.10.2 ends with SIGSEGV or SIGABRT."""
        with pytest.raises(errors.DataLossError, match="jaxlib cannot read its program"):
            read_model(Path(__file__).with_name(name))
