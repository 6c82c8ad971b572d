"""A whole PJRT plugin for IREE. It needs: pip install iree-base-compiler iree-base-runtime"""

import iree.compiler
import iree.runtime

import xlaplug.sdk


class IreeBackend(xlaplug.sdk.Backend):
    def compile(self, program):
        flags = ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]
        binary = iree.compiler.compile_str(
            program.text, input_type="stablehlo", target_backends=["llvm-cpu"], extra_args=flags
        )
        return iree.runtime.load_vm_flatbuffer(binary, driver="local-sync").main


class IreePlugin(xlaplug.sdk.PythonPlugin):
    backend = IreeBackend


if __name__ == "__main__":
    import jax
    import jax.numpy as jnp

    xlaplug.register_plugin("iree", IreePlugin())
    jax.config.update("jax_platforms", "iree")
    loss = jax.jit(jax.value_and_grad(lambda w: jnp.sum(jnp.tanh(w @ w))))
    value, gradient = loss(jax.device_put(jnp.eye(2)))
    print(value.device.platform, value, gradient.tolist())
