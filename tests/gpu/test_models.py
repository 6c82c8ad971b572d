"""Exported models on a GPU, from Python and through the commands."""

import jax
import numpy as np
import pytest

from support.processes import document_of, output_of, run_cli

pytestmark = [pytest.mark.gpu, pytest.mark.computed_values]

WEIGHTS = np.random.default_rng(0).normal(0, 0.1, (64, 64)).astype(np.float32)
ON_GPU = ("--plugin", "cuda", "-o", "preallocate=false", "--json")


def exported(folder, precision):
    def predict(params, x):
        return {"y": jax.numpy.tanh(jax.numpy.dot(x, params["w"], precision=precision))}

    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 64"), np.float32)
    model = jax.export.export(jax.jit(predict), platforms=["cpu", "cuda"])({"w": WEIGHTS}, x)
    (path := folder / "model.jax").write_bytes(model.serialize())
    return path


def test_a_model_is_right_at_two_batch_sizes(tmp_path):
    printed = output_of(
        f"""
        client = xlaplug.create_client("cuda", {{"preallocate": False}})
        w = np.random.default_rng(0).normal(0, 0.1, (64, 64)).astype(np.float32)
        serve = client.load_model({str(exported(tmp_path, "highest"))!r}).bind({{"w": w}})
        for x in (w[:1], w[:5], w[5:10]):
            np.testing.assert_allclose(serve(x)["y"], np.tanh(x @ w), atol=1e-6)
        print(serve.compile_count)
        """
    )
    assert printed == "2\n"


def test_diff_agrees_at_the_highest_precision(tmp_path):
    report = document_of(run_cli("diff", exported(tmp_path, "highest"), "--dim=64", *ON_GPU))
    assert report["agree"], report


def test_diff_explains_tf32(tmp_path):
    (device, *_) = document_of(run_cli("info", "cuda", "--json"))["devices"]
    if float(device["attributes"]["compute_capability"]) < 8:
        pytest.skip("this GPU has no TF32")
    arguments = (exported(tmp_path, "default"), "--dim=64", "--output", tmp_path / "found")
    report = document_of(run_cli("diff", *arguments, *ON_GPU))
    assert [x["operation"] for x in report["culprits"]] == ["stablehlo.dot_general"]
    assert any("TF32" in note for note in report["notes"])
