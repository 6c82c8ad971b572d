"""Counts a program's arithmetic with jaxlib, for a plugin that does not."""

from xlaplug.imports import import_jaxlib
from xlaplug.programs.jaxlib_mlir import using_jaxlib
from xlaplug.programs.request import Prepared


def estimate_flops(program: Prepared) -> float:
    """For one device, before optimization and with the work split evenly."""
    with using_jaxlib():
        xla = import_jaxlib("jaxlib.xla_client")
        if program.format == "hlo":
            computation = xla.XlaComputation(program.code)
        else:
            computation = xla._xla.mlir.mlir_module_to_xla_computation(program.code)
        cost = xla._xla.hlo_module_cost_analysis(xla.make_cpu_client(), computation.as_hlo_module())
        return float(cost.get("flops", 0)) / program.spread.partitions
