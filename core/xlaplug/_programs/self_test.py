"""The small programs that are compiled to test a plugin."""

SELF_TEST = b"""\
module @xlaplug_self_test {
  func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
    %0 = stablehlo.add %x, %x : tensor<8xf32>
    return %0 : tensor<8xf32>
  }
}
"""


def all_reduce(devices: int, length: int) -> str:
    tensor = f"tensor<{length}xf32>"
    return f"""\
module @xlaplug_collective_test {{
  func.func @main(%x: {tensor}) -> {tensor} {{
    %0 = "stablehlo.all_reduce"(%x) ({{
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }}) {{replica_groups = dense<[{list(range(devices))}]> : tensor<1x{devices}xi64>}}
      : ({tensor}) -> {tensor}
    return %0 : {tensor}
  }}
}}
"""
