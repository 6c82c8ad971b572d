from importlib.util import find_spec

import pytest

from support.jobs import require


@pytest.mark.slow
@pytest.mark.pretrained
def test_serve_torch(shell):
    """The example itself compares all logits with PyTorch's."""
    require(find_spec("transformers"), "transformers")
    output = shell("python docs/examples/serve_torch.py")
    for line in ("A batch of 1 has", "in New -> York", "A batch of 3 has", "United -> States"):
        assert line in output
