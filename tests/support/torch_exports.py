"""Exports small PyTorch modules, and compares a loaded model's results with eager mode's."""

import io
from importlib.util import find_spec

import numpy as np
import pytest

torch = pytest.importorskip("torch")
needs_torchax = pytest.mark.skipif(not find_spec("torchax"), reason="needs the torch extra")


def module_of(forward, **members):
    """Return a module with this `forward`. A plain tensor among the members becomes a buffer."""
    module = type("Model", (torch.nn.Module,), {"forward": forward})()
    for name, member in members.items():
        if type(member) is torch.Tensor:
            module.register_buffer(name, member)
        else:
            setattr(module, name, member)
    return module.eval()


def export(module, *args, dynamic=None, **kwargs):
    module = module if isinstance(module, torch.nn.Module) else module_of(module)
    return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic)


def saved(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return file.getvalue()


def assert_same(found, expected, tolerance=1e-5):
    """The pytrees must have the same classes and keys, and the arrays the same types."""
    found, found_spec = torch.utils._pytree.tree_flatten(found)
    expected, expected_spec = torch.utils._pytree.tree_flatten(expected)
    assert found_spec == expected_spec
    for ours, theirs in zip(found, expected, strict=True):
        if isinstance(theirs, torch.Tensor):
            array = np.asarray(ours)
            assert (f"torch.{array.dtype}", array.shape) == (str(theirs.dtype), theirs.shape)
            wide = theirs.detach().double().numpy()
            np.testing.assert_allclose(array.astype(float), wide, tolerance, tolerance)
        else:
            assert (np.asarray(ours).item() if hasattr(ours, "dtype") else ours) == theirs
