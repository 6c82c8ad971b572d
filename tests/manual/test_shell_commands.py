"""The commands on the pages for all users, as they are typed."""

import pytest

from support.manual import shell_blocks

# Every command, with its exit status and something that it says.
OUTCOMES = {
    "python docs/examples/transformer.py": (0, ""),
    "xlaplug run block.mlir input_?.npy --output results": (0, "output_1.npy"),
}


@pytest.mark.parametrize("block", shell_blocks("commands"), ids=lambda block: block.page)
def test_commands(block, shell):
    for command in block.commands:
        status, words = OUTCOMES[command]
        assert words in shell(command, status)
