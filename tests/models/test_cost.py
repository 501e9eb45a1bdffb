import pytest
import torch
from torch import nn

from kweave import build_model
from kweave.models.cost import count_macs, count_parameters, counting, uncounted

# Cost is linear in the pixels, so 1/100 or 1/25 of a 320x320 slice gives Table V at that share of the work.
TABLE_V = [
    ("hifi-mamba-v2", {"patch_size": 1}, 32, 687.15, 1e-3),
    ("hifi-mamba-v2", {"patch_size": 2}, 64, 172.21, 1e-3),
    ("hifi-mamba-v1", {"patch_size": 1}, 32, 270.37, 1e-3),
    ("hifi-mamba-v1", {"patch_size": 2}, 64, 67.87, 1e-3),
    ("lmo", {}, 32, 484.98, 1e-3),
    ("reconformer", {}, 32, 270.60, 2e-2),
    ("fps-former", {}, 64, 200.45, 1e-2),
]


@pytest.mark.parametrize(("name", "options", "side", "giga_macs", "tolerance"), TABLE_V)
def test_costs_are_those_of_table_v(name, options, side, giga_macs, tolerance):
    macs = count_macs(build_model(name, **options), (side, side)) * (320 / side) ** 2
    assert macs / 1e9 == pytest.approx(giga_macs, rel=tolerance)


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 6, 3, padding=1, groups=2)
        self.batch_norm = nn.BatchNorm2d(6)
        self.linear = nn.Linear(6, 5)
        self.free = uncounted(nn.Sequential(nn.Linear(5, 5)))
        self.norm = nn.LayerNorm(5)

    def forward(self, kspace, mask):
        assert counting()
        return self.norm(self.free(self.linear(self.batch_norm(self.conv(kspace.abs())).movedim(1, -1))))


def test_each_layer_counts_by_its_rule():
    assert count_macs(Layers(), (2, 7, 11)) == 7 * 11 * (6 * 9 + 4 * 6 + 6 * 5 + 4 * 5)
    assert count_parameters(Layers()) == 60 + 12 + 35 + 30 + 10


def test_counting_leaves_no_trace():
    model = Layers()
    model.norm.eval()
    random_state = torch.get_rng_state()
    count_macs(model, (2, 8, 8))
    assert not counting()
    assert (model.training, model.norm.training, model.batch_norm.num_batches_tracked) == (True, False, 0)
    assert not any(module._forward_hooks for module in model.modules())
    assert torch.equal(random_state, torch.get_rng_state())
