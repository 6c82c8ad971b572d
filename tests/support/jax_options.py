"""Compares the compile options that JAX and xlaplug send to a plugin for the same program."""

import json
import os
from pathlib import Path

import numpy as np

from support.fake import cxx
from support.processes import output_of_support

# What JAX and xlaplug send differently, and why that changes no result.
HARMLESS = {
    "allow_in_place_mlir_modification": "It saves the plugin a copy of the parsed program.",
    "allow_spmd_sharding_propagation_to_output": "Callers rely on the program's own shardings.",
    "allow_spmd_sharding_propagation_to_parameters": "The same.",
    "process_count": "Only sharded autotuning reads it, and the CUDA plugin fills it in.",
    "xla_detailed_logging": "It only logs.",
}
HARMLESS_ON_ONE_DEVICE = {
    "use_spmd_partitioning": "There is nothing to partition.",
    "use_shardy_partitioner": "The same.",
}
HARMLESS_ON_AN_ACCELERATOR = {"xla_cpu_use_xnnpack": "Only the CPU's compiler reads it."}


def build_recorder(folder):
    source = Path(__file__).with_name("options_recorder.cc")
    cxx("-shared", source, "-ldl", "-o", folder / "librecorder.so")
    return folder / "librecorder.so"


def compare(recorder, folder, plugin, *, devices=1, parameters=1, **variables):
    """Return JAX's fields and xlaplug's, without the harmless differences."""
    arguments = f"{str(recorder)!r}, {plugin!r}, {devices}, {parameters}"
    printed = output_of_support(
        f"from support.jax_options import report; report({arguments})",
        JAX_PLATFORMS="recorder",
        RECORDER_OUTPUT=folder / "options",
        **variables,
    )
    harmless = HARMLESS | (HARMLESS_ON_ONE_DEVICE if devices == 1 else {})
    if plugin != "cpu" or "RECORDER_PLATFORM" in variables:
        harmless |= HARMLESS_ON_AN_ACCELERATOR
    return [{x: v for x, v in sent.items() if x not in harmless} for sent in json.loads(printed)]


def report(recorder, name, devices, parameters):
    """Run this in a new process, because JAX starts its platforms once."""
    import jax
    import jaxlib
    from jaxlib.xla_client import CompileOptions

    import xlaplug.jax
    from support.xla_protos import compile_options_class, fields_of

    xlaplug.register_plugin("recorder", _behind_recorder(xlaplug.get_plugin(name), recorder))
    xlaplug.jax.register_platform("recorder")
    recorded = Path(os.environ["RECORDER_OUTPUT"])
    decode = compile_options_class(Path(jaxlib.__file__).with_name("libjax_common.so")).FromString

    mesh = jax.sharding.Mesh(jax.devices()[:devices], "x")
    split = jax.NamedSharding(mesh, jax.P("x")) if devices > 1 else None
    function = jax.jit(lambda *x: x[0] + x[-1], in_shardings=split, keep_unused=True)
    lowered = function.lower(*[np.ones(4, np.float32)] * parameters)
    lowered.compile()
    theirs = decode(recorded.read_bytes())

    xlaplug.create_client("recorder").compile(lowered.as_text())
    # JAX sends all of XLA's debug options, and xlaplug only its changes to the plugin's defaults.
    # Reading the attribute fills in the defaults of JAX's own release.
    completed = CompileOptions.ParseFromString(recorded.read_bytes())
    assert completed.executable_build_options.debug_options
    ours = decode(completed.SerializeAsString())
    for sent in (theirs, ours):
        for flag, override in sent.env_option_overrides.items():
            value = getattr(override, override.WhichOneof("value"))
            setattr(sent.executable_build_options.debug_options, flag, value)
        sent.ClearField("env_option_overrides")
        if name == "cpu":
            # The layer replaces the kind of fusion that this plugin lacks, and would ignore.
            kinds = sent.executable_build_options.debug_options.xla_cpu_experimental_ynn_fusion_type
            kinds[:] = sorted(set(kinds) - {5})
    print(json.dumps([fields_of(theirs), fields_of(ours)]))


def _behind_recorder(plugin, recorder):
    library = Path(plugin.library_path())
    os.environ["RECORDER_LIBRARY"] = str(library)

    class Recorded(type(plugin)):
        def library_path(self):
            return recorder

        def before_load(self, _):
            super().before_load(library)

        def compile_flags(self, _):
            return super().compile_flags(library)

    return Recorded()
