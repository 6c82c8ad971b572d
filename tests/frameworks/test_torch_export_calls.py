"""`load_model` with torch.export programs: pytrees, constant arguments and dynamic dimensions."""

from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

from support.torch_exports import assert_same, export, module_of, needs_torchax, saved, torch
from xlaplug import errors

Dim, ones = torch.export.Dim, torch.ones
pytestmark = needs_torchax
ROWS = {0: Dim.AUTO}
Pair = namedtuple("Pair", ["low", "high"])


@dataclass
class Scores:
    total: object
    absent: object = None


torch.export.register_dataclass(Scores, serialized_type_name="tests.Scores")


def nested(self, x, batch, *, scale, mode, mask, weights):
    total = x * scale + batch["a"] - batch["b"][0] * batch["b"][1] + weights.total
    return {"scores": Scores(total), "rest": (None, x, 7, [x.sum()])}


def nested_call():
    x, a, b, c, w = torch.arange(10.0).reshape(5, 2)
    named = {"scale": 2, "mode": "fast", "mask": None, "weights": Scores(w)}
    return (x, {"a": a, "b": [b, c]}), named


@pytest.fixture(scope="module")
def model(cpu):
    args, kwargs = nested_call()
    return cpu.load_model(saved(export(nested, *args, **kwargs)))


def test_pytrees_keep_their_names_and_classes(model):
    args, kwargs = nested_call()
    assert [x.name for x in model.inputs] == [
        *("x", "batch.a", "batch.b.0", "batch.b.1", "weights.total")
    ]
    assert [x.name for x in model.outputs] == ["scores.total", "rest.1", "rest.3.0"]
    assert_same(model(*args, **kwargs), nested(None, *args, **kwargs))


def test_arguments_are_matched_by_name_in_any_order(model):
    (x, batch), kwargs = nested_call()
    turned = {"b": tuple(batch["b"]), "a": batch["a"]}
    given = dict(reversed(kwargs.items())) | {"scale": np.int64(2)}
    assert_same(model(**given, batch=turned, x=x), nested(None, x, batch, **kwargs))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": 3}, "scale is 3, but the export has fixed it as 2"),
        ({"scale": 2.0}, r"scale is 2\.0"),
        ({"mode": "slow"}, "mode is 'slow', but the export has fixed it as 'fast'"),
        ({"mask": np.ones(2)}, "mask is .* fixed it as None"),
        ({"other": 1}, r"other is extra.*model\(x, batch, scale=\.\.\., mode="),
        ({"batch": {"a": 1, "c": 1}}, r"batch\.b is missing; batch\.c is extra"),
        ({"batch": {"a": 1, "b": [1, 1, 1]}}, r"batch\.b\.2 is extra"),
        ({"batch": [1, 1]}, "batch is of type list instead of dict"),
        ({"weights": Scores(1, 1)}, "weights has 2 field"),
        ({"x": ones(3)}, r"x is float32\[3\], but the model takes float32\[2\]"),
        ({"x": ones(2).double()}, r"x is float64\[2\]"),
    ],
)
def test_a_wrong_argument_is_named(model, change, message):
    (x, batch), kwargs = nested_call()
    with pytest.raises(errors.InvalidArgumentError, match=message):
        model(**{"x": x, "batch": batch, **kwargs, **change})


def test_a_wrong_count_of_arguments(model):
    args, kwargs = nested_call()
    with pytest.raises(
        errors.InvalidArgumentError, match=r"3 positional argument\(s\) instead of 2"
    ):
        model(*args, 2)
    with pytest.raises(errors.InvalidArgumentError, match="x is given twice"):
        model(*args, **kwargs, x=1)
    with pytest.raises(errors.InvalidArgumentError, match="scale is missing"):
        model(*args)


@pytest.mark.parametrize("form", [lambda x: x, saved], ids=["object", "file"])
def test_inputs_that_the_export_merged_must_be_equal(cpu, form):
    def forward(self, x, n, s):
        return (x - n * s.total).reshape(x.shape[0])

    x = torch.tensor([1.0, torch.nan])
    dynamic = [ROWS, None, [ROWS]]
    program = export(forward, x, 3, Scores(x), dynamic=dynamic)
    model = cpu.load_model(form(program))
    assert_same(model(x, 3, Scores(x.clone())), -2 * x)
    with pytest.raises(errors.InvalidArgumentError, match=r"x and s\.total must be equal"):
        model(x, 3, Scores(ones(2)))


def test_named_tuples_and_keys_that_look_alike(cpu):
    def forward(self, pair, tree):
        return Pair(pair.low - tree["a.b"], pair.high - tree["a"]["b"])

    args = Pair(ones(1), ones(1) * 5), {"a.b": ones(1) * 2, "a": {"b": ones(1) * 7}}
    model = cpu.load_model(export(forward, *args))
    names = ["pair.low", "pair.high", "tree['a.b']", "tree['a']['b']"]
    assert [x.name for x in model.inputs] == names
    assert_same(model(*args), forward(None, *args))


def test_plain_pytrees_go_by_key_and_an_ordered_dict_keeps_its_order(cpu):
    def forward(self, tree, *, mask):
        return {"z": [torch.cat([*tree.values()]), mask], "a": (tree["a"],)}

    b, a = ones(1), ones(1) * 2
    plain = cpu.load_model(program := export(forward, {"b": b, "a": a}, mask=None))
    assert_same(plain({"a": a, "b": b}, mask=None), program.module()({"a": a, "b": b}, mask=None))
    with pytest.raises(errors.InvalidArgumentError, match="fixed it as None"):
        plain({"a": a, "b": b}, mask=a)
    ordered = cpu.load_model(export(forward, OrderedDict(b=b, a=a), mask=None))
    with pytest.raises(errors.InvalidArgumentError, match=r"tree has the order \['a', 'b'\]"):
        ordered(OrderedDict(a=a, b=b), mask=None)


@pytest.fixture(scope="module")
def derived(cpu):
    def forward(self, pairs, longer, rows):
        return pairs.reshape(-1, 2).sum(1) + longer[1:], rows.shape[0] * 2, rows * 2

    n, m = Dim("n", min=3, max=8), Dim("m", max=4)
    dynamic = [{0: 2 * n}, {0: n + 1}, {0: m, 1: m}]
    program = export(forward, ones(8), ones(5), ones(2, 2), dynamic=dynamic)
    return forward, cpu.load_model(saved(program))


@pytest.mark.parametrize(("n", "m"), [(3, 0), (8, 1)])
def test_derived_dimensions_at_their_limits(derived, n, m):
    forward, model = derived
    args = torch.arange(2.0 * n), torch.arange(n + 1.0), ones(m, m)
    assert_same(model(*args), forward(None, *args))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([7, 4, (2, 2)], r"0 of the input pairs is 7, but the model takes 2\*s\d+ for a whole"),
        ([8, 6, (2, 2)], r"0 of the input longer is 6, .* which is 5 here.* pairs is 2\*s\d+ = 8"),
        ([4, 3, (2, 2)], "0 of the input pairs is 4, .* at least"),
        ([18, 10, (2, 2)], "0 of the input pairs is 18, .* at most"),
        ([8, 5, (5, 5)], "0 of the input rows is 5, but the model takes at most 4"),
        ([8, 5, (2, 3)], "is 2 in the input rows .* but 3 in the input rows"),
    ],
)
def test_a_size_that_the_export_does_not_allow(derived, shapes, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        derived[1](*map(ones, shapes))


def branch(x):
    return x + 1 if x.shape[0] % 3 == 0 else x - 1


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("forward", "call", "sizes"),
    [
        (lambda self, x: branch(x), lambda x: ((x,), {}), ROWS),
        (lambda self, *rest: branch(rest[1]), lambda x: ((1, x), {}), (None, ROWS)),
        (lambda self, *, y: branch(y["z"]), lambda x: ((), {"y": {"z": x}}), {"z": ROWS}),
        (lambda self, s: branch(s.total), lambda x: ((Scores(x),), {}), [ROWS]),
    ],
    ids=["plain", "args", "kwargs", "dataclass"],
)
def test_a_branch_on_a_size_holds_only_for_such_sizes(cpu, forward, call, sizes, strict):
    module, example = module_of(forward), call(ones(6))
    program = torch.export.export(module, *example, dynamic_shapes=[sizes], strict=strict)
    model = cpu.load_model(saved(program))
    args, kwargs = call(ones(9))
    assert_same(model(*args, **kwargs), ones(9) + 1)
    args, kwargs = call(ones(7))
    with pytest.raises(errors.InvalidArgumentError, match=r"% 3|3\*s\d+"):
        model(*args, **kwargs)


def branch_on_one(self, x):
    return x + 1 if x.shape[0] == 1 else x - 1


def test_a_size_below_a_minimum_of_2_runs_with_one_warning(cpu):
    program = export(branch_on_one, ones(3), dynamic=[{0: Dim("n", min=2)}])
    model = cpu.load_model(program)
    with pytest.warns(RuntimeWarning, match="input x is 1, but .* minimum of 2") as caught:
        found = [model(ones(size)) for size in (2, 1, 0)]
    assert len(caught.list) == 1
    assert_same(found, [program.module()(ones(size)) for size in (2, 1, 0)])


def test_a_branch_on_1_is_checked_if_the_export_follows_the_warning(cpu):
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        model = cpu.load_model(saved(export(branch_on_one, ones(3), dynamic=[ROWS])))
    with pytest.raises(errors.InvalidArgumentError, match=r"x\.shape\[0\] != 1"):
        model(ones(1))


def test_a_minimum_of_1_is_enforced(cpu):
    program = export(lambda self, x: -x, ones(3), dynamic=[{0: Dim("n", min=1)}])
    with pytest.raises(errors.InvalidArgumentError, match="is 0, but the model takes at least 1"):
        cpu.load_model(program)(ones(0))


def test_a_shape_that_holds_only_from_size_2_is_refused_below_it(cpu):
    def forward(self, x):
        return x[:2].sum() / x[:2].shape[0]

    sizes = [{0: Dim("n")}]
    model = cpu.load_model(saved(export(forward, ones(3), dynamic=sizes)))
    assert_same(model(ones(2)), ones(()))
    with pytest.raises(errors.InvalidArgumentError, match=r"slice.* \[1\], but .* assumed \[2\]"):
        model(ones(1))
    squeezed = cpu.load_model(export(lambda self, x: x.squeeze(), ones(3, 2), dynamic=sizes))
    assert_same(squeezed(ones(1, 2)), ones(2))


def test_a_condition_that_is_an_assertion_in_the_graph(cpu):
    program = torch.export.export(
        module_of(lambda self, x: branch(x)),
        (ones(6),),
        dynamic_shapes=[{0: Dim("n")}],
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    model = cpu.load_model(saved(program))
    assert_same(model(ones(9)), ones(9) + 1)
    with pytest.raises(errors.InvalidArgumentError, match=r"% 3|Mod"):
        model(ones(7))


def test_numbers_from_sizes_are_returned_as_arrays(cpu):
    def forward(self, x):
        return len(x.shape), x.shape[0] + 1, x.shape[0] > 2, x.shape[0] / 2

    model = cpu.load_model(export(forward, ones(4), dynamic=[ROWS]))
    assert list(map(str, model.outputs)) == ["int64[]", "bool[]", "float64[]"]
    assert_same(model(ones(3)), (1, 4, True, 1.5))


def test_a_dynamic_integer_is_refused(cpu):
    program = export(lambda self, x, n: x * n, ones(2), 3, dynamic=[None, Dim.DYNAMIC])
    with pytest.raises(errors.UnimplementedError, match="argument n is a dynamic Python number"):
        cpu.load_model(program)
