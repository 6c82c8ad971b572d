import warnings
from importlib.util import find_spec

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not find_spec("torchax"), reason="needs the torch extra")


@pytest.fixture
def warned(monkeypatch):
    """Returns the warnings about shapes so far, in what seems to be a new process."""
    from xlaplug.torch import _backend, _recompiles

    torch.compiler.reset()
    monkeypatch.setattr(_backend, "shape_counter", _recompiles.ShapeCounter())
    with warnings.catch_warnings(record=True) as caught, torch.no_grad():
        warnings.simplefilter("always")
        yield lambda: [str(x.message) for x in caught if "different shapes" in str(x.message)]


def compiled(function, client, **options):
    return torch.compile(function, backend="xlaplug", options={"client": client}, **options)


@pytest.mark.parametrize("dynamic", [None, False])
def test_a_growing_input_warns_once_for_all_graphs(cpu, warned, dynamic):
    def step(cache):
        cache = torch.cat([cache, cache[-1:] + 1])
        torch._dynamo.graph_break()
        return cache * 1

    step, cache, counts = compiled(step, cpu, dynamic=dynamic), torch.arange(2), []
    for _ in range(6):
        cache = step(cache)
        counts.append(len(warned()))
    assert counts == [0, 0, 0, 0, 1, 1]
    assert 'cache_implementation="static"' in warned()[0]
    assert cache.tolist() == list(range(8))


def test_a_few_shapes_in_turn_give_no_warning(cpu, warned):
    double = compiled(lambda x: x * 2, cpu)
    for size in [2, 3, 4, 5] * 3:
        assert double(torch.ones(size)).sum() == 2 * size
    assert not warned()


def test_layers_of_different_sizes_give_no_warning(cpu, warned):
    for size in range(2, 8):
        layer = compiled(torch.nn.Linear(size, 2), cpu)
        assert layer(torch.ones(size)).shape == (2,)
    assert not warned()


def test_each_program_is_named_after_its_function(cpu, monkeypatch):
    """Otherwise `trace` would count them as recompiles of one program."""

    def double(x):
        return x * 2

    made, compile_program = [], cpu.compile
    monkeypatch.setattr(
        cpu, "compile", lambda *a, **k: made.append(compile_program(*a, **k)) or made[-1]
    )
    torch.compiler.reset()
    compiled(torch.nn.Linear(2, 2), cpu)(compiled(double, cpu)(torch.ones(2))).sum().backward()
    compiled(torch.nn.Sequential(torch.nn.ReLU()), cpu)(torch.ones(2))
    names = ["jit_double", "jit_Linear.forward", "jit_Linear.forward_backward"]
    names.append("jit_Sequential.forward")
    assert [x.name for x in made] == names
