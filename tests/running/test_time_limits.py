"""XLA's own time limits do not abort a program whose device is late."""

import re
import shutil
import signal

import pytest

from support.processes import output_of, run_python
from support.programs import DOUBLE
from xlaplug import layer
from xlaplug._runtime.time_limits import limits_in

LIMIT = "xla_cpu_collective_call_terminate_timeout_seconds"


def limit_in_force(folder, plugin="cpu", **variables):
    """Return the limit that the library has read. XLA dumps each option that was changed."""
    flags = {"xla_dump_to": str(folder)}
    output_of(f"xlaplug.create_client({plugin!r}).compile({DOUBLE!r}, flags={flags})", **variables)
    (options,) = folder.glob("*.debug_options")
    return int(re.search(rf"{LIMIT}: (\S+)", options.read_text())[1])


def test_the_limit_is_lifted(tmp_path):
    assert limit_in_force(tmp_path) == 2**31 - 1


def test_only_the_limits_that_a_library_names_in_full_are_found(tmp_path):
    other = "xla_gpu_executable_terminate_timeout"
    (tmp_path / "one").write_text(f"{other}_ms\0{LIMIT.replace('cpu', 'gpu')}\0{LIMIT}\0")
    (tmp_path / "two").write_text(f"{other}\0{LIMIT}")
    assert limits_in([tmp_path / "one"]) == [LIMIT]
    assert limits_in([tmp_path / "two", tmp_path / "absent"]) == [other]


def test_the_limit_is_lifted_behind_another_library(tmp_path, cpu_library):
    wrapper = shutil.copy(layer.library_path(), tmp_path / "libwrapper.so")
    assert limit_in_force(tmp_path, str(wrapper), XLAPLUG_LAYER_PLUGIN=cpu_library) == 2**31 - 1


@pytest.mark.parametrize("in_a_file", [False, True])
@pytest.mark.parametrize(
    ("flags", "expected"), [(f"--{LIMIT}=7", 7), (" --xla_cpu_enable_fast_math=false", 2**31 - 1)]
)
def test_the_users_flags_win(tmp_path, flags, expected, in_a_file):
    (tmp_path / "flags").write_text(f"{flags}\n")
    assert (
        limit_in_force(tmp_path, XLA_FLAGS=tmp_path / "flags" if in_a_file else flags) == expected
    )


@pytest.mark.parametrize("flags", [None, "--xla_cpu_enable_fast_math=false"])
def test_a_child_process_inherits_only_the_users_flags(flags):
    printed = output_of(
        f"xlaplug.create_client('cpu').compile({DOUBLE!r})",
        "os.system('echo ${XLA_FLAGS-None}')",
        **({"XLA_FLAGS": flags} if flags else {}),
    )
    assert printed == f"{flags}\n"


# The gate gives up after 30 seconds, so a late device passes it twice.
LATE_SUM = """
func.func @main(%x: TYPE, %is_late: tensor<i1>) -> TYPE {
  %y = "stablehlo.if"(%is_late) ({
    %0 = stablehlo.custom_call @test_gate(%x) {api_version = 4 : i32, backend_config = {}} : CALL
    %1 = stablehlo.custom_call @test_gate(%0) {api_version = 4 : i32, backend_config = {}} : CALL
    stablehlo.return %1 : TYPE
  }, {
    stablehlo.return %x : TYPE
  }) : (tensor<i1>) -> TYPE
  %sum = "stablehlo.all_reduce"(%y) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
  }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : CALL
  return %sum : TYPE
}""".replace("CALL", "(TYPE) -> TYPE").replace("TYPE", "tensor<2048xf32>")


def sum_with_a_late_device(handlers, seconds, **variables):
    script = f"""
        import ctypes, time
        client, library = xlaplug.create_client("cpu"), ctypes.CDLL({handlers!r})
        client.register_ffi_handler("test_gate", library.Gate)
        exe = client.compile({LATE_SUM!r}, replicas=2)
        library.SetGate(False, False)
        (sums,) = exe.run_per_device([np.ones(2048, "f")] * 2, [False, True])
        time.sleep({seconds})
        was_ready = sums[0].is_ready()
        library.SetGate(True, False)
        print(was_ready, np.asarray(sums[0]).sum())
    """
    return run_python(script, **variables)


def test_a_limit_that_the_user_sets_ends_the_process(handlers):
    flags = f"--{LIMIT}=1 --xla_cpu_collective_call_warn_stuck_timeout_seconds=1"
    assert sum_with_a_late_device(handlers, 25, XLA_FLAGS=flags).returncode == -signal.SIGABRT


@pytest.mark.slow
def test_a_collective_waits_for_a_device_that_is_later_than_xlas_limit(handlers):
    result = sum_with_a_late_device(handlers, 45)
    assert result.stdout == "False 4096.0\n", result.stderr
