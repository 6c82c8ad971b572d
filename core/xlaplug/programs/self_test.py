"""The small program that is compiled to try a plugin."""

SELF_TEST = b"""\
module @xlaplug_self_test {
  func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
    %0 = stablehlo.add %x, %x : tensor<8xf32>
    return %0 : tensor<8xf32>
  }
}
"""
