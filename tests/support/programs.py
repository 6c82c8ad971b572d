def program(tensor, body="%0 = stablehlo.add %x, %x : TYPE"):
    """A function of one array, `%x`, whose result `%0` has the same type."""
    text = f"func.func @main(%x: TYPE) -> TYPE {{\n  {body}\n  return %0 : TYPE\n}}\n"
    return text.replace("TYPE", f"tensor<{tensor}>")


DOUBLE = program("8xf32")
