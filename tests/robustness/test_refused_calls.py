"""Calls of the host and of XLA's own functions that cannot work, and their valid neighbours."""

import jax
import numpy as np
import pytest

from support.program_forms import CHANNEL, X, hlo_text, in_any_form, proto
from support.programs import program
from xlaplug import errors
from xlaplug._programs.request import prepare, read_request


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
