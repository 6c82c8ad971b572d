"""Traces a framework on the CPU plugin, and records the functions that it called in needs.json.

Run it with that framework's Python: python tests/conformance/record_needs.py jax|torch_xla|xlaplug
"""

import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

os.environ["TPU_SKIP_MDS_QUERY"] = "1"
sys.path.append(str(Path(__file__).parents[1]))

import xlaplug
from support.fake import cxx
from xlaplug import layer
from xlaplug._commands.trace import session
from xlaplug.conformance._abi import function_names

NEEDS = Path(__file__).parents[2] / "core/xlaplug/conformance/needs.json"
# Each workload puts arrays, compiles, runs, waits and reads.
WORKLOADS = {
    "jax": (
        "JAX",
        """
import jax, numpy as np
x = jax.device_put(np.ones((4, 4), np.float32))
y = jax.jit(jax.grad(lambda x: (x @ x).sum()))(x).block_until_ready()
np.asarray(jax.device_put(y, jax.devices()[1]))
""",
    ),
    "torch_xla": (
        "torch_xla",
        """
import torch, torch_xla
model = torch.nn.Linear(4, 4).to("xla")
model(torch.ones(2, 4).to("xla")).sum().backward()
torch_xla.sync()
model.weight.grad.cpu()
""",
    ),
    "xlaplug": (
        "xlaplug",
        """
import numpy as np, xlaplug
client = xlaplug.create_client()
exe = client.compile("func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }")
np.asarray(exe(client.put(np.float32(1)))[0])
""",
    ),
}


def main(package):
    title, code = WORKLOADS[package]
    library = xlaplug.get_plugin("cpu").library_path()
    with tempfile.TemporaryDirectory() as folder:
        # Off the CPU and without extensions, a framework calls what any plugin must have.
        plugin = build_off_cpu(library, Path(folder))
        os.environ.update(
            PJRT_LIBRARY_PATH=str(plugin), PJRT_DEVICE="LIBRARY", JAX_PLATFORMS="library"
        )
        command = [sys.executable, "-c", code]
        summary = session.trace(command, f"{folder}/t.json", validate=False, limit=1, stdout=1)
        assert summary["exit_status"] == 0
        called = sorted(x["name"] for x in summary["functions"] if not x["unimplemented"])
        optional = []
        for name in called:
            optional += [name] if runs_without(command, [*optional, name]) else []
    rows = {(x["framework"], x["version"]): x["functions"] for x in json.loads(NEEDS.read_text())}
    rows[title, version(package)] = [name for name in called if name not in optional]
    listed = [{"framework": f, "version": v, "functions": x} for (f, v), x in sorted(rows.items())]
    NEEDS.write_text(json.dumps(listed, indent=1) + "\n")


def runs_without(command, functions):
    """Only functions that the SDK leaves out are tried, because each one takes a run."""
    if f"ABSENT({functions[-1]})" not in (layer.include_path() / "xlaplug/sdk/slots.h").read_text():
        return False
    slots = " ".join(str(function_names().index(name[5:])) for name in functions)
    env = {**os.environ, "DEFECT": f"lacks {slots}"}
    return subprocess.run(command, env=env, capture_output=True).returncode == 0


def build_off_cpu(library, folder):
    source = Path(__file__).with_name("defects.cc")
    cxx("-shared", f"-DREAL_LIBRARY={json.dumps(library)}", source, "-ldl", "-o", folder / "lib.so")
    os.environ["OFF_THE_CPU"] = "1"
    return folder / "lib.so"


if __name__ == "__main__":
    main(sys.argv[1])
