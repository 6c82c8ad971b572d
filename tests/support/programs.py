def program(tensor, body="%0 = stablehlo.add %x, %x : TYPE"):
    """A function of one array, `%x`, whose result `%0` has the same type."""
    text = f"func.func @main(%x: TYPE) -> TYPE {{\n  {body}\n  return %0 : TYPE\n}}\n"
    return text.replace("TYPE", f"tensor<{tensor}>")


def custom_call(name, width=8):
    call = f"stablehlo.custom_call @{name}(%x) {{api_version = 4 : i32, backend_config = {{}}}}"
    return program(f"{width}xf32", f"%0 = {call} : (TYPE) -> TYPE")


def generic_form(text):
    from jax.interpreters import mlir

    with mlir.make_ir_context():
        return mlir.ir.Module.parse(text).operation.get_asm(print_generic_op_form=True)


DOUBLE = program("8xf32")

SUM_OF_TWO_REPLICAS = """
HloModule sum, replica_count=2
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
ENTRY main { x = f32[8] parameter(0)  ROOT y = f32[8] all-reduce(x), to_apply=add }
"""
