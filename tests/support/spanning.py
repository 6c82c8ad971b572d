"""The start of a rank's script, with a mesh that spans the job."""

START = """
import numpy as np
from xlaplug import spmd
client = xlaplug.create_client("jaxlib")
mesh = spmd.Mesh(client, x=len(client.all_devices), devices=client.all_devices)
x = mesh.put(np.arange(1, mesh.size + 1, dtype=np.float32), "x")

def attempt(call):
    try:
        call()
    except xlaplug.Error as error:
        say(type(error).__name__, repr(str(error)))

def scaling(factor, location="here"):
    split = '{mhlo.sharding = "{devices=[%d]<=[%d]}"}' % (mesh.size, mesh.size)
    return f'''module @scale {{
      func.func @main(%x: tensor<{mesh.size}xf32> {split}) -> tensor<{mesh.size}xf32> {{
        %c = stablehlo.constant dense<{factor}.0> : tensor<{mesh.size}xf32> loc("{location}")
        %y = stablehlo.multiply %x, %c : tensor<{mesh.size}xf32>
        return %y : tensor<{mesh.size}xf32>
      }}
    }}'''
"""
# GSPMD logs that it is deprecated.
QUIET = {"TF_CPP_MIN_LOG_LEVEL": 2}
