import os
import signal
import threading

import numpy as np
import pytest

from support.dynamic_sizes import HLO_SET, X, hlo
from support.gate import WIDTH
from support.programs import program
from xlaplug import errors, spmd
from xlaplug._base.jaxlib_adapter import parse_hlo, print_hlo, serialize_stablehlo, stablehlo_to_hlo

TYPES = "!X = tensor<4xf32>\n!N = tensor<i32>\n!D = tensor<?xf32, #stablehlo.bounds<4>>\n"
SET = "%d = stablehlo.set_dimension_size %x, %n, dim = 0 : (!X, !N) -> !D"


def stablehlo(body, result="!D", before=""):
    main = f"func.func @main(%x: !X, %n: !N) -> {result} {{\n{body}\nreturn %d : {result} }}"
    return TYPES + before + main


TEXT = stablehlo(SET)
FORMS = {
    "text": lambda: TEXT,
    "bytecode": lambda: serialize_stablehlo(TEXT.encode(), "1.5.0"),
    "call": lambda: stablehlo(
        "%d = call @f(%x, %n) : (!X, !N) -> !D",
        before=TEXT[len(TYPES) :].replace("@main", "private @f"),
    ),
    "tuple": lambda: stablehlo(
        SET.replace("%d", "%e") + "\n%d = stablehlo.tuple %e : tuple<!D>", "tuple<!D>"
    ),
    "custom call": lambda: stablehlo(
        "%d = stablehlo.custom_call @SliceToDynamic(%x, %n) : (!X, !N) -> !D"
    ),
    "hlo text": lambda: hlo(f"ROOT {HLO_SET}"),
    "hlo tuple": lambda: parse_hlo(hlo(f"{HLO_SET}\nROOT t = (f32[<=4]) tuple(d)")),
    "hlo call": lambda: parse_hlo(
        hlo(
            "ROOT d = f32[<=4] call(x, n), to_apply=f",
            before=hlo(f"ROOT {HLO_SET}").partition("ENTRY")[2].replace("main", "f"),
        )
    ),
    "hlo reshape": lambda: parse_hlo(hlo("ROOT d = f32[<=4] dynamic-reshape(x, n)")),
    "optimized hlo": lambda: parse_hlo(
        hlo(
            'ROOT d = f32[<=4] custom-call(x, n), custom_call_target="SliceToDynamic"',
            ", is_scheduled=true",
        )
    ),
}


def assert_checks_sizes(call):
    for size in (5, -1, 2**31 - 1, -(2**31)):
        with pytest.raises(errors.InvalidArgumentError, match=f"size {size}, and its bound is 4"):
            call(X, size)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_size_outside_its_bound_is_an_error(cpu, form):
    exe = cpu.compile(form())
    assert_checks_sizes(exe)
    for size in (0, 3, 4):
        (y,) = exe(X, size)
        assert np.asarray(y).tolist() == X[:size].tolist()


def test_the_checks_survive_saving_and_the_cache(cpu, tmp_path):
    saved = cpu.compile(TEXT, cache=tmp_path).serialize()
    cached = cpu.compile(TEXT, cache=tmp_path)
    assert cached.from_cache
    for exe in (cpu.load(saved), cached):
        assert_checks_sizes(exe)
        assert [y.shape for y in exe(X, 2)] == [(2,)]


SUM = f"""{SET.replace("%d", "%e")}
    %zero = stablehlo.constant dense<0.0> : !F
    %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [0]
        : (!D, !F) -> !F"""
ONE = "%one = stablehlo.constant dense<1> : !N\n%nil = stablehlo.constant dense<0.0> : !F"
FUNCTION = f"func.func private @f(%x: !X, %n: !N) -> !F {{ {SUM}\nreturn %sum : !F }}\n"
CALL = "func.call @f(%x, %n) : (!X, !N) -> !F"


def loop(body):
    """Only the first of the two rounds gets the size %n, and the second gets 0."""
    return f"""{ONE}
        %none = stablehlo.constant dense<0> : !N
        %r:3 = stablehlo.while(%i = %none, %m = %n, %total = %nil) : !N, !N, !F cond {{
            %more = stablehlo.compare LE, %i, %one : (!N, !N) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
        }} do {{
            {body.replace("%n", "%m")}
            %next = stablehlo.add %i, %one : !N
            %new = stablehlo.add %total, %sum : !F
            stablehlo.return %next, %none, %new : !N, !N, !F
        }}
        %d = stablehlo.abs %r#2 : !F"""


def branches(index):
    return f"""{ONE}
        %index = stablehlo.constant dense<{index}> : !N
        %d = "stablehlo.case"(%index) ({{ stablehlo.return %nil : !F }},
            {{ {SUM}\nstablehlo.return %sum : !F }}) : (!N) -> !F"""


def nested(body):
    unused = f"func.func private @unused(%x: !X, %n: !N) {{ %y = {CALL}\nreturn }}\n"
    return "!F = tensor<f32>\n" + stablehlo(body, "!F", FUNCTION + unused)


PLACES = {
    "main": SUM.replace("%sum", "%d"),
    "function": f"%d = {CALL}",
    "composite": '%d = stablehlo.composite "my.sum" %x, %n {decomposition = @f} : (!X, !N) -> !F',
    "branch": branches(1),
    "loop": loop(body=SUM),
    "function in a loop": loop(body=f"%sum = {CALL}"),
    "reshape": "%s = stablehlo.reshape %n : (!N) -> tensor<1xi32>\n"
    + SUM.replace("%sum", "%d").replace(
        SET[5:], "stablehlo.dynamic_reshape %x, %s : (!X, tensor<1xi32>) -> !D"
    ),
}


@pytest.mark.parametrize("convert", [str, stablehlo_to_hlo])
@pytest.mark.parametrize("body", PLACES.values(), ids=PLACES)
def test_a_size_is_checked_even_if_no_result_has_it(cpu, body, convert):
    exe = cpu.compile(convert(nested(body)))
    assert_checks_sizes(exe)
    assert [float(y) for y in exe(X, 3)] == [6]


def test_a_size_in_a_branch_that_is_not_taken_is_no_error(cpu):
    assert [float(y) for y in cpu.compile(nested(branches(0)))(X, 5)] == [0]


def test_a_size_in_the_condition_of_a_loop_is_checked(cpu):
    grow_until_the_sum_is_5 = f"""{ONE}
        %limit = stablehlo.constant dense<5.0> : !F
        %last = stablehlo.while(%m = %n) : !N cond {{
            {SUM.replace("%n", "%m")}
            %more = stablehlo.compare LT, %sum, %limit : (!F, !F) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
        }} do {{
            %next = stablehlo.add %m, %one : !N
            stablehlo.return %next : !N
        }}
        %d = stablehlo.convert %last : (!N) -> !F"""
    exe = cpu.compile(nested(grow_until_the_sum_is_5))
    assert [float(y) for y in exe(X, 0)] == [3]
    with pytest.raises(errors.InvalidArgumentError, match="size 5, and its bound is 4"):
        exe(X, 5)
    with pytest.raises(errors.InvalidArgumentError, match="size -2, and its bound is 4"):
        exe(X, -2)


def test_a_size_that_cannot_be_checked_is_refused(cpu):
    inner = hlo(f"ROOT {HLO_SET}").partition("ENTRY")[2].replace("main", "f")
    text = hlo("ROOT y = f32[<=4] fusion(x, n), kind=kCustom, calls=f", before=inner)
    with pytest.raises(errors.UnimplementedError, match="in the computation of fusion %y"):
        cpu.compile(text)


@pytest.mark.parametrize(
    ("operation", "size", "expected"),
    [
        ("f32[<=2,2] reshape(d)", 2, [[1, 2]]),
        ("f32[2,<=2] reshape(d), inferred_dimension=1", 2, [[1], [2]]),
        ("f32[2] slice(d), slice={[0:2]}", 3, [1, 2]),
        ("f32[<=2] slice(d), slice={[0:2]}", 3, [1, 2]),
        ("f32[<=2] slice(d), slice={[2:4]}", 3, [3]),
        ("f32[<=2] slice(d), slice={[2:4]}", 1, []),
        ("f32[<=4] add(d, e)", 2, [2, 4]),
        ("f32[<=2,2] reshape(d)", 3, r"reshaped a dynamic array of 3 element.* one of 2"),
        ("f32[<=2,2] dynamic-reshape(d, two, two)", 3, r"array of 3 element.* one of 4"),
        ("f32[<=4] add(d, e)", 3, "dynamic sizes are 3 and 2"),
    ],
)
def test_an_operation_on_a_dynamic_array(cpu, operation, size, expected):
    other = "two = s32[] constant(2)\ne = f32[<=4] set-dimension-size(x, two), dimensions={0}"
    exe = cpu.compile(parse_hlo(hlo(f"{HLO_SET}\n{other}\nROOT y = {operation}")))
    if isinstance(expected, str):
        with pytest.raises(errors.InvalidArgumentError, match=expected):
            exe(X, size)
    else:
        assert np.asarray(exe(X, size)[0]).tolist() == expected


def test_a_reshape_that_splits_a_dynamic_dimension_never_shows_padding(cpu):
    rows = "tensor<?x2xf32, #stablehlo.bounds<2, ?>>"
    body = f"{SET.replace('%d', '%e')}\n%d = stablehlo.reshape %e : (!D) -> {rows}"
    text = stablehlo(body, rows)
    # Only newer releases of jaxlib keep the size when they convert this to HLO.
    if "f32[<=2,2]" in print_hlo(stablehlo_to_hlo(text)):
        assert np.asarray(cpu.compile(text)(X, 2)[0]).tolist() == [[1, 2]]
    else:
        with pytest.raises(errors.InvalidArgumentError, match=r"split .* with dynamic_reshape"):
            cpu.compile(text)(X, 2)


@pytest.mark.parametrize("result", ["tensor<?xf32>", "!X"])
def test_a_size_is_checked_even_if_the_type_states_no_bound(cpu, result):
    assert_checks_sizes(cpu.compile(stablehlo(SET.replace("!D", result), result)))


def test_a_constant_size_is_checked_even_if_the_type_states_no_bound(cpu):
    body = f"%c = stablehlo.constant dense<9> : !N\n{SET}".replace("%n", "%c")
    exe = cpu.compile(stablehlo(body.replace("!D", "tensor<?xf32>"), "tensor<?xf32>"))
    with pytest.raises(errors.InvalidArgumentError, match="size 9, and its bound is 4"):
        exe(X, 0)


def test_an_optimized_program_keeps_its_checks(cpu):
    exe = cpu.compile(cpu.compile(TEXT).optimized_program())
    assert_checks_sizes(exe)
    assert [y.shape for y in exe(X, 2)] == [(2,)]


def test_a_size_that_is_computed_from_a_valid_one_is_checked(cpu):
    shorter = "tensor<?xf32, #stablehlo.bounds<2>>"
    body = f"""{SET.replace("%d", "%e")}
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %d = stablehlo.pad %e, %zero, low = [-2], high = [0], interior = [0]
            : (!D, tensor<f32>) -> {shorter}"""
    exe = cpu.compile(stablehlo(body, shorter))
    assert np.asarray(exe(X, 3)[0]).tolist() == [3]
    with pytest.raises(errors.InvalidArgumentError, match="size -1, and its bound is 2"):
        exe(X, 1)


def test_a_mesh_checks_sizes(cpu):
    sharding = 'mhlo.sharding = "{devices=[2]<=[2]}"'
    exe = spmd.Mesh(cpu, x=2).compile(
        f"""!F = tensor<f32>\n{TYPES}
        func.func @main(%x: !X {{{sharding}}}, %n: !N) -> (!F, !X {{{sharding}}}) {{
            {SUM}
            return %sum, %x : !F, !X }}"""
    )
    assert_checks_sizes(lambda x, size: exe(x, np.int32(size)))
    assert [np.asarray(y).tolist() for y in exe(X, np.int32(3))] == [6, X.tolist()]


@pytest.mark.parametrize("form", ["stablehlo", "hlo"])
def test_a_constant_size_gets_a_check_only_if_it_is_wrong(cpu, form):
    def compiled(size):
        if form == "hlo":
            body = f"c = s32[] constant({size})\nROOT {HLO_SET}".replace("x, n", "x, c")
            return cpu.compile(parse_hlo(hlo(body.replace("<=", "" if size == 4 else "<="))))
        body = f"%c = stablehlo.constant dense<{size}> : !N\n{SET}".replace("%n", "%c")
        result = "!X" if size == 4 else "!D"
        return cpu.compile(stablehlo(body.replace("!D", result), result))

    assert compiled(4).optimized_program().count("s32[0,") == 0
    for size in (5, -1):
        with pytest.raises(errors.InvalidArgumentError, match=f"size {size}, and its bound is 4"):
            compiled(size)(X, 0)


def test_each_replica_is_checked(cpu):
    exe = cpu.compile(TEXT, replicas=2)
    ((a, b),) = exe.run_per_device([X, X], [1, 3])
    assert (np.asarray(a).tolist(), np.asarray(b).tolist(), b.device.id) == ([1], [1, 2, 3], 1)
    assert_checks_sizes(lambda x, size: exe.run_per_device([x, x], [1, size]))


def test_an_aliased_result_stays_aliased(cpu):
    body = f"""{HLO_SET}
        size = s32[] get-dimension-size(d), dimensions={{0}}
        ROOT next = s32[] add(size, size)"""
    exe = cpu.compile(parse_hlo(hlo(body, ", input_output_alias={ {}: (1, {}) }")))
    n = cpu.put(np.int32(3))
    assert ([int(y) for y in exe(X, n)], n.is_deleted()) == ([6], True)


@pytest.mark.parametrize("size", [0, 2, 4])
def test_a_valid_result_is_an_ordinary_buffer(cpu, size):
    matrix = np.arange(8, dtype=np.float32).reshape(2, 4)
    text = TEXT.replace("<4xf32", "<2x4xf32").replace("<?xf32", "<2x?xf32")
    exe = cpu.compile(text.replace("bounds<4", "bounds<?, 4").replace("dim = 0", "dim = 1"))
    (y,), expected = exe(matrix, size), matrix[:, :size]
    for same in (np.asarray(y, copy=False), np.from_dlpack(y), cpu.put(y, cpu.devices[1])):
        np.testing.assert_array_equal(np.asarray(same), expected, strict=True)
    (doubled,) = cpu.compile(program(f"2x{size}xf32"), donate=0)(y)
    np.testing.assert_array_equal(np.asarray(doubled), 2 * expected, strict=True)


def test_ctrl_c_ends_the_wait_for_a_size(cpu, gate):
    exe = cpu.compile(TEXT.replace("<4", f"<{WIDTH}"))
    y = gate.pending()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        exe(y, 3)
    assert not y.is_ready()
    gate.open(fail=True)
    with pytest.raises(errors.Error, match="the gate failed"):
        exe(y, 3)
