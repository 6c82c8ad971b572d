"""`load_model` with `.pt2` files from other machines, and with files that only look like them."""

import io
import re
import zipfile
from importlib import import_module

import pytest

from support.processes import output_of
from support.torch_exports import assert_same, export, module_of, needs_torchax, saved, torch
from xlaplug import errors

pytestmark = needs_torchax
pytree = torch.utils._pytree


class Box:
    def __init__(self, item):
        self.item = item


@pytest.fixture
def unregistered():
    """Returns a function that saves a program while `Box` is a pytree with this static data."""

    def save(context, forward, *arguments):
        pytree.register_pytree_node(
            Box,
            lambda box: ([box.item], context),
            lambda items, _: Box(*items),
            serialized_type_name="absent.Box",
            flatten_with_keys_fn=lambda box: ([(pytree.GetAttrKey("item"), box.item)], context),
        )
        try:
            return saved(export(forward, *arguments))
        finally:
            pytree._deregister_pytree_node(Box)

    return save


@pytest.fixture(scope="module")
def linear():
    def forward(self, x):
        return self.layer(x) + torch.arange(2, device=x.device)

    module = module_of(forward, layer=torch.nn.Linear(3, 2))
    return module, export(module, torch.ones(3))


def rewritten(data, change, added=()):
    old, result = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    with zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            if (contents := change(name, old.read(name))) is not None:
                new.writestr(name, contents)
        for name in added:
            new.writestr(f"{old.namelist()[0].partition('/')[0]}/{name}", b"")
    return result.getvalue()


def test_a_file_that_was_exported_on_a_gpu(cpu, linear):
    module, program = linear
    data = rewritten(
        saved(program),
        lambda _, x: x.replace(b'"type": "cpu", "index": null', b'"type": "cuda", "index": 7'),
    )
    assert b'"as_device": {"type": "cuda"' in data
    assert_same(cpu.load_model(data)(torch.ones(3)), module(torch.ones(3)))


def test_the_format_of_pytorch_2_7(cpu, linear):
    module, program = linear
    serde, file = import_module("torch._export.serde.serialize"), io.BytesIO()
    parts = serde.serialize(program)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("serialized_exported_program.json", parts.exported_program)
        for name in ("state_dict", "constants", "example_inputs"):
            archive.writestr(f"serialized_{name}.pt", getattr(parts, name))
        archive.writestr("version", ".".join(map(str, serde.SCHEMA_VERSION)))
    assert_same(cpu.load_model(file.getvalue())(torch.ones(3)), module(torch.ones(3)))


def test_an_unregistered_class_with_named_fields_becomes_a_dict(cpu, unregistered, capfd):
    data = unregistered(["item"], lambda self, box: Box(box.item * 2), Box(torch.ones(2)))
    capfd.readouterr()
    assert_same(cpu.load_model(data)({"item": torch.ones(2)}), {"item": torch.ones(2) * 2})
    assert capfd.readouterr().err == ""


def test_any_other_unregistered_class_is_named(cpu, unregistered):
    data = unregistered(None, lambda self, x: Box(x * 2), torch.ones(2))
    with pytest.raises(errors.FailedPreconditionError, match=r"absent\.Box, which is not regis"):
        cpu.load_model(data)


def test_machine_code_is_never_loaded(cpu, linear):
    module, program = linear
    code = ["data/aotinductor/model/model.wrapper.so"]
    beside_a_graph = rewritten(saved(program), lambda _, x: x, code)
    assert_same(cpu.load_model(beside_a_graph)(torch.ones(3)), module(torch.ones(3)))
    alone = rewritten(saved(program), lambda name, x: None if "model" in name else x, code)
    with pytest.raises(errors.InvalidArgumentError, match=r"AOTInductor.*torch\.export\.save"):
        cpu.load_model(alone)


def test_a_package_of_named_models(cpu, linear):
    def packed(*names):
        package = import_module("torch.export.pt2_archive._package").package_pt2
        return package(io.BytesIO(), exported_programs=dict.fromkeys(names, linear[1])).getvalue()

    assert cpu.load_model(packed("encoder")).inputs[0].name == "x"
    with pytest.raises(errors.InvalidArgumentError, match="several models: encoder, decoder"):
        cpu.load_model(packed("encoder", "decoder"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda name, x: None if name.endswith("weight_0") else x, "weight_0"),
        (lambda name, x: x[:40] if name.endswith("model.json") else x, "JSONDecodeError"),
        (lambda name, x: x.replace(b"aten.linear", b"acme.linear"), r"acme\.linear.*custom oper"),
    ],
)
def test_a_file_that_pytorch_cannot_read(cpu, linear, tmp_path, change, message):
    (tmp_path / "m.pt2").write_bytes(rewritten(saved(linear[1]), change))
    with pytest.raises(errors.InvalidArgumentError, match=rf"(?s)m\.pt2 cannot be read.*{message}"):
        cpu.load_model(tmp_path / "m.pt2")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pytorchs_other_files_are_explained(cpu, tmp_path):
    module = torch.nn.Linear(2, 2)
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    torch.jit.trace(module, torch.ones(2)).save(tmp_path / "traced.pt")
    for name, message in [("weights.pt", r"torch\.save"), ("traced.pt", "TorchScript")]:
        with pytest.raises(errors.InvalidArgumentError, match=message) as caught:
            cpu.load_model(tmp_path / name)
        assert "torch.export" in caught.value.hint


@pytest.mark.parametrize("package", ["torch", "torchax"])
def test_a_missing_package_is_named(linear, tmp_path, package):
    (path := tmp_path / "linear.pt2").write_bytes(saved(linear[1]))
    # Importing the adapter again in this process would leave later tests with two copies of it.
    printed = output_of(
        f"""
        import sys
        sys.modules[{package!r}] = None
        try:
            xlaplug.create_client("cpu").load_model({str(path)!r})
        except xlaplug.errors.FailedPreconditionError as error:
            print(error)
        """
    )
    assert re.search(f"(?si)needs (py)?{package}.*pip install", printed), printed
