"""A recording has each call's arguments as the plugin got them."""

import hashlib
import stat

import ml_dtypes
import numpy as np
import pytest

from support.fake import cxx
from support.programs import DOUBLE
from support.recordings import origins_of, record, values_of

START = """
import xlaplug
from support.programs import DOUBLE, SUM_OF_TWO_REPLICAS, program
client = xlaplug.create_client(os.environ.get("PLUGIN", "cpu"))
x = np.arange(8, dtype=np.float32)
"""
X = np.arange(8, dtype=np.float32)


@pytest.mark.parametrize("plugin", ["cpu", "jaxlib"])
def test_donated_arguments_and_their_sources(tmp_path, plugin):
    script = """
        double = client.compile(DOUBLE, donate=[0])
        y = client.put(x)
        for _ in range(3):
            (y,) = double(y)
        print(np.array(y)[1])
    """
    recording, summary, output = record(
        tmp_path, START, script, PLUGIN=plugin, flags=["--validate"]
    )
    assert (output, recording.gaps, summary["violations"]) == ("8.0\n", [], [])
    assert [values_of(call) for call in recording.calls] == [[[list(X * n)]] for n in (1, 2, 4)]
    assert [origins_of(call) for call in recording.calls] == [[None], [(1, 0)], [(2, 0)]]
    assert [call.program for call in recording.calls] == recording.programs * 3
    assert summary["recording"] == {
        **{"folder": str(tmp_path / "my rec"), "problem": None, "programs": 1, "calls": 3},
        **{"bytes": 10 * 4096, "gaps": [], "notes": []},
    }
    for path in [tmp_path / "my rec", *(tmp_path / "my rec").rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)


def test_element_types_and_shapes(tmp_path):
    arrays = {
        "2x3xi4": np.array([[-8, -1, 0], [1, 5, 7]], ml_dtypes.int4),
        "3xui2": np.array([3, 0, 2], ml_dtypes.uint2),
        "3xf4E2M1FN": np.array([-6, 0.5, 3], ml_dtypes.float4_e2m1fn),
        "2xbf16": np.array([1.5, -3e38], ml_dtypes.bfloat16),
        "2xi1": np.array([True, False]),
        "f64": np.array(0.1),
        "2x0x3xf32": np.zeros((2, 0, 3), np.float32),
        "1xcomplex<f64>": np.array([1 + 2j]),
        # These sizes lie around the hash's blocks.
        **{f"{n}xui8": (np.arange(n) * 7).astype(np.uint8) for n in (127, 128, 129, 256, 70001)},
    }
    cases = [(tensor, x.dtype.name, x.shape) for tensor, x in arrays.items()]
    for index, array in enumerate(arrays.values()):
        array.tofile(tmp_path / f"{index}.bin")
    script = f"""
        import ml_dtypes
        for index, (tensor, dtype, shape) in enumerate({cases}):
            array = np.fromfile({str(tmp_path)!r} + f"/{{index}}.bin", dtype).reshape(shape)
            client.compile(program(tensor, "%0 = stablehlo.optimization_barrier %x : TYPE"))(array)
    """
    recording = record(tmp_path, START, script).recording
    for call, array in zip(recording.calls, arrays.values(), strict=True):
        ((found,),) = call.arguments()
        assert (found.dtype, found.shape, found.tolist()) == (
            array.dtype,
            array.shape,
            array.tolist(),
        )
    for path in (tmp_path / "my rec/data").iterdir():
        assert hashlib.blake2b(path.read_bytes(), digest_size=32).hexdigest() == path.name


def test_equal_data_is_stored_once_and_a_reused_address_is_read_again(tmp_path):
    script = """
        double = client.compile(DOUBLE)
        for n in (1, 2, 1, 2, 3):
            double(client.put(x * n))[0].block_until_ready()
    """
    recording = record(tmp_path, START, script).recording
    assert [values_of(call)[0][0][1] for call in recording.calls] == [1, 2, 1, 2, 3]
    assert len(list((tmp_path / "my rec/data").iterdir())) == 2 + 3


def test_a_buffer_is_read_once(tmp_path, fake):
    script = """
        identity, weights = client.compile(DOUBLE), client.put(x)
        identity(weights)
        os.environ["FAKE_PJRT_FAULT"] = "PJRT_Buffer_ToHostBuffer:13"
        identity(weights)
        identity(client.put(x))
    """
    recording = record(tmp_path, START, script, PLUGIN=fake).recording
    assert [values_of(call) for call in recording.calls] == [[[list(X)]]] * 2
    (gap,) = recording.gaps
    assert "lacks call 3 of process" in gap
    assert "could not copy it to the host" in gap


def test_memory_that_the_program_changes(tmp_path):
    script = """
        import ctypes
        double = client.compile(DOUBLE)
        spare = np.zeros(24, np.float32)
        own = spare[-spare.ctypes.data % 64 // 4 :][:8]
        shared, (result,) = client.put(own, copy=False), double(x)
        for buffer in (shared, result):
            double(buffer)[0].block_until_ready()
        own[0] = 5
        view = np.from_dlpack(result)
        ctypes.c_float.from_address(view.ctypes.data).value = 7
        print([np.array(double(buffer)[0])[0].item() for buffer in (shared, result)])
    """
    recording, _, output = record(tmp_path, START, script)
    assert output == "[10.0, 14.0]\n"
    assert [values_of(call)[0][0][0] for call in recording.calls[1:]] == [0, 0, 5, 7]
    assert [origins_of(call) for call in recording.calls[1:]] == [[None], [(1, 0)], [None], [None]]


def test_shards_are_in_the_programs_order(tmp_path):
    script = """
        devices = [client.devices[i] for i in (3, 0, 2, 1)]
        grid = client.compile(DOUBLE, replicas=2, partitions=2, devices=devices)
        (first,) = grid.run_per_device([x + devices.index(device) for device in grid.devices])
        grid.run_per_device(first)
        client.compile(DOUBLE, device=devices[0])(first[grid.devices.index(devices[0])])
    """
    first, second, alone = record(tmp_path, START, script).recording.calls
    assert (first.program.replicas, first.program.partitions) == (2, 2)
    assert [shard[0] for shard in first.arguments()[0]] == [0, 1, 2, 3]
    assert [shard[0] for shard in second.arguments()[0]] == [0, 2, 4, 6]
    assert (second.sources, alone.sources) == ([(first, 0)], [None])


def test_threads(tmp_path):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        double = client.compile(DOUBLE, donate=[0])
        def work(n):
            y = client.put(x * 0 + n)
            for _ in range(20):
                (y,) = double(y)
        list(ThreadPoolExecutor(4).map(work, (1, 3, 5, 7)))
    """
    recording = record(tmp_path, START, script).recording
    assert ([call.number for call in recording.calls], recording.gaps) == (list(range(1, 81)), [])
    values = {call: values_of(call)[0][0][0] for call in recording.calls}
    assert sorted(values.values()) == sorted(n << i for n in (1, 3, 5, 7) for i in range(20))
    chained = [(call, call.sources[0][0]) for call in recording.calls if call.sources[0]]
    assert [values[call] / values[source] for call, source in chained] == [2] * 76


def test_an_argument_that_waits_for_the_caller_does_not_deadlock(tmp_path, handlers):
    script = f"""
        from support.gate import WIDTH, Gate
        gate = Gate(client, {handlers!r})
        (y,) = client.compile(program(f"{{WIDTH}}xf32"), donate=[0])(gate.pending())
        gate.open()
        print(np.array(y)[0])
    """
    recording, _, output = record(tmp_path, START, script)
    assert (output, recording.gaps) == ("4.0\n", [])
    assert set(values_of(recording.calls[-1])[0][0]) == {2}


def test_a_plugin_that_is_built_on_another(tmp_path, cpu_library):
    """The recording has the user's program once, and not what the plugin made of it."""
    (source := tmp_path / "shim.cc").write_text(f"""
        #include <dlfcn.h>
        #include <string>
        #include "pjrt_c_api.h"
        static const PJRT_Api* real;
        extern "C" const PJRT_Api* GetPjrtApi() {{
          void* entry = dlsym(dlopen("{cpu_library}", RTLD_NOW), "GetPjrtApi");
          real = reinterpret_cast<const PJRT_Api* (*)()>(entry)();
          static PJRT_Api table = *real;
          table.PJRT_Client_Compile = [](PJRT_Client_Compile_Args* args) {{
            const PJRT_Program* given = args->program;
            std::string code(given->code, given->code_size);
            code.replace(code.find(".add"), 4, ".multiply");
            PJRT_Program changed = *given;
            changed.code = code.data(), changed.code_size = code.size(), args->program = &changed;
            PJRT_Error* error = real->PJRT_Client_Compile(args);
            args->program = given;
            return error;
          }};
          return &table;
        }}""")
    cxx("-shared", source, "-ldl", "-o", shim := tmp_path / "libshim.so")
    script = "print(np.array(client.compile(DOUBLE)(x)[0])[3])"
    recording, _, output = record(tmp_path, START, script, PLUGIN=shim)
    assert (output, recording.gaps, len(recording.calls)) == ("9.0\n", [], 1)
    assert [program.code for program in recording.programs] == [DOUBLE.encode()]


def test_a_plugin_of_an_older_api(tmp_path, make_fake):
    recording = record(
        tmp_path, START, "client.compile(DOUBLE)(x)", PLUGIN=make_fake(MINOR=58)
    ).recording
    assert ([values_of(call) for call in recording.calls], recording.gaps) == ([[[list(X)]]], [])


def test_xlaplugs_cache_is_not_used_and_a_saved_executable_is_told_of(tmp_path, cpu):
    script = f"""
        for _ in range(2):
            client.compile(DOUBLE, cache={str(tmp_path / "cache")!r})(x)
        client.load({str(tmp_path / "saved")!r})(x)
    """
    cpu.compile(DOUBLE).save(tmp_path / "saved")
    recording = record(tmp_path, START, script).recording
    assert ([call.number for call in recording.calls], len(recording.programs)) == ([1, 2], 1)
    (gap,) = recording.gaps
    assert "lacks call 3 of process" in gap
    assert "loaded in compiled form" in gap
