import ctypes

import jax
import numpy as np
import pytest

import xlaplug
from support.programs import DOUBLE, custom_call, program
from xlaplug import errors
from xlaplug._programs import hlo, jaxlib_mlir

X = np.arange(8, dtype=np.float32)
HLO = """// doubles
HloModule m
ENTRY e { x = f32[8] parameter(0)
  ROOT y = f32[8] add(x, x) }"""
SUM_OVER_REPLICAS = """
HloModule m, replica_count=4
sum { a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b) }
ENTRY e { x = f32[8] parameter(0)
  y = f32[8] all-reduce(x), replica_groups={}, to_apply=sum
  ROOT z = (f32[8], f32[8]) tuple(y, x) }"""
REPLICA_ID = """
func.func @main() -> tensor<ui32> {
  %0 = stablehlo.replica_id : tensor<ui32>
  return %0 : tensor<ui32>
}"""
SHARDED = """
module attributes {mhlo.num_partitions = 2 : i32} {
  sdy.mesh @mesh = <["x"=2]>
  func.func @main(%x: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
      -> (tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}]>}) {
    %0 = stablehlo.reverse %x, dims = [0] : tensor<8xf32>
    return %0 : tensor<8xf32>
  }
}"""


@pytest.mark.parametrize(
    "encode", [str, lambda x: x.encode("utf-16"), lambda x: hlo.from_own_text(x.encode())]
)
def test_hlo(cpu, encode):
    exe = cpu.compile(encode(HLO))
    np.testing.assert_array_equal(exe(X)[0], 2 * X)
    with pytest.raises(errors.InvalidArgumentError, match=r"takes float32\[8\]"):
        exe(X.view(np.int32))


def test_hlo_that_would_abort_the_parser(cpu):
    with pytest.raises(errors.InvalidArgumentError, match="not valid HLO"):
        cpu.compile(HLO.replace("f32[8] add(x, x)", "f32[5] reshape(x)"))


def test_hlo_with_a_column_major_parameter_is_read_in_the_right_order(cpu):
    exe = cpu.compile("ENTRY e { x = f32[2,4]{0,1} parameter(0) ROOT y = f32[8] reshape(x) }")
    np.testing.assert_array_equal(exe(X.reshape(2, 4))[0], X)


def test_replicas(cpu):
    exe = cpu.compile(SUM_OVER_REPLICAS)
    assert (exe.replicas, exe.partitions, exe.devices) == (4, 1, cpu.devices)
    sums, own = exe.run_per_device([X, cpu.put(2 * X, cpu.devices[1]), 3 * X, X.tolist()])
    assert [y.device for y in own] == cpu.devices
    np.testing.assert_array_equal(own, [X, 2 * X, 3 * X, X])
    np.testing.assert_array_equal(exe.run_per_device(sums)[0], [28 * X] * 4)

    own[2].delete()
    donated = list(sums)
    cpu.compile(DOUBLE, donate=0)(donated[3])
    for call, message in [
        (lambda: exe(X), "run_per_device"),
        (lambda: exe.run_per_device(X), "list of 4"),
        (lambda: exe.run_per_device([X] * 3), "list of 4"),
        (lambda: exe.run_per_device(), "takes 1 argument"),
        (lambda: exe.run_per_device(own[::-1]), "on device 3 but"),
        (lambda: exe.run_per_device(own), "was deleted"),
        (lambda: exe.run_per_device(donated), "donated"),
    ]:
        with pytest.raises(xlaplug.Error, match=message):
            call()


def test_devices_are_assigned_in_replica_order(cpu):
    exe = cpu.compile(REPLICA_ID, replicas=2, devices=[cpu.devices[3], cpu.devices[1]])
    assert [(y.device.id, int(y)) for y in exe.run_per_device()[0]] == [(3, 0), (1, 1)]
    exe = cpu.compile(SHARDED, replicas=2, devices=cpu.devices[::-1])
    assert exe.devices == cpu.devices[::-1]
    (y,) = exe.run_per_device([X[:4], X[4:], -X[:4], -X[4:]])
    np.testing.assert_array_equal(y, [X[::-1], X[::-1], -X[::-1], -X[::-1]])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (DOUBLE, {"replicas": 5}, "needs 5 device.*has 4"),
        (DOUBLE, {"replicas": 0}, "whole number from 1"),
        (DOUBLE, {"partitions": 2.0}, "whole number"),
        (SHARDED, {"partitions": 4}, "lowered for 2 partitions"),
        (SHARDED, {"devices": slice(3)}, "but 3 were given"),
        (DOUBLE, {"devices": slice(0)}, "at least one"),
        (DOUBLE, {"replicas": np.array([1, 2])}, "whole number"),
        (DOUBLE, {"donate": np.array(1)}, "declares 1"),
        (HLO, {"donate": [1]}, "declares 1"),
        (DOUBLE, {"flags": {"xla_bogus": 1}}, "(?s)xla_bogus.*Correct or remove"),
        (DOUBLE, {"flags": {"xla_dump_to": None}}, "Give a str"),
        (DOUBLE, {"flags": "--xla_dump_to=x"}, "Give a dict"),
    ],
    ids=range(12),
)
def test_wrong_options(cpu, source, options, message):
    if "devices" in options:
        options = {"devices": cpu.devices[options["devices"]]}
    with pytest.raises(errors.InvalidArgumentError, match=message):
        cpu.compile(source, **options)


def test_flags_reach_the_compiler(cpu, tmp_path):
    cpu.compile(DOUBLE, flags={"--xla_dump_to": tmp_path, "xla_dump_hlo_as_text": "true"})
    assert list(tmp_path.glob("*after_optimizations.txt"))


@pytest.mark.parametrize(
    "source",
    [
        DOUBLE,
        DOUBLE.replace("f32>)", 'f32> {} loc("a{"))', 1),
        DOUBLE.replace("f32>)", 'f32> {mhlo.layout_mode = "default"})', 1),
        DOUBLE.replace("f32>)", 'f32> loc("x"))', 1),
        jaxlib_mlir.serialize(DOUBLE.encode(), "1.9.0"),
        hlo.from_own_text(HLO.encode()),
    ],
    ids=range(6),
)
def test_donation_reuses_the_arguments_memory(cpu, source):
    assert cpu.compile(source).donated == ()
    exe, x = cpu.compile(source, donate=[0]), cpu.put(X)
    before = np.asarray(x, copy=False).ctypes.data
    (y,) = exe(x)
    assert (exe.donated, exe.memory_use().aliased, x.is_deleted()) == ((0,), 32, True)
    assert np.asarray(y, copy=False).ctypes.data == before
    for use in (exe, np.asarray, np.from_dlpack, cpu.put, cpu.from_dlpack, type(x).is_ready):
        with pytest.raises(errors.FailedPreconditionError, match="donated"):
            use(x)


def test_a_buffer_passed_twice_is_not_donated(cpu):
    exe = cpu.compile(jax.jit(lambda a, b: a * b, donate_argnums=1).lower(X, X).as_text())
    x = cpu.put(X)
    np.testing.assert_array_equal([exe(x, x)[0], x], [X * X, X])
    assert exe.donated == (1,)


def test_what_the_compiler_reports(cpu, fake):
    exe = cpu.compile(program("64x64xf32", "%0 = stablehlo.dot %x, %x : (TYPE, TYPE) -> TYPE"))
    use = exe.memory_use()
    assert exe.cost_analysis()["flops"] == 2 * 64**3
    assert (use.arguments, use.results, use.total) == (16384, 16384, 32768 + use.temporaries)
    assert "dot(" in exe.optimized_program()
    without_reports = xlaplug.create_client(fake).compile(DOUBLE)
    assert (
        without_reports.cost_analysis(),
        without_reports.memory_use(),
        without_reports.optimized_program(),
    ) == (None,) * 3


def test_custom_call(cpu, handlers):
    library = ctypes.CDLL(handlers)
    with pytest.raises(xlaplug.Error, match="register_ffi_handler"):
        cpu.compile(custom_call("add_one"))
    address = ctypes.cast(library.AddOne, ctypes.c_void_p).value
    for handler in (jax.ffi.pycapsule(library.AddOne), library.AddOne, address):
        cpu.register_ffi_handler("add_one", handler)
    np.testing.assert_array_equal(cpu.compile(custom_call("add_one"))(X)[0], X + 1)
    with pytest.raises(errors.AlreadyExistsError, match="another handler"):
        cpu.register_ffi_handler("add_one", library.Gate)


def test_handlers_that_are_refused(cpu, fake, handlers):
    library = ctypes.CDLL(handlers)
    with pytest.raises(errors.FailedPreconditionError, match=r"0\.999, and the plugin's is 0\.\d"):
        cpu.register_ffi_handler("too_new", library.FromTheFuture)
    for wrong in (library.not_a_function, 0, len, None):
        with pytest.raises(errors.InvalidArgumentError, match="not a native function"):
            cpu.register_ffi_handler("wrong", wrong)
    with pytest.raises(errors.InvalidArgumentError, match="not a valid name"):
        cpu.register_ffi_handler('a"b', library.AddOne)
    with pytest.raises(errors.UnimplementedError, match="extension is absent"):
        xlaplug.create_client(fake).register_ffi_handler("add_one", library.AddOne)
