"""Builds xlaplug, tries it on this machine's NVIDIA GPU, and writes a report in Markdown.

Run it with the Python that has JAX's CUDA wheels. It uses no network, and changes neither that
Python's packages nor the checkout. The exit status is 0 if every step passed, 1 if one did not,
and 2 for wrong usage.
"""

import argparse
import math
import os
import signal
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

# Otherwise the imports below would write into the checkout.
sys.dont_write_bytecode = True

from reporting.markdown import render  # noqa: E402
from reporting.step import Step  # noqa: E402
from reporting.work import Work  # noqa: E402

# With the last step's overrun and the cleaning up, this stays under 8 minutes.
TIME_LIMIT = 465

# Each step has a title, a method, its share of the time limit, and whether it needs the build.
# The tests come last, and get all the time that is left.
STEPS = (
    ("Machine", Work.describe_machine, 0.03, False),
    ("Requirements", Work.prepare, 0.04, False),
    ("Build", Work.build, 0.33, False),
    ("Doctor", Work.doctor, 0.10, True),
    ("Check", Work.check, 0.18, True),
    ("Benchmark", Work.benchmark, 0.20, True),
    ("Tests", Work.tests, 1, True),
)


def header_folder(text: str) -> Path:
    path = Path(text).expanduser().absolute()
    header = path / "pjrt_c_api.h" if path.is_dir() else path
    if header.name != "pjrt_c_api.h" or not header.is_file():
        raise argparse.ArgumentTypeError(
            f"{path} is neither pjrt_c_api.h nor its folder. The xla-cpu-pjrt wheel has a copy, "
            "in xla_plugins/xla_cpu_pjrt/include/."
        )
    return header.parent


def wheel_files(text: str) -> list[Path]:
    path = Path(text).expanduser().absolute()
    found = [x for x in (path, *sorted(path.glob("*"))) if x.suffix == ".whl" and x.is_file()]
    if not found:
        raise argparse.ArgumentTypeError(f"{path} is neither a .whl file nor a folder of them.")
    return found


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"Expected a number of seconds above 0, got {text}.")
    return float(text)


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--header",
        type=header_folder,
        default=os.environ.get("XLAPLUG_PJRT_INCLUDE_DIR") or None,
        metavar="PATH",
        help="pjrt_c_api.h or its folder; by default XLAPLUG_PJRT_INCLUDE_DIR, or xla-cpu-pjrt's",
    )
    parser.add_argument(
        "--wheel",
        type=wheel_files,
        action="extend",
        nargs="+",
        default=[],
        metavar="PATH",
        help="wheels, or folders of them, to install for this run only",
    )
    parser.add_argument(
        "--output",
        type=lambda text: Path(text).expanduser(),
        default="hardware-report.md",
        metavar="FILE",
        help="the report, which is replaced; by default %(default)s",
    )
    parser.add_argument(
        "--time-limit",
        type=seconds,
        default=TIME_LIMIT,
        metavar="SECONDS",
        help="for all the steps together, each of which gets a share; by default %(default)s",
    )
    arguments = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036
        parser.error("xlaplug needs Python 3.11 or later. Run this script with that.")
    try:
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.open("a").close()
    except OSError as failure:
        parser.error(f"Cannot write the report: {failure}. Choose another --output.")
    return arguments


def main() -> int:
    arguments = read_arguments()
    deadline = time.monotonic() + arguments.time_limit
    # The steps have sessions of their own, so this process must pass signals on to them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    steps = [Step(title) for title, *_ in STEPS]

    with tempfile.TemporaryDirectory(prefix="xlaplug-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        work = Work(scratch, arguments.header, [x for given in arguments.wheel for x in given])

        def save() -> None:
            arguments.output.write_text(render(steps, work.facts, work.is_simulated), "utf-8")

        with suppress(KeyboardInterrupt):
            for step, (_, method, share, needs_build) in zip(steps, STEPS, strict=True):
                # Save before each step, so that there is a report even if the machine crashes.
                save()
                limit = min(share * arguments.time_limit, deadline - time.monotonic())
                if needs_build and not work.is_built:
                    step.note = "xlaplug was not built."
                elif limit <= 0:
                    step.note = "No time was left. Raise --time-limit."
                else:
                    print(f"{step.title}, for at most {limit:.0f} s...", flush=True)
                    step.perform(partial(method, work), limit, scratch, work.env)
                print(
                    f"{step.title}: {step.verdict}, {step.seconds:.0f} s. {step.note}", flush=True
                )
        save()
    print(f"The report is in {arguments.output}.")
    return int(any(step.verdict != "passed" for step in steps))


if __name__ == "__main__":
    sys.exit(main())
