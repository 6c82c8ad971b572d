"""Far enough past each of these limits, the CPU plugin overflows the stack."""

import pytest

from support.programs import custom_call, program
from xlaplug import errors
from xlaplug._programs import hlo, jaxlib_mlir, nesting, request
from xlaplug._programs.protobuf import field

T = "tensor<f32>"


def with_attribute(value, before=""):
    return before + program("f32").replace(" {\n", f" attributes {{a.b = {value}}} {{\n", 1)


def calling(name, callee, visibility="private"):
    function = program("f32", f"%0 = call {callee}(%x) : (TYPE) -> TYPE")
    return function.replace("@main", f"{visibility} {name}", 1)


def calls(depth):
    names = ["@main", *(f'@"<f{n}>"' for n in range(1, depth))]
    chain = [calling(names[n], names[n + 1], "private" * bool(n)) for n in range(depth - 1)]
    return "".join(chain) + program("f32").replace("@main", f"private {names[-1]}")


def regions(depth):
    body = f"stablehlo.add %x, %x : {T}"
    for n in range(depth - 1):
        body = f'"stablehlo.case"(%i) ({{ %r{n} = {body}\n stablehlo.return %r{n} : {T} }})'
        body += f" : (tensor<i32>) -> {T}"
    return program("f32", f"%i = stablehlo.constant dense<0> : tensor<i32>\n %0 = {body}")


def brackets(depth):
    return with_attribute("[" * (depth - 1) + "]" * (depth - 1))


def aliases(depth):
    chain = "".join(f"#a{n + 1} = [#a{n}]\n" for n in range(depth - 2))
    return with_attribute("1", f"#a0 = [1]\n{chain}#last = [#a{depth - 2}]\n")


def signs(count):
    return with_attribute(f"affine_map<(d)->({'-' * (count - 7)}d)>")


@pytest.mark.parametrize(
    ("make", "limit"),
    [(calls, 256), (regions, 256), (brackets, 1000), (aliases, 4000), (signs, 2000)],
)
def test_nesting_runs_at_the_limit_and_is_refused_beyond_it(cpu, make, limit):
    assert float(cpu.compile(make(limit))(1.5)[0]) == 3
    with pytest.raises(errors.InvalidArgumentError, match=f"(more than|over) {limit} "):
        cpu.compile(make(limit + 1))


def test_regions_in_bytecode(cpu):
    # Two branches and an index that is not known, or serializing would flatten them.
    source = regions(257).replace("({", f"({{ stablehlo.return %x : {T} }}, {{")
    source = source.replace("constant dense<0> :", f"convert %x : ({T}) ->")
    with pytest.raises(errors.InvalidArgumentError, match="calls and regions"):
        cpu.compile(jaxlib_mlir.serialize(source.encode(), "1.9.0"))


def test_regions_and_calls_add_up(cpu):
    outer = regions(200).replace(f"stablehlo.add %x, %x : {T}", f"func.call @g(%x) : ({T}) -> {T}")
    with pytest.raises(errors.InvalidArgumentError, match="calls and regions"):
        cpu.compile(outer + regions(200).replace("@main", "private @g"))


RECURSIVE = calling("@main", "@g", "") + calling("@g", "@h") + calling("@h", '@"g"')
GENERIC = f"""
"func.func"() <{{function_type = ({T}) -> {T}, sym_name = "main"}}> ({{ ^bb0(%x: {T}):
  %0 = "func.call"(%x) <{{callee = @main}}> : ({T}) -> {T}
  "func.return"(%0) : ({T}) -> ()
}}) : () -> ()"""


@pytest.mark.parametrize("form", ["text", "bytecode", "generic"])
def test_recursion(cpu, form):
    source = GENERIC if form == "generic" else RECURSIVE
    if form == "bytecode":
        source = jaxlib_mlir.serialize(source.encode(), "1.9.0")
    with pytest.raises(errors.InvalidArgumentError, match=r"function @\w+ calls itself"):
        cpu.compile(source)


def test_comments_strings_and_unused_functions_are_not_nesting(cpu):
    noise = f"// {'(' * 2000} call @main\n" + calling("@unused", "@unused")
    source = with_attribute(f'"{"[" * 2000} call @main"', noise)
    assert float(cpu.compile(source)(1.5)[0]) == 3
    handler = custom_call("main").encode()
    assert request.prepare(request.read_request(handler)).code == handler


def test_a_nested_module_does_not_hide_the_outer_functions(cpu):
    inner = f"module @inner {{ {calling('@g', '@g')} }}"
    outer = calling("@main", "@g", "") + program("f32").replace("@main", "private @g")
    assert request.prepare(request.read_request(outer + inner)).code == (outer + inner).encode()


@pytest.mark.parametrize(
    "source",
    [
        calling("@main", "// A comment.\n @main", ""),
        calling("// A comment.\n @main", "@main", ""),
        calling("@main", r'@"ma\69n"', ""),
        calling("@main", r'@"\""', "") + calling(r'@"\22"', "@main"),
        "#f = @main\n" + program("f32", '%0 = "func.call"(%x) {callee = #f} : (TYPE) -> TYPE'),
        program("f32", '%0 = "func.call"(%x) {"callee" = @main} : (TYPE) -> TYPE'),
        program(
            "f32", '%0 = stablehlo.composite "a.b" %x {decomposition = @main} : (TYPE) -> TYPE'
        ),
        calling("@main", "@main", "").replace("%x", "%func.func"),
        calling("@main", "@main", "").replace(
            "%0 =", "builtin.module { func.func private @g() } %0 ="
        ),
    ],
    ids=["comment", "name", "escape", "quote", "alias", "key", "composite", "value", "module"],
)
def test_recursion_however_it_is_spelled(cpu, source):
    with pytest.raises(errors.InvalidArgumentError, match="calls itself"):
        cpu.compile(source)


def test_recursion_in_a_program_that_jaxlib_cannot_parse(cpu):
    with pytest.raises(errors.InvalidArgumentError, match="calls itself"):
        cpu.compile(RECURSIVE + "vendor.operation")


@pytest.mark.parametrize(("make", "limit"), [(brackets, 1000), (aliases, 4000), (signs, 2000)])
def test_the_limits_also_protect_jaxlibs_parser(cpu, make, limit):
    assert float(cpu.compile(make(limit), donate=0)(1.5)[0]) == 3
    with pytest.raises(errors.InvalidArgumentError, match=f"(more than|over) {limit} "):
        cpu.compile(make(limit * 10), donate=0)


def test_calls_in_hlo():
    def module(depth):
        roots = ["negate(p)", *(f"call(p), to_apply=g{n}" for n in range(depth - 1))]
        parts = [
            f"g{n} {{ p = f32[] parameter(0) ROOT r = f32[] {x} }}" for n, x in enumerate(roots)
        ]
        unused = "spare { ROOT p = f32[] parameter(0) }"
        return memoryview(hlo.from_own_text("\n".join(["HloModule m", unused, *parts]).encode()))

    nesting.check_hlo(module(2000))
    with pytest.raises(errors.InvalidArgumentError, match="more than 2000 deep"):
        nesting.check_hlo(module(2001))


def test_nested_shapes_in_a_proto_are_left_to_protobuf(cpu):
    shape = field(2, 11)
    for _ in range(20_000):
        shape = field(2, hlo.TUPLE) + field(4, shape)
    module = field(1, "m") + field(3, b"\n\x01c") + field(4, field(2, shape))
    with pytest.raises(errors.Error, match="PJRT_Client_Compile failed"):
        cpu.compile(module)
