import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.processes import run_python
from xlaplug_plugins.cuda import CudaPlugin
from xlaplug_plugins.tpu import TpuPlugin

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{index}")
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example_prints_what_its_comments_say(code, cpu_library):
    if "torch.compile" in code and not find_spec("torchax"):
        pytest.skip("needs the torch extra")
    result = run_python(code, ACME_LIBRARY=cpu_library)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == re.findall(r"print\(.*\) +# (.*)", code)


@pytest.mark.parametrize("plugin", [CudaPlugin, TpuPlugin])
def test_every_option_and_variable_is_documented(plugin):
    manual = (ROOT / "docs/hardware.md").read_text()
    for option in plugin.option_schema:
        for name in (option.name, *(getattr(entry, "name", entry) for entry in option.env)):
            assert f"`{name}`" in manual
