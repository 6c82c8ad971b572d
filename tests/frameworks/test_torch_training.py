"""Training through torch.compile matches eager mode, or raises an error."""

import copy
import pickle
from functools import partial
from importlib.util import find_spec

import pytest

from xlaplug import errors

torch = pytest.importorskip("torch")
nn, optim = torch.nn, torch.optim
pytestmark = pytest.mark.skipif(not find_spec("torchax"), reason="needs the torch extra")


@pytest.fixture
def compiled(cpu):
    torch.manual_seed(0)
    torch.compiler.reset()
    return partial(torch.compile, backend="xlaplug", options={"client": cpu})


def mlp():
    return nn.Sequential(nn.Linear(8, 700), nn.GELU(), nn.Linear(700, 3)), torch.randn(4, 8)


def convolutional():
    features = [nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(36, 3)), torch.randn(4, 2, 8, 8)


def transformer():
    embedding, head = nn.Embedding(3, 8), nn.Linear(8, 3)
    head.weight = embedding.weight
    block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    return nn.Sequential(embedding, block, head, nn.Flatten()), torch.randint(3, (4, 5))


def assert_trains_as_in_eager(compiled, make_model, make_optimizer):
    model, x = make_model()
    labels, outcomes = torch.tensor([0, 2, 1, 2]), []
    for wrap in (compiled, lambda same: same):
        trained = copy.deepcopy(model)
        run, optimizer, losses = wrap(trained), make_optimizer(trained.parameters(), lr=0.01), []
        for _ in range(3):
            optimizer.zero_grad()
            losses.append(nn.functional.cross_entropy(run(x), labels))
            losses[-1].backward()
            optimizer.step()
        outcomes.append([torch.stack(losses), trained.state_dict()])
    torch.testing.assert_close(*outcomes, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}, {"fused": True}])
@pytest.mark.parametrize("optimizer", [optim.SGD, partial(optim.AdamW, eps=1e-3)])
@pytest.mark.parametrize("shares", [True, False])
def test_each_step_sees_the_last(compiled, cpu, monkeypatch, optimizer, options, shares):
    from xlaplug.torch._weight_cache import _can_share

    monkeypatch.setitem(_can_share, cpu, shares)
    assert_trains_as_in_eager(compiled, mlp, partial(optimizer, **options))


@pytest.mark.parametrize("make", [convolutional, pytest.param(transformer, marks=pytest.mark.slow)])
def test_weights_and_statistics_match_eager(compiled, make):
    assert_trains_as_in_eager(compiled, make, optim.SGD)


def test_the_gradients_of_attention_and_convolutions(compiled):
    functional, mask = nn.functional, torch.ones(5, 5, dtype=torch.bool).tril(-1)

    def work(query, key, value):
        attend = partial(
            functional.scaled_dot_product_attention, query, key, value, enable_gqa=True
        )
        weight, bias = key.reshape(4, 2, 2, 5), value[0, 0, 0]
        return (
            attend(is_causal=True, scale=0.3).sin().sum()
            + attend(mask).sin().sum()
            + functional.conv2d(query, weight, bias, 2, 1, groups=2).sin().sum()
            + functional.conv_transpose2d(query, weight, bias, 2, 1, 1, groups=2).sin().sum()
        )

    inputs = [torch.randn(2, n, 5, 4, dtype=torch.float64, requires_grad=True) for n in (4, 2, 2)]
    gradients = [torch.autograd.grad(run(*inputs), inputs) for run in (compiled(work), work)]
    torch.testing.assert_close(*gradients)


def test_a_backward_pass_under_autocast_with_a_second_shape(compiled):
    model, _ = mlp()
    fast = compiled(model)
    for rows in (2, 3):
        x = torch.randn(rows, 8)
        with torch.autocast("cpu"):
            losses = [run(x).float().square().sum() for run in (fast, model)]
            gradients = [torch.autograd.grad(loss, model[0].weight) for loss in losses]
        torch.testing.assert_close(*gradients, atol=2e-3, rtol=2e-2)


def test_a_weight_that_changed_before_the_backward_pass_is_an_error(compiled):
    model, x = mlp()
    loss = compiled(model)(x).sum()
    with torch.no_grad():
        model[2].weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_second_derivative_is_an_error_rather_than_a_missing_term(compiled):
    x = torch.randn(3, requires_grad=True)
    (slope,) = torch.autograd.grad(compiled(lambda x: x.exp() * 2)(x).sum(), x, create_graph=True)
    with pytest.raises((errors.UnimplementedError, RuntimeError), match="double backward"):
        torch.autograd.grad((slope * x).sum(), x)


def test_a_second_derivative_through_a_view_that_was_changed_is_an_error(compiled):
    x, weight = torch.randn(2, 2, requires_grad=True), torch.randn(2, requires_grad=True)
    first, second = compiled(lambda x, weight: tuple((x + weight).sin()[i] for i in (0, 1)))(
        x, weight
    )
    (slope,) = torch.autograd.grad((first.mul_(2) + second).sum(), x, create_graph=True)
    with pytest.raises((errors.UnimplementedError, RuntimeError), match="double backward"):
        torch.autograd.grad(slope.square().sum() + weight.sum(), weight)


def test_a_second_derivative_of_the_eager_part_is_right(compiled):
    (model, x), gradients = mlp(), []
    for run in (compiled(model), model):
        y = run(x)
        (slope,) = torch.autograd.grad(y.tanh().sum(), y, create_graph=True)
        gradients.append(torch.autograd.grad(slope.square().sum(), model[0].weight))
    torch.testing.assert_close(*gradients)


def test_a_forward_derivative_is_an_error(compiled):
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(errors.UnimplementedError, match="forward-mode"):
        compiled(lambda x: x.sin())(forward.make_dual(torch.ones(2), torch.ones(2)))


def test_an_unused_result_gives_no_gradient(compiled):
    def work(x, first, second):
        shared = (x * first).sin()
        # The gradient of the last result is infinite, and zero times that would be NaN.
        return shared.sum(1), (shared @ second).flatten().repeat(2), (first * 0).sqrt()

    weights, fast = [torch.randn(3, requires_grad=True) for _ in range(2)], compiled(work)
    for rows, used in [(2, 0), (2, 1), (4, 0), (5, 0), (5, 1)]:
        x = torch.randn(rows, 3)
        losses = [run(x, *weights)[used].sum() for run in (fast, work)]
        ours, eager = (torch.autograd.grad(loss, weights, allow_unused=True) for loss in losses)
        assert (ours[1] is None) == (used == 0)
        torch.testing.assert_close(ours, eager)


def test_a_custom_function_may_give_a_gradient_through_an_unused_result(compiled):
    class Decay(torch.autograd.Function):
        @staticmethod
        def forward(context, x, y):
            context.save_for_backward(y)
            return x * 2, y * 3

        @staticmethod
        def backward(context, first, second):
            return first * 2, second * 3 + 0.1 * context.saved_tensors[0]

    x, y = (torch.randn(3, requires_grad=True) for _ in range(2))
    compiled(lambda x, y: Decay.apply(x, y), fullgraph=True)(x, y)[0].sum().backward()
    torch.testing.assert_close(y.grad, 0.1 * y)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_result_can_be_saved(compiled):
    model, x = mlp()
    torch.testing.assert_close(pickle.loads(pickle.dumps(compiled(model)(x))), model(x))


def test_dropout_is_an_error_in_training(compiled):
    with pytest.raises(errors.UnimplementedError, match="random numbers"):
        compiled(nn.Sequential(nn.Linear(2, 2), nn.Dropout()))(torch.ones(2))
