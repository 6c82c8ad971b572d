"""An operator under torch.compile gives eager mode's result, or an error that names it."""

from functools import partial
from importlib.util import find_spec
from math import inf, nan

import pytest

from xlaplug import errors

torch = pytest.importorskip("torch")
F, tensor = torch.nn.functional, torch.tensor
pytestmark = pytest.mark.skipif(not find_spec("torchax"), reason="needs the torch extra")


@pytest.fixture
def compiled(cpu):
    torch.manual_seed(0)
    torch.compiler.reset()
    return partial(torch.compile, backend="xlaplug", fullgraph=True, options={"client": cpu})


def assert_as_in_eager(compiled, function, *inputs, **tolerances):
    expected = function(*inputs)
    torch.testing.assert_close(compiled(function)(*inputs), expected, equal_nan=True, **tolerances)


def test_special_values(compiled):
    def work(x):
        y = x.flip(0, 1)
        return {
            "max": (x.max(), x.amin(1), x.maximum(y), x.clamp(-1, 1), x.relu(), x.argmax(1)),
            "sign": (x.sign(), -x, x.digamma(), x.lgamma(), x.pow(0.5), x.pow(-0.5)),
            "divide": [x.fmod(y), *(x.div(y, rounding_mode=mode) for mode in ("floor", "trunc"))],
            "sort": [tuple(x.sort(stable=True, descending=down)) for down in (False, True)],
            "top": (x.topk(2)[0], x.topk(2, largest=False)[0], x.kthvalue(2)[0]),
            "median": (x.median(), x.nanmedian(), x.median(1)[0], x.nanmedian(1)[0]),
            "running": (*x.cummax(1), *x.cummin(1)),
            "pool": F.max_pool2d(x[None], 2, 1, 1, return_indices=True),
            "addmm": torch.addmm(x, torch.eye(3), torch.ones(3, 4), beta=0),
        }

    x = tensor([[1, nan, 2, -nan], [-inf, 0.0, inf, 2.5], [-1.5, 3, 3, -7.25]])
    assert_as_in_eager(compiled, work, x)


def test_integers(compiled):
    def work(x, y, small):
        return (
            [x.div(y, rounding_mode=mode) for mode in ("floor", "trunc")],
            torch.full_like(x, 2**53 + 1, layout=torch.strided),
            x.scatter_reduce(0, y % 2, y, "amin", include_self=False),
            (x.fmod(y), x.remainder(y), x.pow(y), x / y, x > 2.5),
            (small.sum(), small.prod(), small.cumsum(0), small + x, (x[1:] * 70.0).to(torch.uint8)),
        )

    x, y = tensor([2**62 + 1, -7, 3, -1]), tensor([3, 2, 65, -3])
    assert_as_in_eager(compiled, work, x, y, tensor([200, 100, 3, 9], dtype=torch.uint8))


def test_zeta_and_polygamma_of_negative_numbers(compiled):
    def work(x):
        zetas = [
            torch.special.zeta(power, torch.cat([x, x.round()])) for power in (-2, 1, 2, 2.5, 3)
        ]
        return zetas + [x.polygamma(order) for order in range(4)]

    x = tensor([-40.3, -8.7, -0.4, 0.3, 5], dtype=torch.float64)
    assert_as_in_eager(compiled, work, x, rtol=1e-6, atol=1e-6)


def test_float64_keeps_its_precision(compiled):
    def work(x):
        steps = torch.arange(0, 1, 0.1, dtype=torch.float64)
        return x.lgamma(), x.digamma(), x.fmod(0.3), torch.complex(x, x), steps

    assert_as_in_eager(compiled, work, torch.rand(9, dtype=torch.float64), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_are_combined_in_float32(compiled, dtype):
    def work(x):
        return x.sum(), x.mean(), x.var(), x.softmax(0), x * 1e-3, F.layer_norm(x, x.shape)

    assert_as_in_eager(compiled, work, (torch.rand(4000) + 10).to(dtype))


def test_convolutions_and_scatters(compiled):
    def work(x, weight, index):
        flat = x.flatten()
        return (
            F.conv_transpose2d(x, weight, stride=2, groups=2),
            F.max_pool2d(x, 2, dilation=2, ceil_mode=True, return_indices=True),
            F.max_pool3d(x, 2, return_indices=True),
            flat.slice_scatter(flat[:3], start=-9, step=3),
            x.put(index, flat[:3], accumulate=True),
        )

    inputs = torch.randn(2, 4, 5, 6), torch.randn(4, 3, 2, 2), tensor([7, -1, 7])
    assert_as_in_eager(compiled, work, *inputs)


def test_solving_with_a_cholesky_factor(compiled):
    def work(lower, x):
        return (
            x.cholesky_solve(lower),
            x.cholesky_solve(lower.mT, upper=True),
            lower.cholesky_inverse(),
        )

    assert_as_in_eager(compiled, work, torch.rand(2, 3, 3).tril() + torch.eye(3), torch.rand(3, 2))


def test_views_share_memory_as_in_eager(compiled):
    def work(x):
        y = x * 2
        return x[1], y, y.t(), x.sum(0).expand(2, 3)

    x = torch.randn(2, 3)
    row, y, transposed, expanded = results = compiled(work)(x)
    torch.testing.assert_close(results, work(x), check_stride=True)
    assert (row.data_ptr(), transposed.data_ptr()) == (x[1].data_ptr(), y.data_ptr())
    assert expanded.stride() == (0, 1)


def test_as_strided_is_checked_for_each_offset_into_a_storage(compiled):
    x, run = torch.arange(8.0), compiled(lambda x: x.as_strided((2,), (1,), 0) * 2)
    assert run(x[:4]).tolist() == [0, 2]
    with pytest.raises(errors.UnimplementedError, match="depends on strides"):
        run(x[4:])


INDEXING = {
    "embedding": lambda x, i: F.embedding(i, x[:, None]),
    "gather": lambda x, i: x.gather(0, i),
    "index": lambda x, i: x[i],
    "index_put": lambda x, i: x.index_put((i,), x[:1]),
    "scatter_add": lambda x, i: x.scatter_add(0, i, x),
    "put": lambda x, i: x.put(i, x[:1]),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_is_an_error(compiled, name):
    x, run = torch.randn(4), compiled(INDEXING[name])
    for index in (4, -5):
        with pytest.raises(errors.OutOfRangeError, match=rf"aten\.{name}\..* of size 4"):
            run(x, tensor([index]))
    torch.testing.assert_close(run(x, tensor([3])), INDEXING[name](x, tensor([3])))


def test_a_label_out_of_range_is_an_error_unless_it_is_ignored(compiled):
    scores = torch.randn(2, 3)
    assert_as_in_eager(compiled, lambda *x: F.cross_entropy(*x), scores, tensor([2, -100]))
    with pytest.raises(errors.OutOfRangeError, match="of size 3"):
        compiled(lambda *x: F.cross_entropy(*x))(scores, tensor([2, 3]))


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda x: x // (x - 1), "divided an integer by zero"),
        (lambda x: x.masked_scatter(x > 0, x[:1]), "fewer elements than the mask selects"),
        (lambda x: torch.linalg.cholesky_ex(-x.float().diag()), "cholesky_ex.* failed"),
        (lambda x: torch.linalg.lu_factor_ex(x.float().expand(2, 2)), "lu_factor_ex.* failed"),
    ],
)
def test_a_value_that_would_give_garbage_is_an_error(compiled, work, message):
    with pytest.raises(errors.Error, match=message):
        compiled(work)(tensor([1, 2]))


def asserting():
    # pytest would rewrite the statement into a form that PyTorch does not recognize.
    exec("def f(x, y):\n assert (y > 0).all(), 'y must be positive'\n return x * y", scope := {})
    return scope["f"]


def asserting_without_a_message(x, y):
    torch._assert_async(y[0])
    return x * y


# Each has a function, a valid value for its second argument, a wrong one, and the error's words.
CONDITIONS = {
    "assert": (asserting(), 1, 0, "y must be positive"),
    "_assert_async": (asserting_without_a_message, 1, 0, "The value is zero"),
    "one_hot": (lambda x, i: x * F.one_hot(i, 2), 1, 2, "one_hot"),
    "index_add": (lambda x, i: x.index_add(0, i, x[:1], alpha=2), 1, -1, "index_add"),
    "index_copy": (lambda x, i: x.clone().index_copy_(0, i, x[:1]), 1, -1, "index_copy"),
    "unpool": (lambda x, i: F.max_unpool1d(x[None, :1], i[None], 2), 1, -1, "max_unpool"),
    "input": (lambda x, p: F.binary_cross_entropy(x[:1] * p, x[1:]), 0.5, 9.0, "input of binary"),
    "target": (lambda x, p: F.binary_cross_entropy(x[:1], p), 1.0, nan, "target of binary"),
    "quantile": (lambda x, q: x.quantile(q), 0.3, -0.1, "q of quantile"),
    "aten": (lambda x, q: torch.ops.aten.quantile(x, q), 0.3, -0.1, "q of quantile"),
    "vmap": (lambda x, q: torch.vmap(lambda q: x.quantile(q))(q), 0.3, -0.1, "q of quantile"),
    "nanquantile": (lambda x, q: torch.nanquantile(x, q=q), 0.3, -0.1, "q of quantile"),
}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", CONDITIONS)
@pytest.mark.parametrize("trains", [False, True])
def test_a_condition_that_eager_mode_checks_is_kept(compiled, name, trains):
    function, valid, wrong, message = CONDITIONS[name]
    x, run = tensor([0.25, 0.5], requires_grad=trains), compiled(function)
    results = [f(x, tensor([valid])) for f in (run, function)]
    torch.testing.assert_close(*results)
    if trains:
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))
    with pytest.raises(errors.InvalidArgumentError, match=message):
        run(x, tensor([wrong]))


def test_a_probability_that_only_rounding_takes_below_0_is_valid(compiled):
    def work(x, pixels):
        p = 1 - pixels / 255
        return F.binary_cross_entropy(x, p), F.binary_cross_entropy(p, x * 0), x.quantile(p)

    assert_as_in_eager(compiled, work, torch.rand(255), torch.arange(1, 256, dtype=torch.uint8))


def test_index_fill_takes_a_negative_index(compiled):
    def work(x, i):
        return x.index_fill(0, i, 7), x.clone().index_fill_(-1, i, x.sum())

    assert_as_in_eager(compiled, work, torch.ones(3), tensor([-1, 0]))
    with pytest.raises(errors.OutOfRangeError, match="of size 3"):
        compiled(work)(torch.ones(3), tensor([-4, 0]))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_sampling_at_a_coordinate_that_is_not_finite(compiled, padding):
    def work(x, grid):
        modes = ("bilinear", "nearest", "bicubic")
        return [F.grid_sample(x, grid, mode, padding, padding == "border") for mode in modes]

    grid = tensor([[[[nan, 0], [0.3, nan], [inf, 0], [-inf, 0.2], [0.1, 0.2]]]])
    assert_as_in_eager(compiled, work, torch.rand(1, 2, 3, 3), grid)


def test_sampling_a_volume_beyond_its_border_needs_finite_coordinates(compiled):
    work = partial(F.grid_sample, padding_mode="border", align_corners=False)
    x, grid = torch.rand(1, 1, 2, 2, 2), tensor([[[[[3.0, -inf, 0.2]]]]])
    assert_as_in_eager(compiled, work, x, grid)
    with pytest.raises(errors.InvalidArgumentError, match="needs finite coordinates"):
        compiled(work)(x, grid * nan)


@pytest.mark.parametrize(("function", "name"), [("svdvals", "svd"), ("eigvals", "eig")])
def test_an_operator_that_jax_cannot_lower_is_named(compiled, function, name):
    run = compiled(lambda x: getattr(torch.linalg, function)(x + 1) * 2)
    with pytest.raises(errors.UnimplementedError, match=rf"The operator aten\.\w*linalg_{name}"):
        run(torch.eye(3))


def test_a_wrong_flag_is_not_blamed_on_an_operator(compiled, cpu):
    run = compiled(lambda x: x + 1, options={"client": cpu, "flags": {"xla_no_such_flag": True}})
    with pytest.raises(errors.InvalidArgumentError, match="xla_no_such_flag"):
        run(torch.ones(2))
