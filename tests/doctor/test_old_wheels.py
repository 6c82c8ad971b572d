"""The printed commands mend real environments that have real old releases."""

import subprocess
import sys

import pytest

from doctor.small_index import RealEnvironment

pytestmark = [
    pytest.mark.slow,
    pytest.mark.index,
    pytest.mark.skipif(sys.version_info >= (3, 13), reason="these releases end at Python 3.12"),
]

WORK = "import jax, jax.scipy.linalg as x; assert x.det(2 * jax.numpy.eye(2)) == 4"


@pytest.mark.parametrize(
    ("tool", "installs"),
    [
        ("pip", [["jax==0.4.23", "jaxlib==0.4.23"]]),
        ("uv", [["jax==0.4.23", "jaxlib==0.4.23"], ["--no-deps", "numpy==1.26.4"]]),
        ("uv", [["jax==0.4.38"], ["--no-deps", "jax==0.4.37"], ["--no-deps", "jaxlib==0.4.23"]]),
        ("uv", [["jax==0.4.38"], ["--no-deps", "jax==0.4.16"]]),
    ],
    ids=["today's NumPy", "NumPy 1 alone", "a release without jaxlib", "a jaxlib that is gone"],
)
def test_one_command_makes_jax_work(tmp_path, tool, installs):
    env = RealEnvironment(tmp_path / "env", tool)
    for requirements in installs:
        env.install(*requirements)
    assert subprocess.run([env.python, "-c", WORK]).returncode != 0

    report = env.examine()
    subprocess.run(report[report.faults[0]].command, shell=True, check=True)
    assert env.is_consistent()
    subprocess.run([env.python, "-c", WORK], check=True)
    assert env.examine().faults == []
