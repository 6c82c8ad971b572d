"""The cost of a call against bare C++, JAX and pypjrt: python tests/benchmarks/calls.py"""

import argparse
import os
from importlib.util import find_spec
from operator import methodcaller
from pathlib import Path

os.environ["TPU_SKIP_MDS_QUERY"] = "1"
# Several clients share the device. This is for JAX's, and the others get an option.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import numpy as np
from rivals import Bare, Jax, Pypjrt, Xlaplug
from startup import describe_machine, verdict

import xlaplug

SECONDS_PER_TURN = 0.02


def races():
    """Each with the most that it may take of each rival's time."""
    yield "run and wait", methodcaller("run", 1), {"C++": 1.2, "JAX": 1 / 3}
    for arity, aim in ((100, 1.1), (1000, 1.25)):
        yield f"{arity} in, {arity} out", methodcaller("run", arity), {"C++": aim}
    yield "NumPy in and out", methodcaller("host_to_host"), {"JAX": 0.25}
    yield "put 32 bytes", methodcaller("put"), {"C++": 1.3, "JAX": 1 / 20}
    yield "256 MiB and back", methodcaller("round_trip", np.ones(2**26, np.float32)), {"C++": 1.1}


def take_turns(timers, rounds):
    """The seconds of one call, by runner and round."""
    for timer in timers.values():
        timer(2)
    repeats = dict.fromkeys(timers, 1)
    for name, timer in timers.items():
        while timer(repeats[name]) < SECONDS_PER_TURN:
            repeats[name] *= 2
    turns = [
        [timer(repeats[name]) / repeats[name] for name, timer in timers.items()]
        for _ in range(rounds if max(repeats.values()) > 1 else min(rounds, 7))
    ]
    return dict(zip(timers, np.transpose(turns), strict=True))


def start_runners(name):
    plugin = xlaplug.get_plugin(name)
    library = str(plugin.library_path())
    # These keep a client from taking most of a GPU's memory at once.
    ours = Xlaplug(name, plugin.probe_options({}))
    runners = {
        "xlaplug": ours,
        "C++": Bare(library, ours.client.create_options, plugin.compile_flags(Path(library))),
        "JAX": Jax(library, platform="cuda" if ours.client.platform_name == "cuda" else None),
    }
    if ours.client.platform_name != "cpu":
        print("pypjrt is left out, since it would take the plugin's default share of the memory.")
    elif find_spec("pypjrt"):
        runners["pypjrt"] = Pypjrt(library)
    else:
        print("To include pypjrt: pip install pypjrt")
    print(f"xlaplug on {ours.client.devices[0].kind}, JAX on {runners['JAX'].device_kind()}")
    return runners


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plugin", default="cpu")
    parser.add_argument("--rounds", type=int, default=40)
    arguments = parser.parse_args()

    runners = start_runners(arguments.plugin)
    describe_machine(arguments.rounds)
    print(f"{'microseconds':18}" + "".join(f"{name:>11}" for name in runners))
    for title, work, aims in races():
        took = take_turns({name: work(x) for name, x in runners.items()}, arguments.rounds)
        # Round by round, since a shared machine's speed changes more than the runners differ.
        ratios = {rival: np.median(took["xlaplug"] / took[rival]) for rival in aims}
        verdicts = (f"{rival}: {verdict(ratios[rival], aim)}" for rival, aim in aims.items())
        times = "".join(f"{np.median(seconds) * 1e6:11.1f}" for seconds in took.values())
        print(f"{title:18}{times}  {'; '.join(verdicts)}", flush=True)


if __name__ == "__main__":
    main()
