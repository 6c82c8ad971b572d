"""Programs that a plugin would hang on, abort on or answer wrongly, and their valid neighbours."""

import io

import jax
import numpy as np
import pytest

import xlaplug
from support.programs import generic_form, program
from xlaplug import errors, spmd
from xlaplug._base import jaxlib_adapter
from xlaplug._programs import hlo, jaxlib_mlir
from xlaplug._programs.protobuf import field
from xlaplug._programs.request import prepare, read_request

X = np.arange(1, 5, dtype=np.float32)
ADD = """({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %s = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %s : tensor<f32> })"""
CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"


def bytecode(text):
    jaxlib_adapter.parse_mlir(text.encode()).operation.write_bytecode(file := io.BytesIO())
    return file.getvalue()


def portable(text):
    return jaxlib_mlir.serialize(text.encode(), "1.12.0")


in_any_form = pytest.mark.parametrize("form", [str, generic_form, bytecode, portable])


def hlo_text(body, helpers=""):
    add = "add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }"
    return f"HloModule m\n{add}\n{helpers}\nENTRY main {{ x = f32[4] parameter(0)\n{body} }}"


def proto(body, helpers=""):
    return hlo.from_own_text(hlo_text(body, helpers).encode())


def first_of_each_device(exe):
    """Device i is given 10**i, so the digits of a sum show which devices took part."""
    inputs = [X * 10**i for i in range(exe.replicas * exe.partitions)]
    return [int(np.asarray(y)[0]) for y in exe.run_per_device(inputs)[0]]


def all_reduce(groups, more=""):
    if isinstance(groups, list):
        groups = f"dense<{groups}> : tensor<{len(groups)}x{len(groups[0])}xi64>"
    call = f'"stablehlo.all_reduce"(%x) {ADD} {{replica_groups = {groups}{more}}}'
    return program("4xf32", f"%0 = {call} : (TYPE) -> TYPE")


class TestOmittedConstants:
    @pytest.mark.parametrize(
        "constant",
        [
            "f32[4]{0} constant({...})",
            "f32[4] constant({ 1, /* = */ ... })",
            "f32[<=4] constant ({\n...})",
            "(f32[], f32[4]) constant((1, {...}))",
        ],
    )
    def test_in_hlo_text(self, cpu, constant):
        with pytest.raises(errors.InvalidArgumentError, match=r"%table .*xla_dump_large_constants"):
            cpu.compile(hlo_text(f"ROOT %table = {constant}"))

    def test_dots_elsewhere_are_harmless(self, cpu):
        body = """// c = f32[4] constant({...})
            c = f32[4] constant({1, 1, /* ... */ 1, 1}), metadata={op_name="\\" constant({...})"}
            ROOT y...z = f32[4] add(x, c)"""
        np.testing.assert_array_equal(cpu.compile(hlo_text(body))(X)[0], X + 1)

    def test_in_a_proto(self, cpu):
        whole = proto("ROOT table = f32[] constant(7)")
        start = whole.rindex(field(2, "constant"))
        # The literal is field 8. As field 4, which is reserved, it is skipped.
        without = whole[:start] + whole[start:].replace(b"\x42", b"\x22", 1)
        assert float(cpu.compile(whole)(X)[0]) == 7
        with pytest.raises(errors.InvalidArgumentError, match="constant %table were left out"):
            cpu.compile(without)

    @pytest.mark.parametrize(
        ("form", "name"), [(str, "__elided__"), (bytecode, "__elided__"), (str, "weights")]
    )
    def test_in_mlir(self, cpu, form, name):
        text = program("4xf32", f"%0 = stablehlo.constant dense_resource<{name}> : TYPE")
        with pytest.raises(errors.InvalidArgumentError, match=r"constant on line 2 .*elements_lim"):
            cpu.compile(form(text))

    def test_a_complex_constant_has_its_data(self, cpu):
        body = "%0 = stablehlo.constant dense<(1.0, 2.0)> : TYPE"
        # With a donation, the program is parsed, and the word makes xlaplug read its constants.
        code = program("complex<f32>", body) + "\n// dense_resource"
        assert np.asarray(cpu.compile(code, donate=[0])(np.complex64(0))[0]) == 1 + 2j

    def test_a_resource_with_data_reaches_the_plugin(self, cpu):
        text = program("f32", "%0 = stablehlo.constant dense_resource<w> : TYPE")
        text += '{-# dialect_resources: { builtin: { w: "0x040000000000803F" } } #-}'
        with pytest.raises(xlaplug.Error, match="reads a constant only as dense"):
            cpu.compile(text)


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


class TestHostTransfers:
    TOKEN = "!stablehlo.token"
    HOST = f"{{{CHANNEL.replace('type = 1', 'type = KIND')}, is_host_transfer = true}}"

    @in_any_form
    @pytest.mark.parametrize(
        ("name", "call"),
        [
            ("infeed", f"(%t) : ({TOKEN}) -> (TYPE, {TOKEN})"),
            ("outfeed", f"(%x, %t) : (TYPE, {TOKEN}) -> {TOKEN}"),
            ("send", f"(%x, %t) {HOST.replace('KIND', '2')} : (TYPE, {TOKEN}) -> {TOKEN}"),
            ("recv", f"(%t) {HOST.replace('KIND', '3')} : ({TOKEN}) -> (TYPE, {TOKEN})"),
        ],
        ids=lambda text: text[:7],
    )
    def test_in_a_called_function(self, cpu, form, name, call):
        body = f'%t = stablehlo.after_all : {self.TOKEN}\n"stablehlo.{name}"{call}\n'
        helper = program("4xf32", body + "%0 = stablehlo.negate %x : TYPE")
        helper = helper.replace("@main", "private @f")
        with pytest.raises(errors.UnimplementedError, match=f"{name} on line.*with the host"):
            cpu.compile(form(program("4xf32", "%0 = call @f(%x) : (TYPE) -> TYPE") + helper))
        np.testing.assert_array_equal(cpu.compile(form(program("4xf32") + helper))(X)[0], X + X)

    def test_in_hlo(self, cpu):
        helper = """f { a = f32[4] parameter(0) t = token[] after-all()
            o = token[] outfeed(a, t), outfeed_shape=f32[4] ROOT b = f32[4] negate(a) }"""
        with pytest.raises(errors.UnimplementedError, match="outfeed %o"):
            cpu.compile(hlo_text("ROOT y = f32[4] call(x), to_apply=f", helper))
        np.testing.assert_array_equal(cpu.compile(proto("y = f32[4] abs(x)", helper))(X)[0], X)

    @pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
    def test_jaxs_callbacks(self, cpu, platform):
        def function(x):
            return jax.lax.scan(lambda c, y: (c, jax.pure_callback(np.sin, y, y)), 0, x)[1]

        text = jax.jit(function).lower(X).as_text().replace("_cpu_", f"_{platform}_")
        with pytest.raises(errors.UnimplementedError, match="remove the host callback"):
            cpu.compile(text)

    def test_a_send_between_devices_is_left_to_the_plugin(self):
        body = """t = token[] after-all()
            s = (f32[4], u32[], token[]) send(x, t), channel_id=1,
                frontend_attributes={_xla_send_recv_source_target_pairs={{0,1},{1,2}}}
            d = token[] send-done(s), channel_id=1"""
        assert prepare(read_request(proto(body), replicas=3)).spread.replicas == 3
        with pytest.raises(errors.InvalidArgumentError, match="names device 2"):
            prepare(read_request(proto(body), replicas=2))

    def test_when_only_the_plugin_can_parse(self, cpu):
        body = f'%0, %u = "stablehlo.infeed"(%t) : ({self.TOKEN}) -> (TYPE, {self.TOKEN})'
        with pytest.raises(errors.UnimplementedError, match="infeed"):
            cpu.compile(program("4xf32", f"%t = stablehlo.newer\n{body}"))


class TestBuiltInCalls:
    @pytest.mark.parametrize(
        ("target", "result", "operands"),
        [
            ("TopK", "f32[2]", "x"),
            ("TopK", "(f32[5], s32[5])", "x"),
            ("TopK", "(f32[2], f32[2])", "x"),
            ("TopK", "(f32[2], s32[1])", "x"),
            ("TopK", "(f32[], s32[])", "x"),
            ("TopK", "(f32[2,2,1], s32[2,2,1])", "cube"),
            ("SliceToDynamic", "f32[4]", "x, n"),
            ("SliceToDynamic", "f32[<=4]", "x"),
            ("SliceToDynamic", "f32[<=8]", "x, n"),
            ("PadToStatic", "f32[4]", "x"),
            ("Sharding", "f32[4]", "x, x"),
            ("SPMDFullToShardShape", "f32[4]", ""),
            ("xla.sdy.ShardingGroup", "()", ""),
            ("LayoutConstraint", "(f32[4], f32[4])", "x"),
            ("SetBound", "s32[]", ""),
            ("MoveToDevice", "f32[4]", ""),
            ("__onednn$softmax", "f32[4]", ""),
            ("Qr", "f32[4]", ""),
            ("Eigh", "f32[4]", ""),
            ("ProductOfElementaryHouseholderReflectors", "f32[4]", "x"),
            ("__onednn$matmul", "f32[4]", "x, x"),
        ],
    )
    def test_wrong_signatures(self, cpu, target, result, operands):
        body = f"""n = s32[] constant(2) cube = f32[2,2,1] reshape(x)
            ROOT y = {result} custom-call({operands}), custom_call_target="{target}" """
        with pytest.raises(errors.InvalidArgumentError, match=r"calls XLA's .*Give it"):
            cpu.compile(proto(body))

    @in_any_form
    def test_in_stablehlo(self, cpu, form):
        call = "stablehlo.custom_call @TopK(%x) : (TYPE) -> "
        with pytest.raises(errors.InvalidArgumentError, match=r"TopK as \(float32\[4\]\)"):
            cpu.compile(form(program("4xf32", f"%0 = {call} TYPE")))
        right = program("4xf32", f"%0, %i = {call} (TYPE, tensor<4xi32>)")
        np.testing.assert_array_equal(cpu.compile(form(right))(X)[0], X[::-1])

    def test_top_k_of_a_single_row_may_have_more_dimensions(self, cpu):
        call = "stablehlo.custom_call @TopK(%x) : (TYPE) -> (TYPE, tensor<1x1x4xi32>)"
        (y,) = cpu.compile(program("1x1x4xf32", f"%0, %i = {call}"))(X[None, None])
        np.testing.assert_array_equal(np.asarray(y)[0, 0], X[::-1])

    def test_what_jax_lowers_for_a_tpu_still_runs(self, cpu):
        def function(x):
            return *jax.numpy.linalg.qr(x), jax.lax.top_k(x, 1)[0]

        x = X.reshape(2, 2)
        text = jax.jit(function).trace(x).lower(lowering_platforms=("tpu",)).as_text()
        assert "@Qr" in text
        for ours, theirs in zip(cpu.compile(text)(x), function(x), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


class TestConstantSizes:
    @pytest.mark.parametrize("size", [-1, 0, 4, 5])
    @pytest.mark.parametrize(
        "resize",
        [
            "set-dimension-size(x, n), dimensions={0}",
            "dynamic-reshape(x, n)",
            'custom-call(x, n), custom_call_target="SliceToDynamic"',
        ],
    )
    def test_in_hlo(self, cpu, resize, size):
        code = proto(f"n = s32[] constant({size}) ROOT y = f32[<=4] {resize}")
        if 0 <= size <= 4:
            (y,) = cpu.compile(code)(np.arange(4, dtype="f"))
            assert np.asarray(y).tolist() == [*range(size)]
        else:
            with pytest.raises(errors.InvalidArgumentError, match=f"size {size}, .* bound is 4"):
                cpu.compile(code)

    @in_any_form
    def test_in_stablehlo(self, cpu, form):
        text = """!T = tensor<2x?xf32, #stablehlo.bounds<?, 4>>
            func.func @main(%x: tensor<2x4xf32>) -> tensor<i32> {
              %n = stablehlo.constant dense<SIZE> : tensor<i32>
              %y = stablehlo.set_dimension_size %x, %n, dim = 1
                : (tensor<2x4xf32>, tensor<i32>) -> !T
              %0 = stablehlo.get_dimension_size %y, dim = 1 : (!T) -> tensor<i32>
              return %0 : tensor<i32> }"""
        assert int(cpu.compile(form(text.replace("SIZE", "3")))(np.ones((2, 4), "f"))[0]) == 3
        with pytest.raises(errors.InvalidArgumentError, match=r"dimension 1 the size 5, .* is 4"):
            cpu.compile(form(text.replace("SIZE", "5")))


class TestOptimizedPrograms:
    @pytest.mark.parametrize("header", ["is_scheduled=true, ", ""])
    @pytest.mark.parametrize(
        "function",
        [
            lambda x: x.T + 1,
            lambda x: x.reshape(3, 2),
            lambda x: jax.nn.softmax(x, axis=0),
            lambda x: jax.numpy.sort(-x, axis=0),
            lambda x: jax.lax.scan(lambda total, row: (total + row, total), x[0], x)[1],
            lambda x: x.at[:, np.array([2, 0])].add(1),
        ],
    )
    def test_they_compile_again(self, cpu, function, header):
        x = np.arange(6, dtype=np.float32).reshape(2, 3)
        compiled = jax.jit(function).lower(x).compile()
        text = compiled.as_text().replace("is_scheduled=true, ", header)
        (y,) = cpu.compile(hlo.from_own_text(text.encode()))(x)
        np.testing.assert_allclose(y, compiled(x), rtol=1e-6)

    def test_a_bitcast_that_transposes(self, cpu):
        body = """a = f32[2,2]{1,0} reshape(x) b = f32[2,2]{0,1} bitcast(a)
            ROOT y = f32[2,2]{1,0} copy(b)"""
        (y,) = cpu.compile(proto(body))(np.arange(4, dtype="f"))
        assert np.asarray(y).tolist() == [[0, 2], [1, 3]]

    @pytest.mark.parametrize("shape", ["f32[2,2]{1,0:T(2,1)}", "u8[16]{0}", "f32[2]{0}"])
    def test_a_bitcast_that_changes_the_tiles_or_the_count(self, cpu, shape):
        with pytest.raises(errors.UnimplementedError, match=r"depends on layouts.*before_opt"):
            cpu.compile(proto(f"ROOT y = {shape} bitcast(x)"))

    def test_a_partitioned_program(self, cpu):
        text = hlo_text("ROOT y = f32[4] negate(x), sharding={devices=[2]<=[2]}")
        optimized = cpu.compile(hlo.from_own_text(text.encode()), partitions=2).optimized_program()
        with pytest.raises(errors.UnimplementedError, match="partitioned again"):
            cpu.compile(optimized, partitions=2)
