import re
import shutil
from importlib.util import find_spec

import pytest

from support.jobs import require
from support.manual import BLOCKS, ROOT, XLA_LOG_LINE
from support.processes import run_python

# test_run_tutorial.py runs the page "run", whose examples depend on each other.
EXAMPLES = [block for block in BLOCKS if block.language == "python" and block.page != "run"]


@pytest.mark.parametrize("block", EXAMPLES, ids=lambda block: block.page)
def test_example_prints_what_its_comments_say(block, cpu_library, request):
    if "xlaplug.torch" in block.text or "torch.export" in block.text:
        require(find_spec("torchax"), "the torch extra")
    if "import iree" in block.text:
        require(find_spec("iree"), "iree-base-compiler and iree-base-runtime")
        assert block.text in (ROOT / "docs/examples/iree_plugin.py").read_text()
    if "libmine.so" in block.text:
        shutil.copy(request.getfixturevalue("handlers"), "libmine.so")
    result = run_python(block.text, bare=True, ACME_LIBRARY=cpu_library, GLOO_SOCKET_IFNAME="lo")
    assert result.returncode == 0, result.stderr
    assert not XLA_LOG_LINE.search(result.stderr), result.stderr
    assert result.stdout.splitlines() == re.findall(r"print\(.*\) +# (.*)", block.text)


@pytest.mark.slow
@pytest.mark.pretrained
def test_distilgpt2(shell):
    require(find_spec("transformers"), "transformers")
    # The example compares with eager mode itself. Compiling for a fifth shape would warn.
    output = shell("python -W 'error:torch.compile has compiled' docs/examples/distilgpt2.py")
    assert "then ' dog'" in output
    assert "jumps over the lazy fox and the fox" in output
