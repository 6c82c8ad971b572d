import inspect

import pytest

import xlaplug
from xlaplug import _native


@pytest.mark.parametrize("kind", [xlaplug.Buffer, xlaplug.Device, xlaplug.Memory, _native.Callable])
def test_public_native_members_have_docstrings(kind):
    for name in (x for x in vars(kind) if not x.startswith("_")):
        # pybind11 writes the signature by itself, so only a sentence counts.
        assert (inspect.getdoc(getattr(kind, name)) or "").rstrip().endswith("."), name
