"""Runs a sharded program with torch_xla, which must be told so before it uses a device."""

import numpy as np
import torch
import torch_xla
import torch_xla.distributed.spmd as xs

torch_xla.runtime.use_spmd()
mesh = xs.Mesh(np.arange(4), (4,), ("rows",))
host = torch.arange(32.0).reshape(8, 4)
sharded = host.to("xla")
xs.mark_sharding(sharded, mesh, ("rows", None))
doubled, total = sharded + sharded, sharded.sum(0)
torch_xla.sync()
assert torch_xla._XLAC._get_xla_sharding_spec(doubled).startswith("{devices=[4,1]")
torch.testing.assert_close(doubled.cpu(), host + host)
torch.testing.assert_close(total.cpu(), host.sum(0))
