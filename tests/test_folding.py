import pytest
import torch
from torch import nn

from spgnn_bench.config import resolve
from spgnn_bench.model.network import PoseNetwork
from tests.test_network import crops


class Body(nn.Module):
    """Only the first norm can be folded: the second's input is used twice."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.ReLU(True))
        self.conv, self.norm, self.exact = nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 1)
        self.attention = nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True)

    def forward(self, x):
        x = self.conv(self.first(x))
        x = self.attention((self.norm(x) + x).flatten(2).mT).mT.reshape(x.shape)
        with torch.autocast("cpu", enabled=False):
            return self.exact(x.float())


@pytest.mark.parametrize(("number_format", "tolerance"), [("fp32", 1e-4), ("bf16", 0.1)])
def test_a_users_trunk_is_folded_and_cast_wherever_that_changes_nothing(number_format, tolerance):
    torch.manual_seed(0)
    built = PoseNetwork(resolve("quick", {"width": 8, "crop_px": 32}), number_format)
    built.trunk.body = Body()
    for _ in range(20):
        built(crops())
    frozen, clips = built.for_inference(), crops()
    body = frozen.trunk.body
    assert [n for n, x in body.named_modules() if isinstance(x, nn.BatchNorm2d)] == ["norm"]
    assert body.first[0].weight.dtype == body.conv.weight.dtype == built.conv_dtype
    with torch.no_grad():
        ours, expected = frozen(clips).log_maps_BTJP, built.eval()(clips).log_maps_BTJP
    torch.testing.assert_close(ours, expected, atol=tolerance, rtol=0)
