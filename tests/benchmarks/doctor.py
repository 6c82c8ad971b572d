"""The doctor against JAX, and in large environments: python tests/benchmarks/doctor.py"""

import argparse
import sys
import tempfile
import venv
from pathlib import Path

from startup import describe_machine, medians

TARGET = 2
DOCTOR = [Path(sys.executable).with_name("xlaplug"), "doctor"]


def environment(folder, count):
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    for index in range(count):
        metadata = site / f"package{index}-1.0.dist-info"
        metadata.mkdir()
        needs = "".join(f"Requires-Dist: package{(index + n) % count}>=1\n" for n in range(1, 9))
        header = f"Name: package{index}\nVersion: 1.0\nRequires-Dist: jax>=0.4\n{needs}"
        (metadata / "METADATA").write_text(f"{header}\n{'Words. ' * 1000}")
        (metadata / "RECORD").write_text("".join(f"package{index}/{n}.py,,\n" for n in range(50)))
    return [*DOCTOR, "--python", folder]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    describe_machine(rounds)

    ours, theirs = medians([DOCTOR, [sys.executable, "-c", "import jax; jax.devices()"]], rounds)
    verdict = "within" if ours / theirs < TARGET else "MISSES"
    print(f"doctor {ours:.2f} s, JAX {theirs:.2f} s, ratio {ours / theirs:.2f}  {verdict} {TARGET}")

    counts = (0, 750, 1500, 3000)
    with tempfile.TemporaryDirectory() as scratch:
        times = medians([environment(Path(scratch, str(n)), n) for n in counts], rounds)
    for count, time in zip(counts, times, strict=True):
        each = f", {(time - times[0]) / count * 1000:.2f} ms more for each" if count else ""
        print(f"{count:5} packages: {time:.2f} s{each}")


if __name__ == "__main__":
    main()
