"""A first result imports only what it uses, because imports are most of xlaplug's start-up."""

import sys
import typing

import xlaplug
from support.processes import output_of
from support.programs import DOUBLE

MAX_OWN_MODULES = 110
UNUSED = (
    *("asyncio", "concurrent", "csv", "difflib", "email", "gzip", "hashlib", "logging", "random"),
    *("shutil", "signal", "socket", "subprocess", "tempfile", "zipfile"),
    "importlib.metadata",
    "importlib.resources",
    "xlaplug._base.elf",
    "xlaplug._base.isolation.parent",
    "xlaplug._commands",
    "xlaplug._distributed.coordinator",
    "xlaplug._distributed.world",
    "xlaplug._doctor",
    "xlaplug._programs.dynamic_sizes.",
    "xlaplug._programs.hlo_",
    "xlaplug._programs.mlir_operations",
    "xlaplug._programs.models.exported",
    "xlaplug._programs.nan_across_devices.",
    "xlaplug._programs.unparsed",
    "xlaplug._recording",
    "xlaplug._runtime.models",
    "xlaplug.checks",
    "xlaplug.spmd",
)
FIRST_RESULT = f"""
    import sys, numpy as np
    before = set(sys.modules)
    import xlaplug
    result = xlaplug.create_client().compile({DOUBLE!r})(np.ones(8, np.float32))
    assert np.asarray(result[0]).sum() == 16
"""


def test_a_first_result_imports_only_what_it_uses():
    imported = output_of(FIRST_RESULT, "print(*set(sys.modules) - before)", bare=True).split()
    packages = {name.partition(".")[0] for name in imported if not name.startswith("_")}
    assert packages - sys.stdlib_module_names - {"numpy"} == {"xlaplug", "xlaplug_plugins"}
    assert [name for name in imported if name.startswith(UNUSED)] == []
    assert sum(name.startswith("xlaplug") for name in imported) <= MAX_OWN_MODULES


def test_a_program_that_imports_logging_later_gets_the_records():
    printed = output_of(
        """
        import sys, xlaplug
        xlaplug.get_plugin("cpu")
        import logging
        logging.basicConfig(stream=sys.stdout, level="DEBUG", format="%(funcName)s: %(message)s")
        xlaplug.get_plugin("cpu")
        logging.getLogger("xlaplug").debug("A plugin logs \\x1b.")
        """,
        bare=True,
    )
    assert "select: Chose the plugin cpu" in printed
    assert printed.endswith("A plugin logs \\x1b.\n")


def test_annotations_resolve_although_their_classes_are_imported_late():
    assert typing.get_type_hints(xlaplug.Client.load_model)["return"] is xlaplug.Model
    for hook in (xlaplug.DevicePlugin.configure_process, xlaplug.DevicePlugin.assigned_chip):
        assert typing.get_type_hints(hook)["world"] is xlaplug.World
