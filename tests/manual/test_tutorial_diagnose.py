"""docs/tutorials/diagnose.md in one shell, with each step's output held to what the page shows."""

import os
import re
from itertools import pairwise

from doctor.staged_cuda import skip_if_the_system_has
from support.manual import BLOCKS


def pattern_of(shown):
    """Lines may wrap anywhere, and `...` stands for any text."""
    return ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))


def test_each_step_prints_what_the_page_shows(shell, tmp_path):
    os.chdir(tmp_path)  # A path with a space would be printed in quotes.
    skip_if_the_system_has("libcuda.so.1")
    del os.environ["JAX_PLATFORMS"]
    blocks = [block for block in BLOCKS if block.page == "diagnose"]
    steps = [
        (block.text, after.text if after.language == "text" else "")
        for block, after in pairwise(blocks)
        if block.language == "sh"
    ]
    # The last step finds errors, so its status is 1.
    script = "echo NEXT-STEP\n".join(commands for commands, _ in steps)
    outputs = shell(f"set -e\n{script}", 1).split("NEXT-STEP")
    for (_, shown), output in zip(steps, outputs, strict=True):
        assert re.fullmatch(pattern_of(shown), " ".join(output.split())), output
