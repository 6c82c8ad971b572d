"""Every file that XLA and JAX dump gives JAX's answer, or an error with the file to use."""

import gzip
import json
import pkgutil
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import xlaplug
from support import dumping
from support.command_line import call_cli_without_child
from support.processes import output_of_support
from xlaplug import errors
from xlaplug._compare import reading
from xlaplug._programs import hlo
from xlaplug._programs.dumps import snapshots
from xlaplug._programs.source import read_program

# These are the endings of programs. Those in RUNS must run, and the others may be explained.
PROGRAM = r"optimizations\.txt|\.hlo(\.pb(\.gz)?)?|snapshot.*\.pb|(module|compile)\.mlir|lowered.pb"
# The CPU plugin cannot read the HLO that later releases write for a shard_map.
HAS_OLDER_SHARDINGS = jax.__version_info__ < (0, 11)
RUNS = {
    "everything": r"\.hlo\.pb|snapshot.*\.pb",
    "short": None,
    "constants": r"optimizations\.txt",
    "passes": r"\.hlo\.pb\.gz",
    "snapshot": r"\.pb",
    "text_snapshot": None,
    "sharded": r"before_optimizations\.hlo\.pb",
    "manual": r"before_optimizations\.txt" if HAS_OLDER_SHARDINGS else None,
    "jax": r"\.mlir|lowered\.\w+|debug\.hlo",
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dumps")
    script = "import pathlib\nfrom support import dumping\ndumping.main(pathlib.Path(ROOT))"
    output_of_support(script.replace("ROOT", repr(str(folder))), JAX_PLATFORMS="cpu")
    return folder


@pytest.fixture(autouse=True)
def without_children(monkeypatch):
    """A child for each of so many files would take minutes, and none of them aborts the parser."""
    monkeypatch.setattr(hlo, "from_text", hlo.from_own_text)
    monkeypatch.setattr(reading, "convert_in_child", lambda f, x, _: pkgutil.resolve_name(f)(x))


def only(folder, pattern):
    (found,) = folder.glob(pattern)
    return found


def run(path, *inputs):
    """Return the results, or the text of the error."""
    done = call_cli_without_child("run", path, *inputs, "-o", "cpu_device_count=2", "--json")
    if done.returncode:
        return json.loads(done.stdout)["error"]["message"]
    return [x["values"] for x in json.loads(done.stdout)["outputs"]]


def assert_same(found, expected):
    assert not isinstance(found, str), found
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def named_file(text):
    named = re.search(r"before optimization: use (\S+)", text)
    return named and Path(named[1])


@pytest.mark.parametrize("folder", RUNS)
def test_every_file_runs_or_is_explained(cpu, root, folder):
    expected = list(np.load(root / f"{folder}.npz").values())
    paths = sorted(x for x in (root / folder).rglob("*") if x.is_file())
    ran, named = set(), set()
    for path in paths:
        try:
            exe = cpu.compile(path)
        except errors.Error as error:
            assert error.hint, path
            named.add(named_file(error.hint))
            if not re.search(rf"({PROGRAM}|\d{{4}}\.[^/]*after_.*\.txt)$", str(path)):
                assert "It cannot be compiled or loaded." in error.summary, path
                assert str(path) in error.summary
            assert not error._upstream or re.search(r": use \S|module\.mlir", error.hint), path
            continue
        if len(exe.devices) == 1:
            assert_same(exe(dumping.X), expected)
        elif isinstance(results := run(path, root / "x.npy"), str):
            named.add(named_file(results))
            continue
        else:
            assert_same(results, expected)
        ran.add(path)
    assert paths
    assert named - {None} <= ran
    if RUNS[folder]:
        required = {x for x in paths if re.search(f"({RUNS[folder]})$", x.name)}
        assert required
        assert required <= ran


@pytest.mark.parametrize(
    ("pattern", "kind", "better"),
    [
        ("everything/*before*.txt", "were left out", "everything/*before*.hlo.pb"),
        ("everything/*after*ions.dot", "Graphviz", "everything/*before*.hlo.pb"),
        ("everything/*assignment.txt", "plan of the buffers", "everything/*before*.hlo.pb"),
        ("constants/*.debug_options", "settings", "constants/*before*.txt"),
        ("sharded/*after*.hlo.pb", "already optimized and part", "sharded/*before*.hlo.pb"),
        ("jax/*.jaxpr.txt", "a jaxpr", "jax/*.mlir"),
        ("jax/xla/*/topology.*", "description of the devices", "jax/xla/*/module.mlir"),
        ("jax/xla/*before*.txt", "were left out", "jax/xla/*/module.mlir"),
        ("short/*before*.txt", "were left out.*--xla_dump_large_constants", None),
        ("text_snapshot/*", "text proto.*--xla_dump_hlo_as_proto", None),
        ("jax/cache/*-cache", "JAX's compilation cache.*as_text", None),
        ("jax/pickled", "JAX pickled.*as_text", None),
        ("jax/executable", "jaxlib serialized.*as_text", None),
    ],
)
def test_an_error_names_the_kind_of_file_and_a_better_one(cpu, root, pattern, kind, better):
    path = only(root, pattern)
    with pytest.raises(errors.Error) as raised:
        cpu.compile(path)
    for text in (str(raised.value), run(path, root / "x.npy")):
        assert re.search(kind, text, re.DOTALL)
        assert named_file(text) == (better and only(root, better))
        assert text.count("The same dump") == bool(better)


def test_a_module_of_the_same_number_from_another_run_is_not_named(cpu, root, tmp_path):
    shutil.copy(only(root, "everything/*before*.hlo.pb"), tmp_path)
    (report := tmp_path / "module_0000.jit_other.debug_options").write_text("xla_a: true")
    with pytest.raises(errors.InvalidArgumentError, match="settings") as raised:
        cpu.compile(report)
    assert not named_file(raised.value.hint)


def test_hlo_that_is_newer_than_the_plugin_points_to_stablehlo(cpu, root, tmp_path):
    before = only(root, "everything/*before*.hlo.pb")
    for name in (before.name, after := before.name.replace("before", "after")):
        (tmp_path / name).write_bytes(before.read_bytes().replace(b"\x04tanh", b"\x04tonh"))
    with pytest.raises(errors.Error, match=r"(?s)Unknown opcode.*module\.mlir") as raised:
        cpu.compile(tmp_path / after)
    assert not named_file(raised.value.hint)


@pytest.mark.parametrize("name", ["payload", "pickled", "executable"])
def test_loading_one_of_jax_s_executables(cpu, root, name):
    with pytest.raises(errors.InvalidArgumentError, match=r"an executable that (JAX|jaxlib)"):
        cpu.load((root / "jax" / name).read_bytes())


def test_a_saved_executable_may_have_the_name_of_a_dumped_file(cpu, root, tmp_path):
    saved = tmp_path / "module_0000.jit_dense.saved"
    cpu.compile(only(root, "everything/*before*.hlo.pb")).save(saved)
    assert_same(cpu.load(saved)(dumping.X), np.load(root / "everything.npz").values())


def test_a_sharded_proto_states_its_partitions(cpu, root):
    path = only(root, "sharded/*before*.hlo.pb")
    assert cpu.compile(path).partitions == 2
    assert_same(run(path, root / "x.npy"), np.load(root / "sharded.npz").values())


def test_a_manual_region_runs_from_before_and_after_shardy(root):
    for pattern in ("*before_optimizations.txt", "*after_shardy-xla*.txt"):
        found = run(only(root / "manual", pattern), root / "x.npy")
        if HAS_OLDER_SHARDINGS or not isinstance(found, str):
            assert_same(found, np.load(root / "manual.npz").values())
        else:
            assert ("module.mlir" in found, named_file(found)) == (True, None)


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("everything/*before*.txt", "were left out"),
        ("sharded/*before*.txt", "were left out"),
        ("sharded/*after*.hlo.pb", "already optimized and partitioned"),
    ],
)
def test_diff_does_not_compare_what_is_not_the_program(root, pattern, words):
    with pytest.raises(errors.Error, match=words):
        reading.Source(read_program(only(root, pattern)))


class TestSnapshots:
    @pytest.mark.parametrize("folder", ["everything", "snapshot"])
    def test_one_runs_on_its_own_inputs(self, root, folder):
        found = run(only(root / folder, "*snapshot*.pb"))
        assert_same(found, np.load(root / f"{folder}.npz").values())

    @pytest.mark.parametrize(("folder", "copies"), [("types", 2), ("unoptimized_types", 1)])
    def test_arrays_of_every_type(self, root, folder, copies):
        snapshot = snapshots.read_snapshot(only(root / folder, "*snapshot*.pb").read_bytes())
        found = snapshot.inputs + snapshot.results
        for ours, theirs in zip(found, dumping.EVERY_TYPE * copies, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            assert ours.tobytes() == theirs.tobytes()

    def test_a_plain_proto_is_not_one(self, root):
        for path in (only(root, "everything/*before*.hlo.pb"), root / "jax/lowered.pb"):
            assert not snapshots.is_snapshot(path.read_bytes())

    @pytest.mark.parametrize("folder", ["types", "unoptimized_types"])
    def test_a_damaged_one_raises_only_our_errors(self, root, folder):
        data = only(root / folder, "*snapshot*.pb").read_bytes()
        rng, refused = np.random.default_rng(0), 0
        for place in rng.integers(len(data) - 2000, len(data), 100):
            for damaged in (data[:place], data[:place] + rng.bytes(1) + data[place + 1 :]):
                try:
                    if snapshots.is_snapshot(damaged):
                        snapshots.read_snapshot(damaged)
                except xlaplug.Error:
                    refused += 1
        assert refused


def test_a_damaged_compressed_proto(cpu, root):
    packed = gzip.compress((root / "jax/lowered.pb").read_bytes())
    with pytest.raises(errors.InvalidArgumentError, match="compressed program is damaged"):
        cpu.compile(packed[:-20])
