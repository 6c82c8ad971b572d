"""A plugin gets the options from xlaplug that it gets from JAX. A new difference fails here."""

import shutil
import warnings

import numpy as np
import pytest

import xlaplug
from support import jax_options
from support.plugins import plugin_for
from support.programs import DOUBLE, program
from xlaplug import errors, layer
from xlaplug._programs.compile_options import JAX_FLAGS
from xlaplug._programs.storage import container

MAXIMUM = """
func.func @main(%x: tensor<3xf32>) -> tensor<f32> {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [0]
    : (tensor<3xf32>, tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}"""
WITH_NAN = np.array([1, np.nan, 2], np.float32)


@pytest.fixture(scope="module")
def recorder(tmp_path_factory):
    return jax_options.build_recorder(tmp_path_factory.mktemp("recorder"))


@pytest.fixture
def posing_as(recorder, cpu_library, tmp_path, monkeypatch):
    """The real CPU plugin under another platform name. Each test has its own copy."""

    def library(platform):
        monkeypatch.setenv("RECORDER_LIBRARY", cpu_library)
        monkeypatch.setenv("RECORDER_OUTPUT", str(tmp_path / "options"))
        monkeypatch.setenv("RECORDER_PLATFORM", platform)
        return shutil.copy(recorder, tmp_path)

    return library


@pytest.mark.parametrize("devices", [1, 2])
def test_the_options_for_the_cpu_are_jaxs(recorder, tmp_path, devices):
    theirs, ours = jax_options.compare(recorder, tmp_path, "cpu", devices=devices)
    assert ours == theirs
    assert ours["xla_cpu_enable_fast_min_max"].endswith("false")
    assert ours["xla_cpu_use_xnnpack"].endswith("false")


@pytest.mark.parametrize("parameters", [2000, 2001])
def test_the_options_for_a_platform_named_tpu_are_jaxs(recorder, tmp_path, parameters):
    theirs, ours = jax_options.compare(
        recorder, tmp_path, "cpu", parameters=parameters, RECORDER_PLATFORM="tpu"
    )
    assert ours == theirs
    assert ("parameter_is_tupled_arguments" in ours) == (parameters > 2000)


@pytest.mark.parametrize("way", ["name", "path", "class", "layer", "another platform"])
def test_a_maximum_keeps_a_nan(way, cpu_library, posing_as, tmp_path, monkeypatch):
    monkeypatch.setenv("XLAPLUG_LAYER_PLUGIN", cpu_library)
    ways = {
        "name": "cpu",
        "path": cpu_library,
        "class": plugin_for(cpu_library),
        "layer": shutil.copy(layer.library_path(), tmp_path),
        "another platform": posing_as("acme"),
    }
    assert np.isnan(float(xlaplug.create_client(ways[way]).compile(MAXIMUM)(WITH_NAN)[0]))


def test_a_caller_may_still_ask_for_the_fast_maximum(cpu):
    fast = cpu.compile(MAXIMUM, flags={"xla_cpu_enable_fast_min_max": True})
    assert float(fast(WITH_NAN)[0]) == 2


def test_an_entry_that_was_cached_without_jaxs_flags_is_not_used(cpu, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.delitem(JAX_FLAGS, "xla_cpu_enable_fast_min_max")
        old = xlaplug.create_client("cpu").compile(MAXIMUM, cache=tmp_path)
    assert float(old(WITH_NAN)[0]) == 2
    made = [cpu.compile(MAXIMUM, cache=tmp_path) for _ in range(2)]
    assert [exe.from_cache for exe in made] == [False, True]
    assert all(np.isnan(float(exe(WITH_NAN)[0])) for exe in made)


def test_a_program_that_an_earlier_release_compiled_wrongly_loads_with_a_warning(cpu):
    def saved_earlier(text):
        header, payload = container.unpack(cpu.compile(text).serialize())
        del header["has_jax_flags"], header["tupled"]
        return container.pack(header, payload)

    saved = saved_earlier(MAXIMUM)
    for _ in range(2):
        with pytest.warns(UserWarning, match="may ignore a NaN. Compile the program again"):
            exe = cpu.load(saved)
        assert float(exe([1, 3, 2])[0]) == 3
        saved = exe.serialize()
    dynamic = "tensor<?xf32, #stablehlo.bounds<4>>"
    resize = f"""func.func @main(%x: tensor<4xf32>, %n: tensor<i32>) -> {dynamic} {{
        %0 = stablehlo.set_dimension_size %x, %n, dim = 0
            : (tensor<4xf32>, tensor<i32>) -> {dynamic}
        return %0 : {dynamic} }}"""
    with pytest.warns(UserWarning, match="a dynamic size outside its bound may crash it"):
        cpu.load(saved_earlier(resize))
    with warnings.catch_warnings(action="error"):
        cpu.load(saved_earlier(DOUBLE))
        cpu.load(cpu.compile(MAXIMUM).serialize())


def test_a_callers_mistake_in_the_flag_does_not_turn_the_default_off():
    client = xlaplug.create_client("cpu")
    with pytest.raises(errors.InvalidArgumentError, match="xla_cpu_enable_fast_min_max"):
        client.compile(MAXIMUM, flags={"xla_cpu_enable_fast_min_max": "maybe"})
    assert np.isnan(float(client.compile(MAXIMUM)(WITH_NAN)[0]))


def test_a_compiler_that_lacks_a_default_flag_compiles_and_loads(monkeypatch):
    flags = {"xla_cpu_enable_fast_min_max": False, "xla_another_flag": False, "xla_a_third": False}
    monkeypatch.setattr("xlaplug._programs.compile_options.JAX_FLAGS", flags)
    saved = xlaplug.create_client("cpu").compile(MAXIMUM).serialize()
    assert np.isnan(float(xlaplug.create_client("cpu").load(saved)(WITH_NAN)[0]))


def test_a_compiler_that_is_not_xla_gets_none_of_its_flags(fake, posing_as, tmp_path, monkeypatch):
    library = posing_as("acme")
    monkeypatch.setenv("RECORDER_LIBRARY", str(fake))
    xlaplug.create_client(library).compile(DOUBLE)
    assert b"xla_" not in (tmp_path / "options").read_bytes()


def last_minus_first(count, attributes="", shape="4xf32"):
    parameters = ", ".join(f"%x{index}: tensor<{shape}> {attributes}" for index in range(count))
    text = program(shape, f"%0 = stablehlo.subtract %x{count - 1}, %x0 : TYPE")
    return text.replace(f"%x: tensor<{shape}>", parameters)


def test_a_tupled_program_is_called_checked_and_saved_like_any_other(posing_as):
    client = xlaplug.create_client(posing_as("tpu"))
    compiled = client.compile(last_minus_first(2001), donate=2000)
    for exe in (compiled, client.load(compiled.serialize())):
        assert "get-tuple-element" in exe.optimized_program()
        assert (exe.donated, exe.parameter_types) == ((2000,), (("float32", (4,)),) * 2001)
        arguments = [client.put(np.full(4, index, np.float32)) for index in range(2001)]
        with pytest.raises(errors.InvalidArgumentError, match="2001"):
            exe(*arguments[1:])
        assert np.asarray(exe(*arguments)[0]).tolist() == [2000] * 4
        assert [x.is_deleted() for x in arguments[-2:]] == [False, True]


def test_a_tupled_program_on_several_devices_knows_its_shards(cpu_library):
    client = xlaplug.create_client(plugin_for(cpu_library, max_flat_parameters=2))
    text = last_minus_first(3, '{mhlo.sharding = "{devices=[2]<=[2]}"}')
    exe = client.compile(text, partitions=2)
    assert "get-tuple-element" in exe.optimized_program()
    assert exe.parameter_types == (("float32", (2,)),) * 3
    (results,) = exe.run_per_device(*([np.full(2, x, np.float32)] * 2 for x in (1, 2, 5)))
    assert np.asarray(results[0]).tolist() == [4] * 4


@pytest.mark.parametrize("limit", [0, "2000"])
def test_the_limit_on_parameters_is_checked(fake, limit):
    with pytest.raises(errors.InvalidArgumentError, match=r"AcmePlugin\.max_flat_parameters"):
        xlaplug.create_client(plugin_for(fake, max_flat_parameters=limit))
