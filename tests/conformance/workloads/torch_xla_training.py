"""Trains with torch_xla under its profiler. Each step donates the weights that it updates."""

import copy
import tempfile
from pathlib import Path

import torch
import torch_xla
from torch_xla.debug import metrics, profiler


def train(model, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        torch_xla.sync()
    return model.weight.detach().cpu()


torch.manual_seed(0)
eager, x = torch.nn.Linear(4, 4), torch.randn(2, 4)
model = copy.deepcopy(eager).to("xla")
with tempfile.TemporaryDirectory() as folder:
    profiler.start_trace(folder)
    weight = train(model, x.to("xla"))
    profiler.stop_trace()
    assert list(Path(folder).rglob("*.xplane.pb"))
_, donated, _ = metrics.metric_data("InputOutputAliasCount")
assert donated
torch.testing.assert_close(weight, train(eager, x))
