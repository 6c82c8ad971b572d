import ctypes
import os
import subprocess

import pytest

from support.environments import build_library
from support.processes import run_python
from support.programs import DOUBLE
from xlaplug import layer

# A sanitizer's runtime must stay the first library.
PRELOAD = f"{os.environ.get('LD_PRELOAD', '')} {layer.preload_path()}".strip()


def call(caller, library, **variables):
    env = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    return subprocess.run([caller, library, "none"], env=env, capture_output=True, text=True)


@pytest.mark.parametrize("plugin", ["cpu", "newer"])
def test_short_structs_are_refused_without_the_layer_and_work_with_it(
    caller, cpu_library, make_fake, plugin
):
    library = cpu_library if plugin == "cpu" else make_fake(MINOR=200, REQUIRED_TAIL=64)
    assert "error: " in call(caller, library).stdout
    for result in (
        call(caller, layer.library_path(), XLAPLUG_LAYER_PLUGIN=library),
        call(caller, library, LD_PRELOAD=PRELOAD),
    ):
        assert (result.returncode, result.stdout) == (0, "16\n" if plugin == "cpu" else "8\n")


@pytest.mark.parametrize(
    ("library", "message"),
    [
        ("", "Set XLAPLUG_LAYER_PLUGIN"),
        ("/none.so", "No such file"),
        ("libm.so.6", "GetPjrtApi"),
        (layer.library_path(), "the layer itself"),
    ],
    ids=range(4),
)
def test_the_layer_without_a_plugin(caller, library, message):
    result = call(caller, layer.library_path(), XLAPLUG_LAYER_PLUGIN=library)
    assert (result.returncode, message in result.stdout) == (3, True), result.stdout


def test_several_plugins_are_wrapped_and_unknown_slots_are_kept(cpu_library, tmp_path):
    source = """
        static long later(long x) { return x + 1; }
        static void* table[200] = {(void*)1600, (void*)0x1234, (void*)24, 0, 0, later};
        void* GetPjrtApi() { table[190] = table[199] = later; return table; }
    """
    future = build_library(tmp_path / "libfuture.so", source)
    open_plugin = ctypes.CDLL(str(layer.library_path())).XlaplugLayerOpen
    open_plugin.restype = ctypes.POINTER(ctypes.c_size_t)
    real_entry = ctypes.CDLL(str(future)).GetPjrtApi
    real_entry.restype = open_plugin.restype
    real, ours = real_entry(), open_plugin(bytes(future))
    assert [i for i in range(200) if ours[i] != real[i]] == [5]
    assert open_plugin(cpu_library.encode())[5] != ours[5] == open_plugin(bytes(future))[5]


@pytest.mark.parametrize(("minor", "unstated"), [(39, 0), (47, 1), (48, 2), (55, 4), (57, 0)])
def test_the_slots_that_an_old_table_leaves_out_of_its_size(tmp_path, minor, unstated):
    source = f"""
        static long table[110] = {{808, 0, 24, 0, {minor}L << 32}};
        void* GetPjrtApi() {{
          for (int i = 5; i < 110; ++i) table[i] = (long)GetPjrtApi;
          return table;
        }}
    """
    # This needs its own process, because the layer can wrap only a few plugins.
    script = f"""
        import ctypes, xlaplug.layer
        open_plugin = ctypes.CDLL(str(xlaplug.layer.library_path())).XlaplugLayerOpen
        open_plugin.restype = ctypes.POINTER(ctypes.c_size_t)
        table = open_plugin({bytes(build_library(tmp_path / "libold.so", source))!r})
        print(table[0], sum(map(bool, table[101:110])))
    """
    result = run_python(script, bare=True)
    assert result.stdout == f"808 {unstated}\n", result.stderr


def test_the_preload_does_not_change_other_lookups(tmp_path):
    """RTLD_NEXT and RTLD_DEFAULT depend on the caller, which a wrapper of dlsym could hide."""
    second = build_library(tmp_path / "libsecond.so", "int which() { return 2; }")
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        int which() { return 1; }
        int ask(int next) { return ((int (*)())dlsym(next ? RTLD_NEXT : RTLD_DEFAULT, "which"))(); }
    """
    first = build_library(
        tmp_path / "libfirst.so", source, needs=[second], flags=[f"-Wl,-rpath,{tmp_path}"]
    )
    script = f"""
        import ctypes
        ask = ctypes.CDLL({str(first)!r}).ask
        print(ask(0), ask(1), hasattr(ctypes.CDLL({str(second)!r}), "GetPjrtApi"))
        print(float(np.asarray(xlaplug.create_client().compile({DOUBLE!r})([1] * 8)[0])[0]))
    """
    result = run_python(script, LD_PRELOAD=PRELOAD)
    assert result.stdout == "1 2 False\n2.0\n", result.stderr
    without_preload = {**os.environ, "LD_PRELOAD": ""}
    needs = subprocess.check_output(["ldd", layer.preload_path()], env=without_preload, text=True)
    assert "libc.so" in needs
    assert "libstdc++" not in needs
