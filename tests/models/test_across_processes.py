"""A sharded export whose mesh spans the two processes of a job, on the jaxlib plugin."""

import jax
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

from support.spanning import QUIET, START


def test_a_sharded_model_spans_a_job(job, tmp_path):
    rows = NamedSharding(AbstractMesh((2,), ("data",)), P("data"))
    function = jax.jit(lambda w, x: {"total": (x @ w).sum(0)})
    artifact = jax.export.export(function, platforms=["cpu"])(
        jax.ShapeDtypeStruct((2, 2), "f", sharding=rows),
        jax.ShapeDtypeStruct(jax.export.symbolic_shape("2*b, 2"), "f", sharding=rows),
    )
    (path := tmp_path / "model.jax").write_bytes(artifact.serialize())
    code = f"""
        attempt(lambda: client.load_model({str(path)!r}))
        model = client.load_model({str(path)!r}, devices=client.all_devices).bind([[1, 2], [3, 4]])
        for batch in (2, 4):
            say(np.asarray(model(np.arange(2.0 * batch).reshape(batch, 2))["total"]))
        own_rows = model.mesh.from_shards({{rank: np.full((1, 2), rank + 1, "f")}}, ("data",))
        say(np.asarray(model(own_rows)["total"]), model.compile_count)
    """
    for process in job.ranks(2, START, code, **QUIET):
        refusal, *totals = process.succeeds().splitlines()
        assert "pass devices=client.all_devices" in refusal
        assert totals == ["[14. 20.]", "[60. 88.]", "[12. 18.] 2"]
