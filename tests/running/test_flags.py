import pytest

from support.processes import run_python
from support.programs import DOUBLE

REFUSED_THEN_RUN = f"""
try:
    xlaplug.create_client("cpu").compile({DOUBLE!r})
except xlaplug.errors.InvalidArgumentError as error:
    print(error.variable, error._upstream)
del os.environ["XLA_FLAGS"]
print(np.asarray(xlaplug.create_client("cpu").compile({DOUBLE!r})(np.ones(8, "f"))[0]).sum())
"""


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--xla_cpu_enable_fast_math=false --xla_bogus", "Unknown flag in XLA_FLAGS: --xla_bogus"),
        ("--xla_cpu_enable_fast_math=maybe", "usage: --xla_cpu_enable_fast_math=maybe"),
        ("xla_no_dashes", 'did not start with a "--"'),
    ],
)
def test_a_bad_flag_is_an_error_and_the_process_continues(flags, cause):
    result = run_python(REFUSED_THEN_RUN, XLA_FLAGS=flags)
    assert result.stdout.startswith("XLA_FLAGS ")
    assert cause in result.stdout
    assert result.stdout.endswith("16.0\n")


def test_a_good_flag_takes_effect(tmp_path):
    named = f"module @mine {{ {DOUBLE} }}"
    result = run_python(
        f"xlaplug.create_client('cpu').compile({named!r})", XLA_FLAGS=f"--xla_dump_to={tmp_path}"
    )
    assert result.returncode == 0, result.stderr
    assert list(tmp_path.glob("*mine*"))


def test_the_trial_can_be_skipped():
    result = run_python(REFUSED_THEN_RUN, XLA_FLAGS="--xla_bogus", XLAPLUG_SKIP_FLAG_TRIAL="1")
    assert (result.returncode, result.stdout) == (1, "")


def test_blank_flags_are_ignored():
    assert run_python(f"xlaplug.create_client().compile({DOUBLE!r})", XLA_FLAGS=" ").returncode == 0


def test_the_jax_flag_sets_the_device_count():
    flags = "--xla_force_host_platform_device_count=3"
    result = run_python("print(len(xlaplug.create_client().devices))", XLA_FLAGS=flags)
    assert result.stdout == "3\n"


def test_a_trial_that_failed_before_reading_the_flags_is_repeated(fake):
    result = run_python(
        f"""
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print("trial"))
        for fault in ("PJRT_Client_Create:3", "PJRT_Client_Create:noisy"):
            os.environ["FAKE_PJRT_FAULT"] = fault
            try:
                xlaplug.create_client("{fake}")
            except xlaplug.Error:
                print("refused")
        """,
        XLA_FLAGS="--any",
    )
    assert "trial" in result.stdout.partition("refused")[2]


DISABLE, ENABLE_ONLY = "xla_disable_hlo_passes", "xla_enable_hlo_passes_only"


@pytest.mark.parametrize(
    ("variable", "flags", "named"),
    [
        ("", {DISABLE: "cse", ENABLE_ONLY: "dce"}, f"{DISABLE} from the compile flags and"),
        ("", {DISABLE: "cse", f"--{ENABLE_ONLY}": "dce"}, f"{ENABLE_ONLY} from the compile flags"),
        (f"--{DISABLE}=cse", {ENABLE_ONLY: "dce"}, f"{DISABLE} from XLA_FLAGS"),
        (f"--{DISABLE}=cse --{ENABLE_ONLY}=dce", {}, "XLA_FLAGS="),
    ],
)
def test_flags_that_exclude_each_other_are_an_error(variable, flags, named):
    compile_it = f"xlaplug.create_client('cpu').compile({DOUBLE!r}, flags={flags})"
    result = run_python(compile_it, XLA_FLAGS=variable)
    assert result.returncode == 1
    assert "InvalidArgumentError" in result.stderr
    assert named in result.stderr


def test_one_of_them_may_be_empty(cpu):
    exe = cpu.compile(DOUBLE, flags={DISABLE: "algsimp", ENABLE_ONLY: ""})
    assert exe.parameter_types == cpu.compile(DOUBLE).parameter_types


def test_one_of_them_may_be_in_both_places():
    compile_it = f"xlaplug.create_client('cpu').compile({DOUBLE!r}, flags={{{DISABLE!r}: 'dce'}})"
    assert run_python(compile_it, XLA_FLAGS=f"--{DISABLE}=cse").returncode == 0
