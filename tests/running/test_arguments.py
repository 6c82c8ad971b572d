from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xlaplug
from support.programs import DOUBLE, program
from xlaplug import errors

X = np.arange(8, dtype=np.float32)
ADD = """
func.func @main(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.add %x, %y : tensor<8xf32>
  return %0 : tensor<8xf32>
}"""


@pytest.fixture(scope="module")
def double(cpu):
    return cpu.compile(DOUBLE)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (np.zeros((2, 4), np.int32), r"is int32\[2,4\] but the program takes float32\[8\]"),
        (np.zeros(8, np.int32), "Convert it to float32"),
        (np.zeros(8), r"float64\[8\]"),
        (np.zeros((8, 1), np.float32), "Reshape it"),
        (np.float32(0), r"float32\[\]"),
    ],
)
def test_wrong_dtype_or_shape(cpu, double, wrong, message, on_device):
    with pytest.raises(errors.InvalidArgumentError, match=f"Argument 0 .*{message.lstrip()}"):
        double(cpu.put(wrong) if on_device else wrong)


def test_wrong_count(double):
    for arguments in [(), (X, X), (X, 1.0)]:
        with pytest.raises(errors.InvalidArgumentError, match=r"1 argument \(float32\[8\]\)"):
            double(*arguments)
    with pytest.raises(errors.InvalidArgumentError, match="no names"):
        double(x=X)


def test_arguments_are_checked_when_the_plugin_has_no_optimized_program(fake):
    exe = xlaplug.create_client(fake).compile(DOUBLE)
    with pytest.raises(errors.InvalidArgumentError, match=r"takes float32\[8\]"):
        exe(np.zeros((2, 4), np.int32))


@pytest.mark.parametrize(
    ("tensor", "value", "expected"),
    [
        ("f32", 1.5, 3),
        ("f32", 2, 4),
        ("i8", 3, 6),
        ("bf16", 0.5, 1),
        ("2xi32", [1, 2], [2, 4]),
        ("2xui64", [2**63 + 1, 1], [2, 2]),
        ("f64", 10**20, 2e20),
        ("complex<f32>", 1, 2),
        ("i1", True, True),
        ("0xi8", [], []),
        ("f16", np.inf, np.inf),
    ],
)
def test_python_numbers_take_the_dtype_of_the_parameter(cpu, tensor, value, expected):
    assert np.asarray(cpu.compile(program(tensor))(value)[0]).tolist() == expected


@pytest.mark.parametrize(
    ("tensor", "value"),
    [
        ("i32", 1.5),
        ("i8", 300),
        ("ui8", -1),
        ("i4", 9),
        ("f16", 1e9),
        ("f32", 1j),
        ("f32", "1"),
        ("f4E2M1FN", 1e3),
        ("f8E4M3FN", np.inf),
        ("ui64", -1),
        ("i64", 2**63),
        ("i1", 2),
        ("1x1xf32", [np.zeros(1)]),
        ("2x1xf32", [[1], [2, 3]]),
    ],
)
def test_python_numbers_that_do_not_fit_are_refused(cpu, tensor, value):
    with pytest.raises(errors.InvalidArgumentError, match="Argument 0"):
        cpu.compile(program(tensor))(value)


@pytest.mark.parametrize("plugin", ["cpu", "fake"])
def test_deleted_buffer(cpu, fake, plugin):
    client = cpu if plugin == "cpu" else xlaplug.create_client(fake)
    exe, x = client.compile(DOUBLE), client.put(X)
    x.delete()
    x.delete()
    assert (x.is_deleted(), x.shape) == (True, (8,))
    for use in (exe, np.asarray, client.put, type(x).block_until_ready, type(x).is_ready):
        with pytest.raises(errors.FailedPreconditionError, match=r"was deleted\. Put"):
            use(x)


def test_donated_buffer(cpu):
    exe = cpu.compile(DOUBLE.replace("f32>)", "f32> {tf.aliasing_output = 0 : i32})", 1))
    x = cpu.put(X)
    np.testing.assert_array_equal(exe(x)[0], X + X)
    for use in (exe, np.asarray):
        with pytest.raises(errors.FailedPreconditionError, match="donated"):
            use(x)


def test_buffers_and_devices_of_another_client_are_refused(cpu, double):
    other = xlaplug.create_client("cpu")
    for use in (
        lambda: double(other.put(X)),
        lambda: cpu.put(X, other.devices[0]),
        lambda: cpu.compile(DOUBLE, device=other.devices[0]),
    ):
        with pytest.raises(errors.InvalidArgumentError, match="another client"):
            use()
    with pytest.raises(errors.InvalidArgumentError, match="not a device"):
        cpu.put(X, 0)


def test_a_program_runs_where_its_buffers_are(cpu):
    exe = cpu.compile(ADD)
    for device in cpu.devices:
        (y,) = exe(X, cpu.put(X, device))
        assert y.device == device
        np.testing.assert_array_equal(exe(y, y)[0], 4 * X)
    with pytest.raises(errors.InvalidArgumentError, match=r"1 is on device 2 but .* device 1"):
        exe(cpu.put(X, cpu.devices[1]), cpu.put(X, cpu.devices[2]))


def test_a_program_pinned_to_a_device(cpu):
    exe = cpu.compile(DOUBLE, device=cpu.devices[3])
    assert exe(X)[0].device.id == 3
    with pytest.raises(errors.InvalidArgumentError, match=r"on device 0 but .* device 3"):
        exe(cpu.put(X))


def test_threads_share_a_client(cpu, double):
    def work(n):
        return np.asarray(double(cpu.put(X + n, cpu.devices[n % 4]))[0])[0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(400))) == list(range(0, 800, 2))


def test_devices_and_memories(cpu):
    device = cpu.devices[1]
    assert (device.id, device.kind, device.process_index) == (1, "cpu", cpu.process_index)
    assert device.default_memory in device.memories
    assert device.default_memory.kind == "device"
    assert len({*cpu.devices, *cpu.devices}) == 4


def test_results_that_were_not_unpacked(double):
    with pytest.raises(errors.InvalidArgumentError, match="tuple of buffers"):
        double(double(X))
