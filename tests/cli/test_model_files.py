"""`run`, `compile` and `diff` on exported models, and on arrays with names."""

import os
import zipfile
from importlib.util import find_spec
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec
from safetensors import deserialize
from safetensors.numpy import load_file, save_file

from support.command_line import call_cli, call_cli_without_child
from support.processes import document_of, output_of
from support.programs import SUM_OF_TWO_REPLICAS, program
from xlaplug._programs.storage import container

# All have one shape, so that only their names tell them apart.
A, B, X = np.random.default_rng(0).normal(size=(3, 4, 4)).astype(np.float32)
PARAMS = {"layers": [{"a": A}], "b": B}


def function(params, x):
    return {"y": x @ params["layers"][0]["a"] - params["b"][0], "more": (x.T,)}


def export(path, x, **shardings):
    jitted = jax.jit(function, **shardings)
    Path(path).write_bytes(jax.export.export(jitted, platforms=["cpu"])(PARAMS, x).serialize())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    export(folder / "m.jax", jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 4"), "f"))
    lowered = jax.jit(function).lower(PARAMS, X)
    (folder / "m.mlir").write_text(lowered.as_text(debug_info=True))
    (folder / "bare.mlir").write_text(lowered.as_text())
    (folder / "m.hlo").write_text(lowered.as_text("hlo"))
    (folder / "debug.hlo").write_text(lowered.as_text("hlo", debug_info=True))
    save_file({"layers.0.a": A, "b": B}, folder / "w.safetensors")
    np.savez_compressed(folder / "w.npz", **{"params/b": B, "params/layers/0/a": A})
    np.save(folder / "in.npy", X)
    np.save(folder / "wide.npy", np.ones((4, 5), "f"))
    return folder


@pytest.fixture(autouse=True)
def files(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in folder.iterdir():
        Path(path.name).symlink_to(path)


def succeeds(line):
    result = call_cli_without_child(*line.split())
    assert (result.returncode, result.stderr) == (0, "")
    return result


def fails(line):
    result = call_cli_without_child(*line.split())
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def assert_right(y, x=X):
    np.testing.assert_allclose(y, function(PARAMS, x)["y"], atol=1e-5)


@pytest.mark.parametrize("name", ["m.jax", "m.mlir", "m.hlo", "debug.hlo"])
def test_weights_are_matched_by_name(name):
    outputs = document_of(succeeds(f"run {name} in.npy w.safetensors --json"))["outputs"]
    assert_right(outputs[1]["values"])
    assert [x.get("name") for x in outputs] == ([None] * 2 if "hlo" in name else ["more.0", "y"])


@pytest.mark.parametrize(("name", "load"), [("o.npz", np.load), ("o.safetensors", load_file)])
def test_results_keep_their_names_and_the_batch_comes_from_the_input(name, load):
    np.save("three.npy", X[:3].astype(np.float64))
    assert (
        "output 1 (y): float32[3,4]"
        in succeeds(f"run m.jax w.npz x=three.npy --output {name}").stdout
    )
    assert_right(load(name)["y"], X[:3])
    np.testing.assert_array_equal(load(name)["more.0"], X[:3].T)


@pytest.mark.parametrize(
    ("element", "dtype", "code"),
    [
        ("bf16", ml_dtypes.bfloat16, "BF16"),
        ("f8E4M3FN", ml_dtypes.float8_e4m3fn, "F8_E4M3"),
        ("f8E5M2", ml_dtypes.float8_e5m2, "F8_E5M2"),
    ],
)
def test_narrow_floats_go_through_both_archives(element, dtype, code):
    Path("p.mlir").write_text(program(f"2x{element}"))
    np.savez("0.npz", np.array([1.5, -2], dtype))
    succeeds("run p.mlir 0.npz --output 1.safetensors")
    succeeds("run p.mlir 1.safetensors --output 2.npz")
    ((key, tensor),) = deserialize(Path("1.safetensors").read_bytes())
    assert (key, tensor["dtype"]) == ("output_0", code)
    assert np.load("2.npz")["output_0"].view(dtype).tolist() == [6, -8]


def test_a_result_that_safetensors_cannot_hold_replaces_nothing():
    Path("p.mlir").write_text(program("2xi4"))
    np.save("x.npy", np.ones(2, ml_dtypes.int4))
    Path("o.safetensors").write_text("earlier")
    assert "output_0 is int4" in fails("run p.mlir x.npy --output o.safetensors")
    assert Path("o.safetensors").read_text() == "earlier"


def test_results_replace_an_input_archive_only_as_its_new_values():
    np.savez("all.npz", a=A, b=B, x=X)
    assert "arrays that are not results" in fails("run m.jax all.npz --output all.npz")
    assert list(np.load("all.npz")) == ["a", "b", "x"]
    Path("p.mlir").write_text(program("4x4xf32"))
    np.savez("state.npz", X)
    succeeds("run p.mlir state.npz --output state.npz")
    np.testing.assert_array_equal(np.load("state.npz")["output_0"], 2 * X)


def test_a_later_description_of_the_call_is_refused_but_still_loads(cpu):
    succeeds("compile m.mlir --output m.bin")
    header, payload = container.unpack(Path("m.bin").read_bytes())
    header["call"]["format"] += 1
    Path("m.bin").write_bytes(container.pack(header, payload))
    assert "Upgrade xlaplug" in fails("run m.bin in.npy w.npz")
    assert_right(cpu.load("m.bin")(B, A, X)[1])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run m.jax w.npz", "Nothing was given for x"),
        ("run m.mlir in.npy", "remain for params.b, params.layers.0.a, x"),
        (
            "run m.jax w.npz wide.npy",
            "x is float32[4,5], but the model takes float32[batch,4].\nIt is wide.npy",
        ),
        ("run m.mlir w.npz wide.npy", "The input x, wide.npy, is float32[4,5]"),
        ("run bare.mlir w.npz in.npy", "debug_info=True"),
        ("run m.jax w.npz w.safetensors in.npy", "are for params.b"),
        ("run m.jax trap.npz", "x in trap.npz"),
        ("run m.jax trap.npz", "Save each array of numbers under its own path"),
        ("run m.jax weights.pt", "a pickle from torch.save"),
        ("run m.jax cut.safetensors", "Cannot read cut.safetensors"),
        ("run w.safetensors m.jax", "Name the program first"),
        ("run w.npz m.jax", "Name the program first"),
        ("compile m.jax", "x is float32[batch,4]. Give the sizes, as in --dim batch=8"),
        ("compile m.jax --dim b=2", "no dimension b"),
        ("compile m.jax --dim 2 --donate 3", "but the model has 3"),
        ("compile m.mlir --dim b=2", "Leave --dim out"),
        ("bench m.jax w.npz in.npy --dim batch=2", "already fix"),
    ],
)
def test_mistakes(line, words):
    np.savez("trap.npz", x=np.array([Trap()]))
    with zipfile.ZipFile("weights.pt", "w") as archive:
        archive.writestr("weights/data.pkl", "")
    Path("cut.safetensors").write_bytes(Path("w.safetensors").read_bytes()[:-1])
    assert words in fails(line)
    assert not Path("unpickled").exists()


def test_a_size_that_is_no_number_is_wrong_usage():
    assert call_cli("compile", "m.jax", "--dim", "batch=many").returncode == 2


def test_run_takes_flags():
    flags = "--flag xla_dump_to=dump --flag xla_dump_hlo_as_proto=1"
    succeeds(f"run m.mlir w.npz in.npy {flags}")
    assert list(Path("dump").glob("*.pb"))
    assert "xla_no_such" in fails("run m.mlir w.npz in.npy --flag xla_no_such=1")


@pytest.mark.parametrize("source", ["m.jax --dim batch=4 --donate 2", "m.mlir --donate 2"])
def test_a_saved_executable_keeps_the_names_and_still_loads(source, cpu):
    succeeds(f"compile {source} --output m.bin")
    succeeds("run m.bin in.npy w.npz --output o.npz")
    assert_right(np.load("o.npz")["y"])
    loaded = cpu.load("m.bin")
    assert loaded.donated == (2,)
    assert_right(loaded(B, A, X)[1])
    assert "already compiled" in fails("run m.bin in.npy w.npz --flag xla_dump_to=dump")


def test_a_sharded_model_runs_from_its_file_and_when_saved():
    mesh = AbstractMesh((2,), ("data",))
    whole, rows = (NamedSharding(mesh, PartitionSpec(*x)) for x in ((), ("data",)))
    export("s.jax", X, in_shardings=(whole, rows), out_shardings=rows)
    assert document_of(succeeds("compile s.jax --output s.bin --json"))["partitions"] == 2
    for name in ("s.jax", "s.bin"):
        assert_right(
            document_of(succeeds(f"run {name} w.npz in.npy --json"))["outputs"][1]["values"]
        )


def test_saved_replicas_take_stacked_arrays():
    Path("sum.hlo").write_text(SUM_OF_TWO_REPLICAS)
    np.save("x.npy", np.stack([np.ones(8, "f"), np.full(8, 2, "f")]))
    succeeds("compile sum.hlo --output sum.bin")
    assert (
        document_of(succeeds("run sum.bin x.npy --json"))["outputs"][0]["values"] == [[3] * 8] * 2
    )


def test_diff_takes_a_model():
    report = document_of(call_cli("diff", "m.jax", "--dim", "batch=3", "--plugin", "cpu", "--json"))
    assert (report["agree"], report["calls"]["compared"]) == (True, 2)
    assert "stablehlo.dot_general" in [x["operation"] for x in report["operators"]]


def test_a_snapshot_has_its_inputs_and_one_can_be_replaced():
    script = """
        import jax
        x = np.arange(4, dtype="f").reshape(2, 2)
        jax.jit(lambda x, y: ((x - y).T * 2, x))(x, np.ones_like(x))[0].block_until_ready()
    """
    dump = "--xla_dump_to=dump --xla_dump_hlo_snapshots --xla_dump_hlo_as_proto"
    output_of(script, XLA_FLAGS=dump)
    (snapshot,) = Path("dump").glob("*lambda*snapshot*.pb")
    np.save("zeros.npy", np.zeros((2, 2), "f"))
    for inputs, expected in ("", [[-2, 2], [0, 4]]), ("y=zeros.npy", [[0, 4], [2, 6]]):
        outputs = document_of(succeeds(f"run {snapshot} {inputs} --json"))["outputs"]
        assert outputs[0]["values"] == expected
    report = document_of(call_cli("diff", snapshot, "--plugin", "cpu", "--json"))
    assert (report["agree"], report["calls"]["compared"]) == (True, 1)


@pytest.mark.skipif(not find_spec("torchax"), reason="needs the torch extra")
def test_the_weights_of_a_pt2_file_are_saved_with_the_executable():
    import torch

    torch.manual_seed(0)
    module, ids = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 4)), [[1, 8]] * 3
    shapes = ({0: torch.export.Dim("batch")},)
    torch.export.save(
        torch.export.export(module, (torch.tensor(ids),), dynamic_shapes=shapes), "m.pt2"
    )
    expected = module(torch.tensor(ids)).detach().numpy()
    np.save("ids.npy", ids)
    np.save("bad.npy", [[1, 9]] * 3)
    np.save("bias.npy", module[1].bias.detach().numpy() + 1)
    succeeds("compile m.pt2 --dim batch=3 --output m.bin")
    for name in ("m.pt2", "m.bin"):
        (output,) = document_of(succeeds(f"run {name} ids.npy --json"))["outputs"]
        np.testing.assert_allclose(output["values"], expected, atol=1e-5)
    assert "index" in fails("run m.bin bad.npy").lower()

    replaced = call_cli_without_child("run", "m.bin", "ids.npy", "1.bias=bias.npy", "--json")
    np.testing.assert_allclose(
        document_of(replaced)["outputs"][0]["values"], expected + 1, atol=1e-5
    )
    assert "keep their stored values: 0.weight, 1.weight" in replaced.stderr
    (timed,) = document_of(succeeds("bench m.bin --runs 1 --json"))["plugins"]
    assert (timed["runs"], timed["notes"]) == (1, [])

    weight, saved = module[1].weight.detach().numpy().tobytes(), Path("m.bin").read_bytes()
    Path("m.bin").write_bytes(saved.replace(weight, bytes(len(weight))))
    assert "damaged" in fails("run m.bin ids.npy")


@pytest.mark.skipif(not find_spec("torchax"), reason="needs the torch extra")
def test_a_state_dict_has_a_tied_weight_under_both_names():
    import torch

    class Tied(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = self.second = torch.nn.Parameter(torch.zeros(4, 4))
            self.calls = torch.nn.Buffer(torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            return {"y": x @ self.first @ self.second, "calls": self.calls * 10}

    torch.export.save(torch.export.export(Tied(), (torch.tensor(X),)), "m.pt2")
    succeeds("compile m.pt2 --output m.bin")
    for name, keys in ("m.pt2", "first second"), ("m.bin", "first"), ("m.bin", "second"):
        np.savez("state.npz", calls=np.float32(2), **dict.fromkeys(keys.split(), A))
        succeeds(f"run {name} in.npy state.npz --output o.npz")
        results = np.load("o.npz")
        np.testing.assert_allclose(results["y"], X @ A @ A, atol=1e-5)
        assert (results["calls"], results["updated.calls"]) == (30, 3)
    np.savez("state.npz", first=A, second=B)
    assert "in state.npz differ" in fails("run m.bin in.npy state.npz")
