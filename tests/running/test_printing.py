"""Buffers print and give their values as NumPy's arrays do, and executables show their types."""

import threading
import tracemalloc
from collections.abc import Iterable, Sequence

import numpy as np
import pytest

import xlaplug
from support.programs import DOUBLE
from support.python_backends import Boxing, running
from xlaplug import ArrayType, spmd
from xlaplug._programs.array_type import BY_XLA_NUMBER
from xlaplug._runtime import buffer_values
from xlaplug.errors import Error, InvalidArgumentError

NEWER_THAN_THE_PLUGIN = {"int1", "uint1", "float6_e2m3fn", "float6_e3m2fn"}


@pytest.mark.parametrize("name", sorted({*BY_XLA_NUMBER.values()} - NEWER_THAN_THE_PLUGIN))
def test_values_are_numpys(cpu, name):
    values = [[0.1, 1, 1.5], [1, 0.5, 1]]
    array = np.array(values, np.float32 if "float" in name else int).astype(
        ArrayType(name, ()).dtype
    )
    buffer, scalar = cpu.put(array), cpu.put(array[0, 2])
    assert (str(buffer), f"{buffer}", len(buffer)) == (str(array), str(array), 2)
    assert (
        repr(buffer) == f"<xlaplug.Buffer {name}[2,3]:\n{np.array2string(array, separator=', ')}>"
    )
    assert repr(buffer.tolist()) == repr(array.tolist())
    assert [buffer.item(4), buffer.item(0, 1), buffer.item((1, -1))] == array.ravel()[
        [4, 1, 5]
    ].tolist()
    number = array.item(2)
    assert type(scalar.item()) is type(scalar.tolist()) is type(number)
    assert (scalar.item(), f"{scalar:>12.3f}") == (number, f"{number:>12.3f}")
    assert str(scalar) == str(np.asarray(array[0, 2]))


def test_numpys_print_options_apply(cpu):
    buffer = cpu.put(np.arange(10) / 3)
    with np.printoptions(precision=2, threshold=5, edgeitems=1):
        assert (str(buffer), repr(buffer)) == (
            "[0. ... 3.]",
            "<xlaplug.Buffer float64[10]: [0., ..., 3.]>",
        )


def test_mistakes_raise_numpys_classes(cpu):
    buffer = cpu.put([1.0, 2.0])
    with pytest.raises(InvalidArgumentError, match=r"float64\[2\] is not one value"):
        buffer.item()
    with pytest.raises(IndexError):
        buffer.item(2)
    with pytest.raises(TypeError, match="for one value") as refusal:
        format(buffer, ".2f")
    assert isinstance(refusal.value, Error)
    with pytest.raises(TypeError, match="A scalar has no len"):
        len(cpu.put(1.0))


def test_a_length_makes_no_sequence(cpu):
    for put in (cpu.put, spmd.Mesh(cpu, x=2).put):
        zero, rows = put(np.zeros(1)), [put(np.arange(3)), put(np.ones(3, int))]
        assert (len(zero), bool(zero), bool(put(np.float32(2)))) == (1, False, True)
        with pytest.raises(InvalidArgumentError, match="not one value"):
            bool(put(np.zeros(0)))
        assert not isinstance(zero, Sequence | Iterable)
        assert (
            np.asarray(rows).tolist() == np.asarray(cpu.put(rows)).tolist() == [[0, 1, 2], [1] * 3]
        )
        assert np.asarray([put(np.int32(4)), put(np.int32(5))]).tolist() == [4, 5]


def test_a_buffer_without_a_value_says_why(cpu, gate):
    deleted, donated = (cpu.put(np.ones(8, np.float32)) for _ in range(2))
    deleted.delete()
    assert str(donated) == "[1. 1. 1. 1. 1. 1. 1. 1.]"
    cpu.compile(DOUBLE, donate=0)(donated)
    failed = gate.pending()
    gate.open(fail=True)
    with pytest.raises(Error) as failure:
        failed.tolist()
    for show in (str, repr, format):
        assert show(deleted) == "<xlaplug.Buffer float32[8], deleted>"
        assert show(donated) == "<xlaplug.Buffer float32[8], donated>"
        assert show(failed) == f"<xlaplug.Buffer float32[2048], failed: {failure.value.summary}>"
    assert len(deleted) == 8


def test_str_waits_and_repr_does_not(gate):
    pending = gate.pending()
    assert (repr(pending), len(pending)) == ("<xlaplug.Buffer float32[2048], pending>", 2048)
    threading.Timer(0.3, gate.open).start()
    assert str(pending) == "[2. 2. 2. ... 2. 2. 2.]"


def test_many_pending_buffers_cost_one_wait(gate, monkeypatch):
    waits, wait = [], buffer_values._wait
    monkeypatch.setattr(buffer_values, "_wait", lambda x, s: waits.append(s) or wait(x, s))
    monkeypatch.setattr(buffer_values, "_PAUSE_SECONDS", 1e6)
    monkeypatch.setattr(buffer_values, "_pause_end", 0)
    assert repr([gate.pending()] * 50).count("pending") == 50
    assert waits == [0.1] + [0] * 49


def test_no_error_message_prints_a_misplaced_buffer_with_str(cpu, monkeypatch):
    """str() would wait for the value."""
    printed = []
    monkeypatch.setattr(
        buffer_values, "array_str", lambda _, title, *__: printed.append(title) or ""
    )
    mesh, exe, ones = spmd.Mesh(cpu, x=2), cpu.compile(DOUBLE), np.ones(8, np.float32)
    x = mesh.put(ones, "x")
    mistakes = """
        cpu.compile(v); cpu.load(v); cpu.put(ones, v); cpu.from_dlpack([v]); exe(v); exe([v])
        exe([v, None]); exe.run_per_device(v); exe.save(v); cpu.compile(DOUBLE, donate=v)
        cpu.compile(DOUBLE, device=v); cpu.compile(DOUBLE, devices=v); cpu.compile(DOUBLE, cache=v)
        cpu.compile(DOUBLE, replicas=v); cpu.compile(DOUBLE, flags=v); xlaplug.create_client(v)
        cpu.compile(DOUBLE, flags={"a": v}); xlaplug.create_client("cpu", {"cpu_device_count": v})
        xlaplug.create_client("cpu", v); spmd.Generator(v); x.block_until_ready(v); float(v)
        mesh.put(ones, v); mesh.compile(v); spmd.Mesh(v, x=2); spmd.Mesh(cpu, x=v); v.item()
        spmd.Mesh(cpu, x=2, devices=v); spmd.all_reduce(x, v); spmd.all_reduce(x, op=v)
        spmd.all_reduce(v, "y"); spmd.all_reduce(x, groups=v); format(v, "f")
    """
    names = {**globals(), "cpu": cpu, "mesh": mesh, "exe": exe, "ones": ones, "x": x}
    for value in (cpu.put(np.ones(4)), mesh.put(np.ones(4), "x")):
        for mistake in mistakes.strip().replace("\n", ";").split(";"):
            with pytest.raises((Error, TypeError)):
                eval(mistake.strip(), names | {"v": value})
            assert not printed, mistake


def test_a_huge_buffer_is_not_copied(cpu):
    # The pages of a shared array are never touched, so it takes no memory.
    array = xlaplug.empty((1 << 14, 1 << 14), np.float32)
    buffer = cpu.put(array, copy=False)
    tracemalloc.start()
    try:
        shown = str(buffer), repr(buffer).count("..."), buffer.item(-1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (shown, peak < 1 << 20) == ((str(array), 7, array.item(-1)), True)
    assert str(cpu.put(np.zeros((2,) * 20, np.int8))).endswith(",2], too large to print>")


def test_a_large_buffer_stays_on_its_device():
    reads = []
    client = running(print, Boxing, to_host=lambda _, x: reads.append(x.value.size) or x.value)
    large, huge = (client.put(np.zeros(size << 20, np.int8)) for size in (5, 129))
    assert repr(large) == "<xlaplug.Buffer int8[5242880], too large to print>"
    assert str(huge) == "<xlaplug.Buffer int8[135266304], too large to print>"
    assert (str(large), reads) == ("[0 0 0 ... 0 0 0]", [large.size])


def test_an_executable_shows_its_name_and_types(cpu):
    text = """module @step { func.func @main(%x: tensor<2x3xbf16>, %n: tensor<i32>)
      -> (tensor<i32>, tensor<2x3xbf16>) { return %n, %x : tensor<i32>, tensor<2x3xbf16> } }"""
    exe = cpu.compile(text)
    types = "(bfloat16[2,3], int32[]) -> (int32[], bfloat16[2,3])>"
    assert str(exe) == repr(cpu.load(exe.serialize())) == f"<xlaplug.Executable step{types}"
    assert (exe.name, exe.result_types) == ("step", exe.parameter_types[::-1])
    assert repr(running(print).compile(text)) == f"<xlaplug.Executable step{types}"
    sharded = spmd.Mesh(cpu, x=2).compile(text)
    assert repr(sharded) == f"<xlaplug.spmd.ShardedExecutable step{types[:-1]} on Mesh(x=2)>"


def test_a_long_signature_keeps_its_ends(cpu):
    parameters = ", ".join(f"%x{n}: tensor<{n}xi8>" for n in range(100))
    exe = cpu.compile(f"module @{'a' * 99} {{ func.func @main({parameters}) {{ return }} }}")
    assert repr(exe) == (
        f"<xlaplug.Executable {'a' * 60}...(int8[0], int8[1], int8[2], ... 94 more ..., int8[97], "
        "int8[98], int8[99]) -> ()>"
    )


def test_results_are_those_of_a_call(cpu):
    exe = cpu.compile("""HloModule cut
      ENTRY main { x = f32[4] parameter(0)  n = s32[] parameter(1)
        y = f32[<=4] set-dimension-size(x, n), dimensions={0}
        ROOT both = (f32[<=4], s32[]) tuple(y, n) }""")
    assert repr(exe) == "<xlaplug.Executable cut(float32[4], int32[]) -> (?, int32[])>"
    assert [str(x) for x in exe([1, 2, 3, 4], 2)] == ["[1. 2.]", "2"]
