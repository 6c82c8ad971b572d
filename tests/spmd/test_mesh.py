import numpy as np
import pytest

from xlaplug import World, errors
from xlaplug.spmd import Mesh

X = np.arange(64, dtype=np.float32).reshape(8, 8)


def test_axes_and_sub_meshes(mesh, eight):
    assert (mesh.shape, mesh.size, mesh.devices) == ({"data": 2, "model": 4}, 8, eight.devices)
    assert mesh.coordinates(6) == {"data": 1, "model": 2}
    assert mesh.groups("data") == [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert mesh.groups(("model", "data")) == [[0, 4, 1, 5, 2, 6, 3, 7]]
    assert (mesh[1].shape, mesh[1].devices) == ({"model": 4}, eight.devices[4:])
    assert mesh[:, 1:3] == mesh.select(model=slice(1, 3)) != mesh
    assert mesh[:, 1:3].ranks == [1, 2, 5, 6]
    assert mesh[-1, -1].ranks == [7]


def test_a_mesh_holds_some_ranks(eight):
    stage = Mesh(eight, stage=64, model=4, ranks=range(8, 12))
    assert (stage.size, stage.ranks, stage.devices) == (256, [8, 9, 10, 11], eight.devices[:4])
    assert stage[3].ranks == []
    assert Mesh(eight, data=6, ranks=World(rank=1, size=3)).ranks == [2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": 3, "model": 3}, "needs 9 devices, and the client has 8"),
        ({"data": 0}, "The axis data has 0"),
        ({"data": 2.0}, "whole number"),
        ({"data": 2**11, "model": 2**11, "ranks": [0]}, "too many or too large"),
        ({"data": 2, "ranks": [2]}, "from 0 to 1"),
        ({"data": 2, "ranks": [1, 1]}, "only once"),
        ({"data": 2, "ranks": World(rank=0, size=3)}, "cannot be shared equally by 3 processes"),
    ],
)
def test_a_wrong_mesh_is_refused(eight, arguments, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        Mesh(eight, **arguments)


@pytest.mark.parametrize(
    ("spec", "of_rank_6"),
    [
        ((), X),
        ("data", X[4:]),
        ((None, "model"), X[:, 4:6]),
        (("model", "data"), X[4:6, 4:]),
        ([("data", "model")], X[6:7]),
        ([("model", "data")], X[5:6]),
    ],
)
def test_scatter_and_gather(mesh, spec, of_rank_6):
    x = mesh.put(X, spec)
    np.testing.assert_array_equal(x.shards[6], of_rank_6, strict=True)
    np.testing.assert_array_equal(X[x.indices[6]], of_rank_6)
    np.testing.assert_array_equal(x, X, strict=True)
    assert [shard.device for shard in x.shards.values()] == mesh.devices
    assert mesh.from_shards(x.shards, x.spec).indices == x.indices
    for target in (mesh, mesh[1], mesh[:, :2]):
        np.testing.assert_array_equal(target.put(x, (None, "model")), X)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("batch", "no axis 'batch'"),
        (("data", "data"), "named twice"),
        ((None, None, "data"), "3 entries"),
        (3, "is not a valid spec"),
        ((None, "model"), "dimension 1 cannot be split evenly over 4"),
    ],
)
def test_a_wrong_spec_is_refused(mesh, spec, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        mesh.put(X[:, :6], spec)


def test_an_array_is_gathered_only_if_every_part_is_present(eight):
    half = Mesh(eight, data=2, model=4, ranks=range(4, 8))
    np.testing.assert_array_equal(half.put(X, "model"), X)
    with pytest.raises(errors.FailedPreconditionError, match="absent"):
        np.asarray(half.put(X, "data"))


def test_shards_must_match(mesh):
    with pytest.raises(errors.InvalidArgumentError, match="do not match the ranks"):
        mesh.from_shards(X[:3])
    with pytest.raises(errors.InvalidArgumentError, match=r"float32\[7\], float32\[8\]"):
        mesh.from_shards([*X[:7], X[7, :7]])
