"""Runs a framework's workloads on the CPU plugin, and records what they need in needs.json.

Run it with that framework's Python: python tests/conformance/record_needs.py jax|torch_xla|xlaplug
"""

import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

os.environ["TPU_SKIP_MDS_QUERY"] = "1"
sys.path.append(str(Path(__file__).parents[1]))

import xlaplug
from conformance.defective import build_defective
from xlaplug import layer
from xlaplug._commands.trace import session
from xlaplug.conformance._abi import function_names

NEEDS = Path(__file__).parents[2] / "core/xlaplug/conformance/needs.json"
TITLES = {"jax": "JAX", "torch_xla": "torch_xla", "xlaplug": "xlaplug"}
# Rules that a framework may depend on, each with a defect that keeps only that rule from passing.
RULES = {
    "table-9": "no profiler",
    "table-10": "later profiler",
    "compiling-20": "unknown optimized format",
    "multidevice-9": "shardings dropped",
}
TIMEOUT_SECONDS = 300


def main(package):
    functions, dependents, rules = set(), {}, set()
    with tempfile.TemporaryDirectory() as folder:
        plugin = build_defective(xlaplug.get_plugin("cpu").library_path(), Path(folder))
        # Off the CPU, and with only a profiler extension, frameworks call what any plugin needs.
        os.environ.update(OFF_THE_CPU="1", PJRT_LIBRARY_PATH=str(plugin))
        os.environ.update(PJRT_DEVICE="LIBRARY", JAX_PLATFORMS="library")
        for script in sorted(Path(__file__).with_name("workloads").glob(f"{package}_*.py")):
            command = [sys.executable, str(script)]
            if not is_right(command, ""):
                sys.exit(f"{script} fails even with every function, so nothing was recorded.")
            functions, optional = sort_functions(command, functions, f"{folder}/trace.json")
            for name, cause in needed_with_another(command, optional):
                (dependents.setdefault(cause, set()) if cause else functions).add(name)
            rules |= {name for name, defect in RULES.items() if not is_right(command, defect)}
    row = {"framework": TITLES[package], "version": version(package)}
    row |= {"functions": sorted(functions), "rules": sorted(rules)}
    row["if_implemented"] = {x: sorted(dependents[x] - functions) for x in sorted(dependents)}
    rows = {series(x): x for x in [*json.loads(NEEDS.read_text()), row]}
    NEEDS.write_text(json.dumps([rows[key] for key in sorted(rows)], indent=1) + "\n")


def series(row):
    """A patch release replaces the row of an earlier one."""
    return row["framework"], *row["version"].split(".")[:2]


def sort_functions(command, already_needed, trace_file):
    """Return the needed functions, and the optional ones, which are all left out together."""
    needed, optional = set(already_needed), []
    # Without one function a framework may call another, so the trace is taken again.
    while untried := called_functions(command, optional, trace_file) - needed - set(optional):
        for name in sorted(untried):
            # The answers cannot show that a run leaks, or that it loses an error's message.
            is_essential = name.endswith("_Destroy") or name.startswith("PJRT_Error_")
            if not is_essential and is_right(command, lacking([*optional, name])):
                optional.append(name)
            else:
                needed.add(name)
            print(name, "is needed." if name in needed else "is optional.", flush=True)
    return needed, optional


def needed_with_another(command, optional):
    """Yield each function that was optional only because another was left out, and that other."""
    for index, name in enumerate(optional):
        if not is_right(command, lacking([name])):
            earlier = (x for x in optional[:index] if is_right(command, lacking([x, name])))
            yield name, next(earlier, None)


def called_functions(command, without, trace_file):
    command = ["env", f"DEFECT={lacking(without)}", *command]
    summary = session.trace(command, trace_file, validate=False, limit=1, stdout=1)
    if summary["exit_status"]:
        sys.exit(f"{command[-1]} {summary['ending']}, so nothing was recorded.")
    return {x["name"] for x in summary["functions"] if not x["unimplemented"]}


def lacking(functions):
    return "lacks " + " ".join(str(function_names().index(name[5:])) for name in functions)


def is_right(command, defect):
    """Each workload checks its own answers, and fails if one is wrong."""
    # The trace preloads the layer too. Without it, torch_xla cannot execute on a newer plugin.
    env = {**os.environ, "DEFECT": defect, "LD_PRELOAD": str(layer.preload_path())}
    try:
        run = subprocess.run(command, env=env, capture_output=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return run.returncode == 0


if __name__ == "__main__":
    main(sys.argv[1])
