import copy
from importlib.util import find_spec

import pytest

from support.processes import run_python
from xlaplug.spmd import Mesh

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.skipif(not find_spec("torchax"), reason="needs the torch extra")


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def mark(*arguments):
    import xlaplug.torch

    return xlaplug.torch.mark_sharding(*arguments)


def compiled(model, client):
    return torch.compile(model, backend="xlaplug", fullgraph=True, options={"client": client})


def mlp():
    return nn.Sequential(nn.Linear(16, 512), nn.GELU(), nn.Linear(512, 8)).eval()


def block():
    return nn.TransformerEncoderLayer(16, 4, 32, batch_first=True, norm_first=True).eval()


@pytest.fixture
def calls(monkeypatch):
    """Records the results of Mesh.compile and Mesh.put."""
    made = {"compile": [], "put": []}
    for name, results in made.items():

        def recording(*arguments, real=getattr(Mesh, name), results=results, **options):  # noqa: B008
            results.append(real(*arguments, **options))
            return results[-1]

        monkeypatch.setattr(Mesh, name, recording)
    return made


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize("make", [mlp, pytest.param(block, marks=pytest.mark.slow)])
def test_matches_eager(cpu, calls, make, devices):
    model, x = make(), torch.randn(4, 6, 16)
    if devices > 1:
        mesh = Mesh(cpu, data=2, model=2)
        mark(x, mesh, "data")
        for weight in model.parameters():
            mark(weight, mesh, "model")
    y = compiled(model, cpu)(x)
    assert type(y) is torch.Tensor and y.untyped_storage().resizable()
    torch.testing.assert_close(y, model(x))
    (program,) = calls["compile"]
    assert len(program.executable.devices) == devices
    assert all(any(spec) == (devices > 1) for spec in program.parameter_specs)


def test_weights_stay_on_the_device_until_they_change(cpu, calls, monkeypatch):
    # The CPU plugin would share the weights, so it is made to copy them as an accelerator does.
    from xlaplug.torch._weight_cache import _can_share

    monkeypatch.setitem(_can_share, cpu, False)
    model, x = mlp(), torch.randn(3, 16)
    fast, first = compiled(model, cpu), model[0]
    for change, uploads in [
        (lambda: None, 4),
        (lambda: None, 0),
        (lambda: first.weight[5, 3].add_(1), 1),
        (lambda: first.weight.data.mul_(2), 1),
        (lambda: first.bias.data[7].add_(1), 1),
        (lambda: setattr(first, "bias", nn.Parameter(torch.randn(512))), 1),
        (lambda: model.load_state_dict(mlp().state_dict()), 4),
    ]:
        change()
        calls["put"].clear()
        torch.testing.assert_close(fast(x), model(x))
        assert len(calls["put"]) == uploads
    assert len(calls["compile"]) == 1


def test_a_model_that_was_made_in_inference_mode(cpu):
    with torch.inference_mode():
        model, x = mlp(), torch.ones(3, 16)
        fast = compiled(model, cpu)
        for _ in range(2):
            torch.testing.assert_close(fast(x), model(x))
            model[0].weight[3, 5] += 9


def test_gradients(cpu):
    model, x = nn.Linear(8, 8), torch.randn(2, 8)
    with torch.enable_grad():
        losses = [run(x).square().sum() for run in (compiled(model, cpu), model)]
        torch.testing.assert_close(*(torch.autograd.grad(loss, model.weight) for loss in losses))


def test_a_new_shape_recompiles(cpu, calls):
    model = mlp()
    fast = compiled(lambda x: model(x).flatten() / x.shape[0] ** 0.5, cpu)
    for rows in (2, 3, 5, 3):
        x = torch.randn(rows, 16)
        torch.testing.assert_close(fast(x), model(x).flatten() / rows**0.5)
    assert len(calls["compile"]) == 3


def test_dtypes_strides_and_mutation_are_as_in_eager(cpu):
    def work(x, counts):
        counts.add_(2**40)
        return (
            x.t() * 2,
            x.argmax(0),
            x.double() / 3,
            x > 0,
            counts / 2,
            (x > -9).to(torch.uint8).mul(200).cumsum(1),
        )

    inputs = [torch.randn(3, 5).bfloat16(), torch.arange(4)]
    copies = copy.deepcopy(inputs)
    torch.testing.assert_close(compiled(work, cpu)(*inputs), work(*copies), check_stride=True)
    torch.testing.assert_close(inputs, copies)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda x: torch.special.airy_ai(x), "special_airy_ai.* is not supported"),
        (lambda x: nn.functional.dropout(x), r"(?s)random numbers.*For dropout, call model\.eval"),
        (lambda x: nn.functional.avg_pool1d(x[None], 3, ceil_mode=True), "avg_pool.*ceil_mode"),
        (lambda x: x.nonzero(), "nonzero.* depends on the data"),
    ],
)
def test_an_unsupported_operator_is_named(cpu, work, message):
    with pytest.raises(Exception, match=message):
        compiled(work, cpu)(torch.ones(4))


def test_an_uneven_split_is_refused(cpu):
    with pytest.raises(ValueError, match="cannot be split evenly over 4"):
        mark(torch.ones(6), Mesh(cpu, model=4), "model")


@pytest.mark.slow
def test_the_backend_needs_no_import_and_jax_starts_no_backend():
    result = run_python(
        """
        import sys, torch
        model, x = torch.nn.Linear(4, 2), torch.ones(3, 4)
        torch.testing.assert_close(torch.compile(model, backend="xlaplug")(x), model(x))
        print(sys.modules["jax._src.xla_bridge"].backends_are_initialized())
        """,
        bare=True,
    )
    assert (result.stdout, result.stderr) == ("False\n", "")


@pytest.mark.parametrize(("function", "name"), [("inv", "linalg"), ("solve", "linalg_solve")])
def test_the_error_names_the_operator_inside_a_wrapper(function, name):
    operands = [torch.eye(2)] * (1 + (function == "solve"))
    run = torch.compile(lambda *x: getattr(torch.linalg, function)(*x), backend="xlaplug")
    with torch.no_grad(), pytest.raises(Exception, match=rf"The operator aten\.\w*{name}"):
        run(*operands)
