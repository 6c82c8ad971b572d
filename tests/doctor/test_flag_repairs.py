"""The commands that mend a variable keep all of the user's text, or say what they leave out."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlaplug
from support.environments import build_library, examine, paste
from support.processes import run_python
from xlaplug._doctor import settings
from xlaplug._doctor.flags import flag_syntax, refused_flags, without_dumps
from xlaplug.checks import shell
from xlaplug.checks._flag_text import as_meant

DUMP, MATH = "--xla_dump_to", "--xla_cpu_enable_fast_math"
THREADS = "intra_op_parallelism_threads=1"
COMPILE = """
    import xlaplug
    from xlaplug._programs.self_test import SELF_TEST
    xlaplug.create_client("cpu").compile(SELF_TEST)
"""


def only_finding(text):
    os.environ["XLA_FLAGS"] = text
    (finding,) = flag_syntax(["XLA_FLAGS"])
    return finding


@pytest.mark.parametrize("name", ["my dir", 'Ann\'s  "new" run - 2'])
def test_xla_dumps_into_the_whole_path(tmp_path, name):
    folder = tmp_path / "dumps" / name
    paste(only_finding(f"{DUMP}={folder} --xla_dump_hlo_as_proto").command)
    assert run_python(COMPILE, XLAPLUG_SKIP_FLAG_TRIAL=1).returncode == 0
    assert list(folder.parent.iterdir()) == [folder]
    assert list(folder.glob("*.pb")), "the flag after the path had no effect"


@pytest.mark.parametrize(
    "written",
    [
        f"{DUMP}=/a/my dir {MATH}=true",
        f"{DUMP}=/a/my\\ dir {MATH}=true",
        f"{DUMP} /a/my dir {MATH} true",
        f"{DUMP} = '/a/my dir' {MATH}= true",
        f'{DUMP}=/a/"my dir" {MATH}=true',
        f"{DUMP}=\u201c/a/my dir\u201d {MATH}=true",
        f"{DUMP}='/a/my dir {MATH}=true",
        f"'{DUMP}=/a/my dir' '{MATH}=true'",
        f'"{DUMP}=/a/my dir {MATH}=true"',
        f"{DUMP}=/a/my dir, {MATH}=true",
        f"{DUMP}='/a/my dir';{MATH}=true",
        f"{DUMP}=/a/my dir{MATH}=true",
        f"{DUMP[2:]}=/a/my dir \u2014{MATH[2:]}=true",
    ],
)
def test_ways_to_write_a_path(written):
    paste(only_finding(written).command)
    assert os.environ["XLA_FLAGS"] == f"{DUMP}='/a/my dir' {MATH}=true"
    assert list(flag_syntax(["XLA_FLAGS"])) == []


@pytest.mark.parametrize(
    "text",
    [
        f"{DUMP}='/a/my dir' {MATH}",
        f'{DUMP}="/a/it\'s \\"b\\""',
        f"{DUMP}=/a/it's",
        f"{DUMP}= {MATH}=true",
        f"{MATH}=true\n\t{MATH}=true",
        "--xla_dump_hlo_pass_re=.*,;",
        "--xla_disable_hlo_passes=a,b --xla_disable_hlo_passes=c",
        "--xla_gpu_enable_command_buffer=FUSION --xla_gpu_enable_command_buffer=+CUBLAS",
    ],
)
def test_right_flags_get_no_finding(text):
    os.environ["XLA_FLAGS"] = text
    assert list(flag_syntax(["XLA_FLAGS"])) == []


@given(st.lists(st.sampled_from([DUMP, f"{DUMP}=", "xla_k=", "p", "/q", "7", *" '\",;=-\\"])))
def test_no_letter_is_lost(parts):
    text = "".join(parts)
    flags, strays = as_meant(text)
    assert sorted(filter(str.isalnum, "".join(flags + strays))) == sorted(filter(str.isalnum, text))


def test_a_word_that_is_no_flag_is_named_when_it_is_left_out():
    harmless = only_finding(f"{DUMP}=/a {THREADS}")
    assert (harmless.severity, harmless.fix) == ("warning", f"Remove {THREADS!r}.")
    hiding = only_finding(f"{DUMP}=/a {THREADS} {MATH}=true")
    assert hiding.severity == "error" and f"leaves out {THREADS!r}" in hiding.fix
    paste(hiding.command)
    assert os.environ["XLA_FLAGS"] == f"{DUMP}=/a {MATH}=true"


def test_a_file_of_flags(tmp_path):
    file = tmp_path / "my flags"
    assert "nor a file" in only_finding(str(file)).message
    file.write_text(f"{MATH}=true\n--xla_no_such=1\n")
    assert list(flag_syntax(["XLA_FLAGS"])) == []
    (refused,) = refused_flags(["XLA_FLAGS"], "Unknown flag in XLA_FLAGS: --xla_no_such=1", "cpu")
    assert str(file) in refused.message and refused.command.endswith(f"={MATH}=true")
    paste(shell.set_flag("XLA_FLAGS", "xla_no_such", 2))
    assert os.environ["XLA_FLAGS"] == f"{MATH}=true --xla_no_such=2"


def test_a_new_flag_goes_where_xla_reads_it():
    os.environ["XLA_FLAGS"] = f"{DUMP}=/my dir --xla_old=/an old {THREADS}"
    paste(shell.set_flag("XLA_FLAGS", "xla_old", "/a new"))
    assert os.environ["XLA_FLAGS"] == f"{DUMP}='/my dir' --xla_old='/a new' {THREADS}"


def test_the_probe_gets_no_part_of_a_dump_path():
    os.environ["XLA_FLAGS"] = f"{DUMP}=/my dir"
    assert without_dumps() == {"XLA_FLAGS": ""}


@pytest.mark.parametrize(
    ("bad", "said", "mended"),
    [
        (f"{MATH}=maybe", "is not valid", ""),
        (f"{MATH}s=true", f"misspelling of {MATH}.", f" {MATH}=true"),
    ],
)
def test_only_the_refused_flag_changes(bad, said, mended):
    good = "--xla_dump_hlo_pass_re='a b'"
    os.environ["XLA_FLAGS"] = f"{good} {bad}"
    paste(examine("cpu").only("flag-refused", f"because of {bad} in", said).command)
    assert os.environ["XLA_FLAGS"] == good + mended


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--xla-dump-to=/a", f"misspelling of {DUMP}."),
        ("--force_host_platform_device_count=2", "of --xla_force_host_platform_device_count."),
        (DUMP, "needs a value"),
        ("--xla_gpu_enable_async_collectives=true", "removed"),
        ("--xla_tpu_enable_fast_math=true", None),
    ],
)
def test_what_is_known_of_an_unknown_flag(cpu_library, flag, said):
    os.environ["XLA_FLAGS"] = flag
    complaint = f"Unknown flag in XLA_FLAGS: {flag}"
    (finding,) = refused_flags(["XLA_FLAGS"], complaint, "cpu", cpu_library)
    assert said in finding.message if said else finding.message.endswith("in XLA_FLAGS.")


def test_create_client_suggests_the_spelling():
    assert f"misspelling of {DUMP}." in run_python(COMPILE, XLA_FLAGS=f"{DUMP}o=/a").stderr


def test_a_bad_device_count_leaves_the_other_flags():
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count=0 {MATH}=true"
    (finding,) = settings.option_variables(xlaplug.get_plugin("cpu"), True)
    paste(finding.command)
    assert os.environ["XLA_FLAGS"] == f"{MATH}=true"


@pytest.mark.parametrize(
    ("written", "named"),
    [
        ("allocator=bfc; preallocate:false", "name:value;name:value"),
        ("allocator:bfc,lanes:4,preallocate:false", "does not take lanes."),
    ],
)
def test_jaxs_options_keep_the_good_pairs(written, named):
    os.environ["JAX_PJRT_CLIENT_CREATE_OPTIONS"] = written
    (finding,) = settings.jax_options("cuda", xlaplug.get_plugin("cuda"))
    paste(finding.command)
    assert named in finding.message
    assert os.environ["JAX_PJRT_CLIENT_CREATE_OPTIONS"] == "allocator:bfc;preallocate:false"


def test_preloading_from_a_folder_with_a_space(tmp_path):
    library = build_library(tmp_path / "my libs/libacme.so")

    def is_loaded():
        return bytes(library) in subprocess.check_output(["cat", "/proc/self/maps"])

    os.environ["LD_PRELOAD"] = "libm.so.6 libdl.so.2"
    paste(shell.prepend("LD_PRELOAD", [library]))
    assert is_loaded()
    paste(shell.remove_entry("LD_PRELOAD", library))
    assert not is_loaded() and os.environ["LD_PRELOAD"] == "libm.so.6:libdl.so.2"
