import numpy as np
import pytest

import xlaplug
from support.gate import WIDTH, Gate
from support.processes import output_of
from xlaplug import errors, spmd
from xlaplug._programs.array_type import ArrayType

DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64"),
    *("complex64", "complex128"),
]
SHARDS = np.random.default_rng(0).integers(1, 9, (8, 4, 8)).astype(np.float32)

# What the rank at position i gets from its group's shards.
CASES = {
    "all-reduce": (spmd.all_reduce, {}, lambda xs, i: xs.sum(0)),
    "all-gather": (spmd.all_gather, {"dim": 1}, lambda xs, i: np.hstack(xs)),
    "reduce-scatter": (
        spmd.reduce_scatter,
        {"dim": -1},
        lambda xs, i: np.hsplit(xs.sum(0), len(xs))[i],
    ),
    "all-to-all": (
        spmd.all_to_all,
        {"split_dim": 1, "concat_dim": 0},
        lambda xs, i: np.vstack([np.hsplit(x, len(xs))[i] for x in xs]),
    ),
    "permute": (spmd.permute, {"shift": 1}, lambda xs, i: xs[i - 1]),
}


def check(y, groups, expected, shards=SHARDS):
    assert sorted(y.shards) == sorted(rank for group in groups for rank in group)
    for group in groups:
        for position, rank in enumerate(group):
            np.testing.assert_array_equal(y.shards[rank], expected(shards[group], position))


@pytest.mark.parametrize("plugin", ["cpu", "jaxlib"])
@pytest.mark.parametrize("kind", CASES)
def test_each_collective_matches_numpy(plugin, kind):
    mesh = spmd.Mesh(xlaplug.create_client(plugin, {"cpu_device_count": 8}), data=2, model=4)
    collective, options, expected = CASES[kind]
    whole = np.block([[*SHARDS[:4]], [*SHARDS[4:]]])
    for x in (mesh.from_shards(SHARDS), mesh.put(whole, ("data", "model"))):
        for axis in ("data", ("model", "data")):
            y = collective(x, axis, **options)
            check(y, mesh.groups(axis), expected)
            for rank, index in y.indices.items():
                np.testing.assert_array_equal(np.asarray(y)[index], y.shards[rank])
        groups = [[7, 0, 2, 1], [3, 6, 5, 4]]
        check(collective(x, groups=groups, **options), groups, expected)


@pytest.mark.parametrize("pinned", [True, False])
@pytest.mark.parametrize("kind", list(CASES)[:4])
def test_a_pinned_layout_shows_in_the_optimized_program(eight, kind, pinned):
    collective, options, expected = CASES[kind]
    mesh = spmd.Mesh(eight, data=2, model=4)
    options = options if pinned else {**options, "pin_layout": False}
    for _ in range(2):
        check(
            collective(mesh.from_shards(SHARDS), "model", **options), mesh.groups("model"), expected
        )
    (compiled_once,) = mesh.programs
    (line,) = [x for x in compiled_once.optimized_program().splitlines() if f" {kind}(" in x]
    assert ("constrain_layout=true" in line) == pinned


def test_the_global_array_and_its_spec_follow_the_shards(mesh):
    whole = SHARDS.reshape(16, 16)
    x = mesh.put(whole, ("data", "model"))
    for y, spec in [
        (spmd.all_gather(x, "model"), ("data", None)),
        (spmd.all_to_all(x, "model"), (("data", "model"), None)),
    ]:
        assert y.spec == spec
        np.testing.assert_array_equal(y, whole)
    np.testing.assert_array_equal(spmd.permute(x, "data", shift=-1), np.roll(whole, 8, 0))


@pytest.mark.parametrize("op", ["mean", "prod", "min", "max"])
def test_other_reductions(mesh, op):
    y = spmd.all_reduce(mesh.from_shards(SHARDS), "model", op=op)
    check(y, mesh.groups("model"), lambda xs, _: getattr(xs, op)(0))


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype(mesh, name):
    shards = (SHARDS % 2).astype(ArrayType(name, ()).dtype)
    op = "max" if name == "bool" else "sum"
    x = mesh[0].from_shards(shards[:4])
    np.testing.assert_array_equal(spmd.permute(x, shift=-1).shards[0], shards[1], strict=True)
    y = spmd.reduce_scatter(x, op=op)
    expected = getattr(SHARDS[:4] % 2, op)(0).astype(shards.dtype)
    np.testing.assert_array_equal(y, expected[:, None], strict=True)


def test_a_mean_whose_sum_overflows(mesh):
    y = spmd.all_reduce(mesh.put(np.full(8, 30000, np.float16), "model"), "model", op="mean")
    np.testing.assert_array_equal(y, np.full(2, 30000, np.float16), strict=True)


def test_gathering_over_all_axes_keeps_the_order(mesh):
    np.testing.assert_array_equal(spmd.all_gather(mesh.put(SHARDS, [("model", "data")])), SHARDS)


def test_empty_shards(mesh):
    x = mesh.put(np.zeros((0, 4), np.float32), "data")
    for collective in (spmd.all_gather, spmd.reduce_scatter, spmd.all_reduce, spmd.all_to_all):
        assert np.asarray(collective(x, "model")).shape == (0, 4)


def test_a_long_loop_does_not_deadlock(mesh):
    x = mesh.put(np.ones((8, 4096), np.float32), [("data", "model")])
    results = [spmd.all_reduce(x) for _ in range(300)]
    assert np.asarray(results[-1].block_until_ready(60))[0, 0] == 8


def test_a_failed_shard_does_not_block_the_other_ranks(mesh, eight, handlers):
    gate, shards = Gate(eight, handlers), [np.ones(WIDTH, np.float32)] * 8
    shards[5] = gate.program(eight.put(shards[5], eight.devices[5]))[0]
    x = mesh.from_shards(shards)
    gate.open(fail=True)
    with pytest.raises(errors.Error, match="the gate failed"):
        spmd.all_reduce(x).block_until_ready(30)


def test_a_rank_without_a_source_gets_zeros(mesh):
    y = spmd.permute(mesh.from_shards(SHARDS), "data", pairs=[(0, 1)])
    check(y, mesh.groups("data"), lambda xs, i: xs[0] * i)


@pytest.mark.parametrize("kind", CASES)
def test_only_groups_that_are_present_run(eight, kind):
    collective, options, expected = CASES[kind]
    stage = spmd.Mesh(eight, stage=2, model=4, ranks=range(4, 8))
    x = stage.from_shards(SHARDS[4:])
    check(collective(x, "model", **options), [[4, 5, 6, 7]], expected)
    check(collective(x, groups=[[0, 1], [7, 4], [5, 6]], **options), [[7, 4], [5, 6]], expected)
    assert {len(program.devices) for program in stage.programs} == {4}
    assert collective(stage[0].put(SHARDS[0]), "model", **options).shards == {}
    assert len(stage.programs) == 2
    with pytest.raises(errors.FailedPreconditionError, match=r"\[0, 4\] is only partly present"):
        collective(x, "stage", **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: spmd.all_reduce(x.shards[0]), "Expected a ShardedArray"),
        (lambda x: spmd.all_reduce(x, "batch"), "no axis 'batch'"),
        (lambda x: spmd.all_reduce(x, op="add"), "Use one of sum"),
        (lambda x: spmd.all_reduce(x, groups=[[0, 1], [2]]), "of equal size"),
        (lambda x: spmd.all_reduce(x, groups=[[0, 1]]), "Rank 2 is not in any group"),
        (lambda x: spmd.all_reduce(x, groups=[0, 1]), "Pass lists"),
        (lambda x: spmd.all_gather(x, dim=2), "from -2 to 1"),
        (lambda x: spmd.reduce_scatter(x), "not divisible by the group size 8"),
        (lambda x: spmd.permute(x), "either shift"),
        (lambda x: spmd.permute(x, pairs=[(0, 1), (2, 1)]), "no source or target twice"),
    ],
)
def test_wrong_arguments_are_refused(mesh, call, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        call(mesh.from_shards(SHARDS))


def test_a_mix_of_pinned_and_unpinned_gets_a_hint(eight):
    mixed = """HloModule mixed
    sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
    ENTRY main {
      x = f32[4]{0} parameter(0)
      y = f32[4]{0} all-reduce(x), replica_groups={}, constrain_layout=true, to_apply=sum
      ROOT z = f32[4]{0} all-reduce(y), replica_groups={}, to_apply=sum
    }"""
    with pytest.raises(errors.Error, match=r"(?s)mix of layout.*every all-reduce .* or of none"):
        eight.compile(mixed, replicas=2)


def test_threads_can_launch_collectives_at_once():
    script = """
        import faulthandler, xlaplug.spmd as spmd
        from concurrent.futures import ThreadPoolExecutor
        faulthandler.dump_traceback_later(120, exit=True)
        x = spmd.Mesh(xlaplug.create_client("cpu"), x=4).put(np.ones(4, np.float32), "x")
        work = lambda _: np.asarray([spmd.all_reduce(x, "x") for _ in range(100)][-1])[0]
        print(sum(ThreadPoolExecutor(4).map(work, range(4))))
    """
    assert output_of(script) == "16.0\n"
