"""`load_model` with torch.export programs: their answers, weights, state and refusals."""

import copy

import numpy as np
import pytest

from support.torch_exports import assert_same, export, module_of, needs_torchax, saved, torch
from xlaplug import errors
from xlaplug._programs.models.reading import read_model

nn, Dim = torch.nn, torch.export.Dim
pytestmark = needs_torchax


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_a_file_serves_each_batch_size(cpu, tmp_path):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Flatten(), nn.Linear(16, 2)
    module = nn.Sequential(*layers, nn.Dropout()).eval()
    program = export(module, torch.randn(2, 3, 4, 4), dynamic=[{0: Dim("batch")}])
    torch.export.save(program, tmp_path / "my model.pt2")
    model = cpu.load_model(tmp_path / "my model.pt2")
    assert model.name == "Sequential"
    for batch, convert in [(1, lambda x: x), (5, np.asarray), (5, lambda x: cpu.put(x.numpy()))]:
        x = torch.randn(batch, 3, 4, 4)
        assert_same(model(convert(x)), module(x))


def test_attention_in_bfloat16(cpu):
    module = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).bfloat16().eval()
    x = torch.randn(2, 3, 8, dtype=torch.bfloat16, requires_grad=True)
    assert_same(cpu.load_model(saved(export(module, x)))(x), module(x), tolerance=0.05)


@pytest.mark.parametrize("gradients", [True, False])
def test_a_view_of_attention_whose_layout_changes_when_it_is_split(cpu, gradients):
    def forward(self, x):
        with torch.set_grad_enabled(gradients):
            heads = x.transpose(1, 2)
            mixed = nn.functional.scaled_dot_product_attention(heads, heads, heads)
            return mixed.transpose(1, 2).contiguous().view(-1, 8)

    x = torch.randn(3, 5, 2, 4)
    program = export(forward, x, dynamic=[{0: Dim.DYNAMIC}])
    assert_same(cpu.load_model(program)(x), forward(None, x))


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_an_lstm(cpu):
    module, x = nn.LSTM(2, 3).eval(), torch.randn(2, 1, 2)
    assert_same(cpu.load_model(export(module, x))(x), module(x))
    assert torch.backends.mkldnn.enabled


def test_dtypes_are_pytorchs_and_not_jaxs(cpu):
    def forward(self, counts, x):
        return (
            counts / 2,
            counts * 2**40,
            x.double() / 3,
            x.half() * counts,
            x.sort(descending=True),
        )

    arguments = torch.arange(4), torch.randn(4)
    program = export(forward, *arguments)
    assert_same(cpu.load_model(program)(*arguments), forward(None, *arguments), tolerance=1e-12)


@pytest.mark.filterwarnings("ignore:No complete tensor")
@pytest.mark.parametrize("form", [lambda x: x, saved], ids=["object", "file"])
def test_each_kind_of_weight_is_stored_once(cpu, form):
    def forward(self, tokens):
        scores = self.head(self.table(tokens) * self.scale + self.shift + self.plain)
        return scores + torch.tensor([1.0, 2, 3, 4, 5]), self.turned.t().view(-1), self.table.weight

    module = module_of(forward, table=nn.Embedding(5, 3), head=nn.Linear(3, 5, bias=False))
    module.head.weight, module.plain = module.table.weight, torch.randn(3)
    module.register_buffer("scale", torch.randn(3))
    module.register_buffer("shift", torch.randn(6)[3:], persistent=False)
    module.register_buffer("turned", torch.randn(2, 3).t())
    tokens = torch.tensor([4, 0])
    source, expected = form(export(module, tokens)), copy.deepcopy(module)(tokens)
    shapes = sorted(x.shape for x in read_model(source).weights.values())
    assert shapes == [(3,), (3,), (3,), (3, 2), (5,), (5, 3)]
    model = cpu.load_model(source)
    module.table.weight.data.zero_()
    assert_same(model(tokens), expected)


def test_a_graph_may_rely_on_the_strides_of_its_example(cpu):
    x = torch.randn(3, 2).t()
    program = export(lambda self, x: x.t().view(-1), x, dynamic=[{1: Dim.DYNAMIC}])
    x = torch.randn(2, 5)
    assert_same(cpu.load_model(saved(program))(x), x.t().reshape(-1))


def test_a_view_is_refused_where_the_graph_reads_its_memory(cpu):
    def forward(self, x):
        return x.unsqueeze(0).as_strided((2,), (1,), 1)

    x = torch.arange(6.0).reshape(3, 2)
    model = cpu.load_model(export(forward, x[:2]))
    assert_same(model(x[:2]), forward(None, x[:2]))
    for view in (x[1:], x[:2].t()):
        with pytest.raises(errors.InvalidArgumentError, match="input x is a view"):
            model(view)


def test_the_modes_inside_forward_count_and_the_callers_do_not(cpu):
    def forward(self, x):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            narrow = self.layer(x)
        return narrow, self.layer(x)

    module, x = module_of(forward, layer=nn.Linear(2, 2)), torch.randn(1, 2)
    model = cpu.load_model(saved(export(module, x)))
    with torch.inference_mode(), torch.autocast("cpu", torch.float16):
        found = model(x)
    assert_same(found, module(x), tolerance=0.02)


def test_an_autocast_around_the_export_is_refused(cpu):
    with torch.autocast("cpu", torch.bfloat16):
        program = export(nn.Linear(2, 2), torch.ones(2, 2))
    with pytest.raises(errors.UnimplementedError, match="exported as bfloat16, but the graph"):
        cpu.load_model(program)(torch.ones(2, 2))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "form", [saved, lambda x: x.run_decompositions()], ids=["in place", "functional"]
)
def test_buffers_keep_their_changes_across_calls_and_shapes(cpu, form):
    def forward(self, index):
        before = self.seen.clone()
        self.seen[index] += self.calls
        self.calls.add_(1)
        return before, self.seen

    module = module_of(forward, seen=torch.zeros(4), calls=torch.ones(()))
    program = export(copy.deepcopy(module), torch.tensor([0, 1]), dynamic=[{0: Dim.DYNAMIC}])
    model = cpu.load_model(form(program))
    for index in map(torch.tensor, ([0, 1], [1, 2, 3], [3, 0])):
        assert_same(model(index), module(index))
        # A call that fails leaves the state as it was.
        with pytest.raises(errors.OutOfRangeError):
            model(index + 4)


def test_batch_norm_in_training_mode_updates_its_statistics(cpu):
    def forward(self, x):
        return self.norm(x), self.norm.running_var * 1

    module, x = module_of(forward, norm=nn.BatchNorm1d(2)).train(), torch.randn(4, 2)
    model = cpu.load_model(export(copy.deepcopy(module), x))
    for _ in range(2):
        assert_same(model(x), module(x))


def test_a_change_to_memory_that_two_buffers_share_is_refused(cpu):
    whole = torch.zeros(4)
    module = module_of(lambda self, x: self.part.add_(x) + self.whole.sum(), whole=whole)
    module.register_buffer("part", whole[2:])
    with pytest.raises(errors.UnimplementedError, match=r"changes part .* memory with whole"):
        cpu.load_model(export(module, torch.ones(2)))(torch.ones(2))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.run_decompositions()])
def test_a_change_to_an_input_is_refused(cpu, form):
    program = export(lambda self, x, cache: cache.add_(x) * 2, torch.ones(2), torch.ones(2))
    with pytest.raises(errors.UnimplementedError, match="changes its input cache in place"):
        cpu.load_model(form(program))(torch.ones(2), torch.ones(2))


def test_indices_and_assertions_are_checked_in_each_call(cpu):
    def forward(self, tokens):
        torch._assert_async((tokens != 1).all(), "Token 1 is reserved.")
        return self.table(tokens)

    module = module_of(forward, table=nn.Embedding(3, 2))
    model = cpu.load_model(saved(export(module, torch.tensor([0]))))
    assert_same(model(np.array([2])), module(torch.tensor([2])))
    with pytest.raises(errors.OutOfRangeError, match=r"(?s)aten\.embedding.*File .*from 0 to 2"):
        model(np.array([3]))
    with pytest.raises(errors.InvalidArgumentError, match="Token 1 is reserved"):
        model(np.array([1]))


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda _, x: nn.functional.dropout(x), r"(?s)random numbers.*model\.eval"),
        (lambda _, x: x + torch.randn(2, 2), "draws random numbers"),
        (lambda _, x: x[x > 0], "size of its result depends on the data"),
        (lambda _, x: x * x.sum().item(), "Python number from it depends on the data"),
        (lambda _, x: torch.special.airy_ai(x), "special_airy_ai.* is not supported"),
        (lambda _, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x]), "cond is not supported"),
        (lambda _, x: torch.linalg.inv(x), r"aten\.\w*linalg.* side effect"),
    ],
)
def test_an_unsupported_operator_is_named(cpu, forward, message):
    source = saved(export(forward, torch.eye(2)))
    with pytest.raises(errors.UnimplementedError, match=message):
        cpu.load_model(source)(torch.eye(2))


def test_a_weight_without_values_is_named(cpu):
    program = export(nn.Linear(2, 2, device="meta"), torch.ones(2, device="meta"))
    with pytest.raises(errors.UnimplementedError, match=r"weight weight is not .* on meta"):
        cpu.load_model(program)
