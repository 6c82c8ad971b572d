import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlaplug
from support.processes import document_of, run_cli
from support.programs import DOUBLE
from xlaplug import errors
from xlaplug._commands.compile import compile_file
from xlaplug._programs.storage import container
from xlaplug._programs.storage.builds import Build
from xlaplug_plugins.cpu import CpuPlugin

X = np.arange(8, dtype=np.float32)


@pytest.fixture(scope="module")
def saved(cpu):
    return cpu.compile(DOUBLE, donate=0).serialize()


def test_a_loaded_executable_keeps_its_signature_and_runs_on_any_device(cpu, saved, tmp_path):
    cpu.load(saved).save(tmp_path / "a é.xlaplug")
    exe = cpu.load(tmp_path / "a é.xlaplug")
    assert (exe.donated, str(*exe.parameter_types)) == ((0,), "float32[8]")
    (y,) = exe(cpu.put(X, cpu.devices[2]))
    assert (y.device.id, np.asarray(y).tolist()) == (2, list(2 * X))
    assert cpu.load(saved, device=cpu.devices[3])(X)[0].device.id == 3
    with pytest.raises(errors.InvalidArgumentError, match="takes float32"):
        exe(X.view(np.int32))


def test_several_devices(cpu):
    exe = cpu.load(cpu.compile(DOUBLE, replicas=2).serialize(), devices=cpu.devices[2:])
    assert [y.device.id for y in exe.run_per_device([X, X])[0]] == [2, 3]


def test_format_1_stays_readable(cpu):
    """The file has placeholder bytes, because only one build of one plugin could load real code."""
    header, payload = container.unpack(Path(__file__).with_name("format1.xlaplug").read_bytes())
    assert payload == b"machine code"
    today, code = container.unpack(cpu.compile(DOUBLE, donate=0).serialize())
    machine = {name: today[name] for name in ("library_sha256", "features")}
    exe = cpu.load(container.pack(header | machine, code))
    assert (exe.donated, str(*exe.parameter_types)) == ((0,), "float32[8]")
    np.testing.assert_array_equal(exe(X)[0], 2 * X)


@given(st.data())
def test_any_damage_is_refused(cpu, saved, data):
    place = data.draw(st.integers(0, 80) | st.integers(0, len(saved) - 1))
    changed = saved[:place] + bytes([saved[place] ^ 1]) + saved[place + 1 :]
    for damaged in (changed, saved[:place], saved + b"\0"):
        with pytest.raises(xlaplug.Error, match=r"damaged|saved in format|not an executable"):
            cpu.load(damaged)


def test_the_wrong_plugin_or_machine_refuses_it(saved, fake, monkeypatch):
    with pytest.raises(errors.FailedPreconditionError, match=r"plugin cpu .* this is fake"):
        xlaplug.create_client(fake).load(saved)
    assert CpuPlugin().machine_features()
    monkeypatch.setattr(CpuPlugin, "machine_features", lambda self: ())
    with pytest.raises(errors.FailedPreconditionError, match="this machine lacks"):
        xlaplug.create_client("cpu").load(saved)


def test_a_build_is_identified_by_its_contents(fake, tmp_path):
    copy = shutil.copy(fake, tmp_path)
    loaded = Build(copy)
    assert Build(copy).digest() == Build(str(fake)).digest()
    with open(copy, "ab") as file:
        file.write(b"\0")
    assert Build(copy).digest() != Build(str(fake)).digest()
    with pytest.raises(errors.FailedPreconditionError, match="replaced"):
        loaded.digest()


def test_wrong_files_are_refused(cpu, saved, tmp_path):
    exe = cpu.load(saved)
    for call, message in [
        (lambda: cpu.load(DOUBLE.encode()), "client.compile"),
        (lambda: cpu.compile(saved), "client.load"),
        (lambda: cpu.load(tmp_path / "none"), "No such file"),
        (lambda: exe.save(tmp_path), "is a folder"),
        (lambda: exe.save(tmp_path / "none" / "x"), "Cannot save"),
    ]:
        with pytest.raises(xlaplug.Error, match=message):
            call()
    assert not list(tmp_path.iterdir())


def test_run_accepts_the_file_that_compile_saves(tmp_path):
    (tmp_path / "p.mlir").write_text(DOUBLE)
    np.save(tmp_path / "x.npy", X)
    arguments = ["--donate", "0", "--flag", "xla_backend_optimization_level=1", "--json"]
    report = document_of(
        run_cli("compile", tmp_path / "p.mlir", "--output", tmp_path / "p", *arguments)
    )
    assert (report["memory"]["total"], report["cost"]["flops"], report["fits"]) == (32, 8, None)
    result = document_of(run_cli("run", report["file"], tmp_path / "x.npy", "--json"))
    assert result["outputs"][0]["values"] == list(2 * X)
    refused = run_cli("compile", tmp_path / "p.mlir", "--topology", "big")
    assert (refused.returncode, "without a topology" in refused.stderr) == (1, True)


def test_compile_does_not_overwrite_the_program(tmp_path):
    (source := tmp_path / "p.mlir").write_text(DOUBLE)
    with pytest.raises(errors.InvalidArgumentError, match="program itself"):
        compile_file({}.update, "cpu", [], str(source), None, {}, str(source))
    assert source.read_text() == DOUBLE


def test_a_failed_save_has_its_next_step_as_a_hint(cpu, saved, tmp_path):
    with pytest.raises(errors.FailedPreconditionError) as raised:
        cpu.load(saved).save(tmp_path / "none" / "x")
    assert raised.value.summary.endswith(": No such file or directory.")
    assert raised.value.hint == "Choose another place."
