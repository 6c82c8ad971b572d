"""Collectives that a plugin would hang on or abort on, and their valid neighbours."""

import numpy as np
import pytest

import xlaplug
from support.program_forms import CHANNEL, X, bytecode, in_any_form, proto
from support.programs import program
from xlaplug import errors, spmd

ADD = """({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %s = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %s : tensor<f32> })"""


def first_of_each_device(exe):
    """Device i is given 10**i, so the digits of a sum show which devices took part."""
    inputs = [X * 10**i for i in range(exe.replicas * exe.partitions)]
    return [int(np.asarray(y)[0]) for y in exe.run_per_device(inputs)[0]]


def all_reduce(groups, more=""):
    if isinstance(groups, list):
        groups = f"dense<{groups}> : tensor<{len(groups)}x{len(groups[0])}xi64>"
    call = f'"stablehlo.all_reduce"(%x) {ADD} {{replica_groups = {groups}{more}}}'
    return program("4xf32", f"%0 = {call} : (TYPE) -> TYPE")


class TestGroups:
    @in_any_form
    def test_absent_replicas(self, cpu, form):
        code = form(all_reduce([[0, 1]]))
        with pytest.raises(errors.InvalidArgumentError, match=r"replica 1.*Set replicas"):
            cpu.compile(code)
        assert first_of_each_device(cpu.compile(code, replicas=2)) == [11, 11]
        with pytest.raises(errors.InvalidArgumentError, match="leaves replica 2 out"):
            cpu.compile(code, replicas=3)

    @in_any_form
    def test_global_ids(self, cpu, form):
        code = form(all_reduce([[0, 1, 2, 3]], f", {CHANNEL}, use_global_device_ids"))
        with pytest.raises(errors.InvalidArgumentError, match=r"device 3.*replicas and partitions"):
            cpu.compile(code)
        assert first_of_each_device(cpu.compile(code, replicas=4)) == [1111] * 4

    @in_any_form
    def test_pairs_with_a_channel_are_partitions(self, cpu, form):
        pairs = f"source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>, {CHANNEL}"
        body = f'%0 = "stablehlo.collective_permute"(%x) {{{pairs}}} : (TYPE) -> TYPE'
        with pytest.raises(errors.InvalidArgumentError, match=r"partition 1.*Set partitions"):
            cpu.compile(form(program("4xf32", body)), replicas=2)

    def test_groups_of_unequal_size(self, cpu):
        exe = cpu.compile(all_reduce([[0, 2], [1, -1]]), replicas=3)
        assert first_of_each_device(exe) == [101, 10, 101]

    @pytest.mark.parametrize(
        ("instruction", "counts", "message"),
        [
            ("f32[4] all-reduce-start(x), to_apply=add, replica_groups={{0,1}}", {}, "replica 1"),
            ("f32[4] all-reduce(x), to_apply=add, replica_groups=[1,2]<=[2]", {}, "replica 1"),
            (
                "f32[4] all-reduce(x), to_apply=add, replica_groups={{0,1}}, channel_id=1",
                {"partitions": 2},
                "replica 1",
            ),
            (
                "f32[4] all-to-all(x), dimensions={0}, replica_groups={{0,1}}, channel_id=1",
                {"replicas": 2},
                "partition 1",
            ),
            ("f32[8] all-gather(x), dimensions={0}", {}, "groups of 2 instead of 1"),
            ("(f32[4], f32[8]) all-gather-start(x), dimensions={0}", {}, "groups of 2 instead"),
            ("f32[1] reduce-scatter(x), dimensions={0}, to_apply=add", {}, "groups of 4 instead"),
            (
                "((f32[4]), f32[1]) reduce-scatter-start(x), dimensions={0}, to_apply=add",
                {},
                "groups of 4 instead",
            ),
            ("f32[4] collective-permute(x), source_target_pairs={{5,0}}", {}, "replica 5"),
            (
                "f32[4] collective-broadcast(x), replica_groups={{0,2}}",
                {"replicas": 2},
                "replica 2",
            ),
            ("f32[4] collective-broadcast(x), replica_groups={{0,0}}", {}, "more than once"),
        ],
    )
    def test_in_hlo(self, cpu, instruction, counts, message):
        with pytest.raises(errors.InvalidArgumentError, match=message):
            cpu.compile(proto(f"ROOT y = {instruction}"), **counts)

    @pytest.mark.parametrize(
        ("groups", "sums"),
        [
            ("[2,2]<=[4]", [11, 11, 1100, 1100]),
            ("[2,2]<=[2,2]T(1,0)", [101, 1010, 101, 1010]),
            ("mesh['a'=2,'b'=2] {'b'}", [11, 11, 1100, 1100]),
            ("mesh['a'=4] {'a':(1)2}", [101, 1010, 101, 1010]),
            ("mesh['a'=2,'b'=2], device_ids=([2,2]T(1,0)) {'a'}", [11, 11, 1100, 1100]),
            ("mesh['a'=2,'b'=2], device_ids=(3,0,1,2) {'b'}", [1001, 110, 110, 1001]),
        ],
    )
    def test_short_forms_in_hlo(self, cpu, groups, sums):
        code = proto(f"ROOT y = f32[4] all-reduce(x), to_apply=add, replica_groups={groups}")
        assert first_of_each_device(cpu.compile(code, replicas=4)) == sums

    def test_the_order_of_a_meshs_axes_is_the_order_in_a_group(self, cpu):
        gather = "all-gather(x), dimensions={0}, replica_groups=mesh['a'=2,'b'=2] {'b','a'}"
        exe = cpu.compile(proto(f"ROOT y = f32[16] {gather}"), replicas=4)
        (gathered,) = exe.run_per_device([X * 0 + i for i in range(4)])
        assert np.asarray(gathered[0])[::4].tolist() == [0, 2, 1, 3]

    @pytest.mark.parametrize("is_inline", [False, True])
    def test_mesh_form_in_stablehlo(self, cpu, is_inline):
        axes = ", ".join(f'#stablehlo.mesh_axis<name = "{x}", size = 2>' for x in "ab")
        inline = f"#stablehlo.mesh<axes = [{axes}], device_ids = dense<[3,0,1,2]> : tensor<4xi64>>"
        text = 'sdy.mesh @m = <["a"=2, "b"=2], device_ids=[3, 0, 1, 2]>\n' * (not is_inline)
        text += all_reduce(
            f"#stablehlo.replica_group_mesh_axes<mesh = {inline if is_inline else '@m'}, "
            'axes = [#stablehlo.axis_ref<name = "b">]>'
        )
        assert first_of_each_device(cpu.compile(text, replicas=4)) == [1001, 110, 110, 1001]
        with pytest.raises(errors.InvalidArgumentError, match="replica 3"):
            cpu.compile(text)

    @pytest.mark.parametrize("sharding", ["devices=[2]0,5", "devices=[4]<=[4]", "maximal device=2"])
    def test_shardings(self, cpu, sharding):
        code = proto(f"ROOT y = f32[4] negate(x), sharding={{{sharding}}}")
        with pytest.raises(xlaplug.Error, match="Set partitions"):
            cpu.compile(code, partitions=2)
        np.testing.assert_array_equal(cpu.compile(code)(X)[0], -X)

    def test_a_shard_map_needs_its_partitions(self, cpu):
        body = """%0 = sdy.manual_computation(%x) in_shardings=[<@m, [{"a"}]>]
            out_shardings=[<@m, [{"a"}]>] manual_axes={"a"} (%y: tensor<2xf32>) {
              sdy.return %y : tensor<2xf32> } : (TYPE) -> TYPE"""
        text = 'sdy.mesh @m = <["a"=2]>\n' + program("4xf32", body)
        with pytest.raises(errors.InvalidArgumentError, match="Set partitions"):
            cpu.compile(text)
        assert cpu.compile(text, partitions=2).parameter_types[0].shape == (2,)

    def test_collectives_that_would_crash_the_compiler(self, cpu):
        pinned = "f32[4]{0} all-to-all(x), dimensions={0}, constrain_layout=true"
        with pytest.raises(errors.UnimplementedError, match="pinned layout"):
            cpu.compile(proto(f"ROOT y = {pinned}"), replicas=2)
        empty = "e = f32[1,0] constant({{}}) ROOT y = "
        with pytest.raises(errors.UnimplementedError, match="dimension of size 0"):
            cpu.compile(proto(empty + "f32[1,0] all-gather(e), dimensions={1}"), replicas=2)
        exe = cpu.compile(proto(empty + "f32[2,0] all-gather(e), dimensions={0}"), replicas=2)
        assert exe.run_per_device([X, X])[0][0].shape == (2, 0)

    @in_any_form
    def test_shapes_that_need_more_replicas(self, cpu, form):
        text = """func.func @main(%x: tensor<1x4xf32>) -> tensor<1x8xf32> {
            %0 = "stablehlo.all_gather"(%x) {all_gather_dim = 1 : i64,
              replica_groups = dense<0> : tensor<1x1xi64>} : (tensor<1x4xf32>) -> tensor<1x8xf32>
            return %0 : tensor<1x8xf32> }"""
        with pytest.raises(errors.InvalidArgumentError, match="groups of 2 instead of 1"):
            cpu.compile(form(text))

    @pytest.mark.parametrize("form", [str, bytecode])
    @pytest.mark.parametrize(("mesh", "axis"), [("m", "é"), ("é", "a"), ("m", "a\\\\b")])
    def test_any_name_of_a_mesh_or_an_axis(self, cpu, form, mesh, axis):
        body = f'%0 = sdy.sharding_constraint %x <@"{mesh}", [{{"{axis}"}}]> : TYPE'
        code = form(f'sdy.mesh @"{mesh}" = <["{axis}"=2]>\n' + program("4xf32", body))
        np.testing.assert_array_equal(cpu.compile(code)(X)[0], X)
        np.testing.assert_array_equal(spmd.Mesh(cpu, a=2).compile(code)(X)[0], X)
